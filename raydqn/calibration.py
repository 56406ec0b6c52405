"""Defaults for an environment that has no preset, measured in a short spell of random play.

They become ordinary settings. The run's config therefore records them, and a resumed or repeated
run measures nothing again.
"""

from dataclasses import dataclass

import numpy as np

from raydqn.checkpoints import Checkpoint, find_policy
from raydqn.config import Config
from raydqn.environments import is_gym, make_batch
from raydqn.kernels.batch import Batch, Seeds
from raydqn.kernels.envs import BUILTIN
from raydqn.kernels.errors import RaydqnError
from raydqn.kernels.spaces import Spaces, Values
from raydqn.learner.convolution import ConvNet, is_image
from raydqn.learner.transitions import dqn_transition
from raydqn.random_play import random_actions
from raydqn.settings import PRESETS, Settings, build, flatten, layer, read_toml, with_presets

_STEPS = 1024
_COMPILED_LANES, _GYM_LANES = 64, 4
_MOST_RANGES = 1024  # larger observations share one range
# What a large discounted return of random play is scaled to.
_RETURN_SIZE = {"dqn": 10.0, "ppo": 2.0}
_REPLAY_BYTES = {"cpu": 2**30, "cuda": 2**33}
_FRAME_BYTES = 2**27
_RANGE_KEYS = tuple(f"options.{name}" for name in Values.OPTIONS)


@dataclass(frozen=True)
class Sample:
    low: np.ndarray  # of each stored observation's elements
    high: np.ndarray
    rewards: np.ndarray  # (step, lane)
    ended: np.ndarray


def calibrated(given: Settings, device: str) -> Settings:
    """`given`, over the settings that suit its environment."""
    asked = build(Config, given)
    if asked.env in BUILTIN:
        return given
    family = "dqn" if asked.algo == "dqn" else "ppo"
    if is_gym(asked.env):
        given = layer(flatten(read_toml(PRESETS / f"gym.{family}.toml")), given)
    spaces = make_batch(asked.env, asked.options, 1, "meta").spaces
    if is_image(spaces.observation):
        given = layer({"network.module": f"{ConvNet.__module__}:{ConvNet.__name__}"}, given)
    config = build(Config, with_presets(given, device))
    found = _sizes_that_fit(config, spaces)

    scale_key = f"{family}.reward_scale"
    needs_range = isinstance(spaces.observation, Values) and not spaces.observation.has_range
    if needs_range or scale_key not in given:
        lanes = _GYM_LANES if is_gym(asked.env) else _COMPILED_LANES
        sample = play_randomly(make_batch(asked.env, asked.options, lanes, "cpu"))
        size = return_size(sample, getattr(config, family).gamma)
        found[scale_key] = float(f"{_RETURN_SIZE[family] / size:.3g}") if size else 1.0
        if needs_range:
            found |= _inherited_ranges(config) or _ranges(sample)
    return layer(found, given)


def play_randomly(envs: Batch) -> Sample:
    """Always the same games, from the seeds of training, so that every run measures the same."""
    generator = np.random.default_rng(0)
    envs.reset(Seeds(2**31, 2**31))
    low, high = envs.obs.numpy().min(0), envs.obs.numpy().max(0)
    rewards, ended = np.zeros((_STEPS, envs.lanes)), np.zeros((_STEPS, envs.lanes), bool)
    for step in range(_STEPS):
        envs.step(random_actions(envs, generator))
        seen = envs.next_obs.numpy()
        low, high = np.minimum(low, seen.min(0)), np.maximum(high, seen.max(0))
        rewards[step], ended[step] = envs.reward.numpy(), (envs.terminated | envs.truncated).numpy()
    if not all(np.isfinite(numbers).all() for numbers in (low, high, rewards)):
        raise RaydqnError("random play gave a NaN or an infinity; raydqn check shows where")
    return Sample(low.astype(float), high.astype(float), rewards, ended)


def return_size(sample: Sample, gamma: float) -> float:
    """A high quantile of the discounted returns, leaving out zeros so that rare rewards count."""
    returns, ahead = np.zeros_like(sample.rewards), 0.0
    for step in reversed(range(len(returns))):
        returns[step] = ahead = sample.rewards[step] + gamma * ahead * ~sample.ended[step]
    sizes = np.abs(returns[returns != 0])
    return float(np.quantile(sizes, 0.9)) if sizes.size else 0.0


def _ranges(sample: Sample) -> Settings:
    low, high = sample.low, sample.high
    if len(low) > _MOST_RANGES:
        low, high = low.min(keepdims=True), high.max(keepdims=True)
    # An element that never moved may still do so under better play.
    margin = np.where(high > low, 0, np.maximum(np.abs(low), 1))
    return dict(zip(_RANGE_KEYS, ((low - margin).tolist(), (high + margin).tolist()), strict=True))


def _inherited_ranges(config: Config) -> Settings:
    """Weights to start from must go on seeing their inputs as they learned to."""
    if not config.init:
        return {}
    stored = flatten(Checkpoint.read(find_policy(config.init)).config)
    return {key: stored[key] for key in _RANGE_KEYS if key in stored}


def _sizes_that_fit(config: Config, spaces: Spaces) -> Settings:
    """The presets count transitions, and assume small ones."""
    size = dqn_transition(spaces).itemsize
    envs = min(config.rollout.envs, max(_FRAME_BYTES // (size * config.rollout.steps), 1))
    device = config.device if config.replay.device == "auto" else config.replay.device
    capacity = min(config.replay.capacity, _REPLAY_BYTES[device] // size)
    warmup = min(config.replay.warmup, capacity)
    return {"rollout.envs": envs, "replay.capacity": capacity, "replay.warmup": warmup}
