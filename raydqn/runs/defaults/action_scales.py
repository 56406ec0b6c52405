"""Finds the scale of continuous values whose bounds say little about it.

A simulator may allow a million where good play takes three, and a policy that spread its noise over
all of that would learn nothing. So the same games are played with ever larger pushes away from
*rest*, which is the allowed value nearest to zero.
"""

import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch

from raydqn.base.errors import RaydqnError
from raydqn.base.seeds import TRAINING_SEEDS
from raydqn.kernels.batch import Batch
from raydqn.kernels.episodes import Seeds

_STEPS = 16
_SIZES = [digit * 10.0**power for power in range(13) for digit in (1, 3)]
_LARGEST_UNBOUNDED = 1e6
_RUINOUS = 10.0  # times all that is at stake
_FAR = 10.0  # bounds that are too wide by less than this remain the scale
_FAR_PAST_CLIP = 300.0  # a limit in `step`, such as the stock on hand, may rise under good play


class _Trial(NamedTuple):
    rewards: np.ndarray
    observations: np.ndarray


def action_scales(envs: Batch, seconds: float) -> tuple[float, ...]:
    """For `network.action_scale`. It is empty if the bounds serve."""
    space, deadline = envs.spaces.action, time.perf_counter() + seconds
    scales, is_wide = space.radius.copy(), space.half_widths >= _FAR
    if not is_wide.any():
        return ()
    with suppress(TimeoutError):
        rest = _play(envs, np.zeros(space.values), deadline)
        for low, high in np.unique(np.column_stack([space.low, space.high])[is_wide], axis=0):
            alike, half = (space.low == low) & (space.high == high), high / 2 - low / 2
            trials = _trials(envs, alike, _pushes(half), deadline)
            scales[alike] = _scale(rest, trials, half) or scales[alike]
    return tuple(scales.tolist()) if (scales != space.radius).any() else ()


def _pushes(half: float) -> list[float]:
    if half > _SIZES[-1]:
        return [size for size in _SIZES if size <= _LARGEST_UNBOUNDED]
    return [*(size for size in _SIZES if size < half), 2 * half]


def _trials(
    envs: Batch, pushed: np.ndarray, sizes: list[float], deadline: float
) -> dict[float, _Trial]:
    """Up to the first size at which the simulator breaks."""
    trials = {}
    for size in sizes:
        try:
            with np.errstate(all="ignore"):
                trials[size] = _play(envs, size * pushed, deadline)
        except TimeoutError:
            raise
        except Exception:
            break
    return trials


def _scale(rest: _Trial, trials: dict[float, _Trial], half: float) -> float | None:
    """`half` is half the distance between the bounds."""
    if not trials or _is_same(largest := trials[max(trials)], rest):
        return None

    gains = {size: trial.rewards - rest.rewards for size, trial in trials.items()}
    at_stake = max(np.abs(rest.rewards).mean(), *(gain.max() for gain in gains.values()))
    worst_loss = -gains[max(trials)].mean()
    for size, trial in trials.items():
        # A loss that grows no further is a fixed charge, and says nothing about the scale.
        is_ruinous = 0 < _RUINOUS * at_stake <= -gains[size].mean() <= worst_loss / _FAR
        is_clipped = _is_same(trial, largest) and _FAR_PAST_CLIP * size <= min(half, max(trials))
        if is_clipped or (is_ruinous and _FAR * size <= half):
            return size
    return half if half <= _SIZES[-1] else None


def _is_same(one: _Trial, other: _Trial) -> bool:
    return all(map(np.array_equal, one, other))


def _play(envs: Batch, pushes: np.ndarray, deadline: float) -> _Trial:
    """At each step, each wide value lies its push above or below rest. All else is random."""
    space, generator = envs.spaces.action, np.random.default_rng(0)
    is_wide, rest = space.half_widths >= _FAR, np.clip(0, space.low, space.high)
    envs.reset(Seeds(TRAINING_SEEDS.start, len(TRAINING_SEEDS)))
    rewards, observations = [], []
    for _ in range(_STEPS):
        if time.perf_counter() > deadline:
            raise TimeoutError
        actions = space.sample(generator, envs.legal_actions())
        values = actions[:, space.choices :]
        values[:, is_wide] = (rest + pushes * generator.choice((-1, 1), values.shape))[:, is_wide]
        envs.step(torch.from_numpy(actions))
        rewards.append(envs.reward.numpy().astype(float))
        observations.append(envs.next_obs.numpy().copy())
    if not np.isfinite(rewards).all():
        raise RaydqnError("random play gave a NaN or an infinity; see raydqn check")
    return _Trial(np.array(rewards), np.array(observations))
