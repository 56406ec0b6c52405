"""Defaults for an environment that has no preset, measured in a short spell of random play.

They become ordinary settings. The run's config therefore records them, and a resumed or repeated
run measures nothing again.
"""

import numpy as np

from raydqn.algorithms.dqn.records import dqn_transition
from raydqn.checkpoints import Checkpoint, find_policy
from raydqn.config.migrations import migrated
from raydqn.config.presets import with_presets
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, build
from raydqn.envs.lookup import is_gym, make_batch
from raydqn.envs.random_play import RandomPlay, play_randomly
from raydqn.kernels.envs import BUILTIN
from raydqn.kernels.spaces import Spaces, Values
from raydqn.learner.networks.convolution import ConvNet, is_image

_COMPILED_LANES, _GYM_LANES = 64, 8
_DEVIATIONS = 3.0  # on each side of the mean, that the policy maps to -1..1
_LARGEST_INPUT = 8.0  # where an element rarely moves, its range widens to keep within this
_MOST_RANGES = 1024  # larger observations share one range
_REPLAY_BYTES = {"cpu": 2**30, "cuda": 2**33}
_FRAME_BYTES = 2**27
_RANGE_KEYS = tuple(f"options.{name}" for name in Values.OPTIONS)


def calibrated(given: Settings, device: str) -> Settings:
    """`given`, over the settings that suit its environment."""
    asked = build(Config, given)
    if asked.env in BUILTIN:
        return given
    preset = "gym" if is_gym(asked.env) else "own"
    settings = {**with_presets({**given, "env": preset}, device), "env": asked.env}
    config = build(Config, settings)
    spaces = make_batch(asked.env, asked.options, 1, "meta").spaces
    found = _sizes_that_fit(config, spaces)
    if is_image(spaces.observation) and not config.network.module:
        found["network.module"] = f"{ConvNet.__module__}:{ConvNet.__name__}"

    algorithm = config.algorithm_class
    scale_key = f"{algorithm.sections[0]}.reward_scale"
    needs_range = isinstance(spaces.observation, Values) and not spaces.observation.has_range
    if algorithm.return_size and (needs_range or scale_key not in given):
        lanes = _GYM_LANES if is_gym(asked.env) else _COMPILED_LANES
        sample = play_randomly(make_batch(asked.env, asked.options, lanes, "cpu"), biased=True)
        returns = _discounted_returns(sample, algorithm.learning(config).gamma)
        # Bad play can run far from where a policy will be, so only the better lanes count.
        better = returns.mean(0) >= np.quantile(returns.mean(0), 0.75)
        scored = returns[:, better] if returns[:, better].any() else returns
        found[scale_key] = _reward_scale(scored, algorithm.return_size)
        if needs_range:
            found |= _inherited_ranges(config) or _ranges(sample, better)
    return {**settings, **found, **given}


def _discounted_returns(sample: RandomPlay, gamma: float) -> np.ndarray:
    returns, ahead = np.zeros_like(sample.rewards), 0.0
    for step in reversed(range(len(returns))):
        returns[step] = ahead = sample.rewards[step] + gamma * ahead * ~sample.ended[step]
    return returns


def _reward_scale(returns: np.ndarray, wanted_size: float) -> float:
    """Zeros are left out, so that rare rewards count."""
    sizes = np.abs(returns[returns != 0])
    return float(f"{wanted_size / np.quantile(sizes, 0.9):.3g}") if sizes.size else 1.0


def _ranges(sample: RandomPlay, lanes: np.ndarray) -> Settings:
    axis = 0 if sample.mean.shape[1] <= _MOST_RANGES else None
    means = sample.mean[lanes]
    middle = np.atleast_1d(means.mean(axis))
    deviation = np.sqrt(sample.variance[lanes].mean(axis) + means.var(axis))
    farthest = np.maximum(
        sample.high[lanes].max(axis) - middle, middle - sample.low[lanes].min(axis)
    )
    reach = np.maximum(_DEVIATIONS * deviation, farthest / _LARGEST_INPUT)
    # An element that never moved may still do so under better play.
    reach = np.where(reach > 1e-6 * np.abs(middle), reach, np.maximum(np.abs(middle), 1))
    ends = ([float(f"{x:.8g}") for x in end] for end in (middle - reach, middle + reach))
    return dict(zip(_RANGE_KEYS, ends, strict=True))


def _inherited_ranges(config: Config) -> Settings:
    """Weights to start from must go on seeing their inputs as they learned to."""
    if not config.init:
        return {}
    stored = migrated(Checkpoint.read(find_policy(config.init)).config)
    return {key: stored[key] for key in _RANGE_KEYS if key in stored}


def _sizes_that_fit(config: Config, spaces: Spaces) -> Settings:
    """The presets count transitions, and assume small ones."""
    size = dqn_transition(spaces).itemsize
    envs = min(config.rollout.envs, max(_FRAME_BYTES // (size * config.rollout.steps), 1))
    device = config.device if config.replay.device == "auto" else config.replay.device
    capacity = min(config.replay.capacity, _REPLAY_BYTES[device] // size)
    warmup = min(config.replay.warmup, capacity)
    return {"rollout.envs": envs, "replay.capacity": capacity, "replay.warmup": warmup}
