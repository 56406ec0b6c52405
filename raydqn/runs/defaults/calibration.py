"""Defaults that suit the machine, and an environment that is measured in a spell of random play.

They become ordinary settings. The run's config therefore records them, and a resumed or repeated
run measures nothing again.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from raydqn.base.devices import card_index, device_type
from raydqn.base.limits import total_memory
from raydqn.base.progress import doing
from raydqn.checkpoints import Checkpoint, find_policy
from raydqn.config.migrations import is_whole, migrated
from raydqn.config.presets import has_preset, read_preset, with_presets
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, build
from raydqn.envs.audit import try_briefly
from raydqn.envs.gym_make import is_gym
from raydqn.envs.lookup import make_batch, stays_in_python
from raydqn.envs.random_play import STEPS, Bias, RandomPlay, play_randomly
from raydqn.envs.watchdog import calls_limited
from raydqn.kernels.batch import Batch
from raydqn.kernels.envs import BUILTIN, is_compiled
from raydqn.kernels.spaces import Spaces, Values, flat, pieces_of
from raydqn.learner.memory.history import with_history
from raydqn.runs.defaults import gym_defaults
from raydqn.runs.defaults.action_scales import action_scales
from raydqn.runs.defaults.horizon import highest_gamma, settings_for_horizon
from raydqn.runs.defaults.memory_defaults import (
    check_memory,
    measured_time_limit,
    settings_for_memory,
)
from raydqn.runs.defaults.pairing import paired
from raydqn.runs.defaults.part_ranges import part_ranges
from raydqn.runs.defaults.runaway import YOUNG, drifts, is_congested, worst_reward
from raydqn.runs.defaults.sizing import (
    check_first_layer,
    replay_for_budget,
    reuse_of_steps,
    sizes_for_memory,
    sizes_for_pace,
)
from raydqn.runs.defaults.tailoring import (
    inherited_memory,
    inherited_network,
    kinds_of,
    network_for,
)

_COMPILED_LANES, _GYM_LANES = 64, 8
_MOST_AGENTS = 1024  # in all of those games together
_DEVIATIONS = 3.0  # on each side of the mean, that the policy maps to -1..1
_LARGEST_INPUT = 8.0  # where an element rarely moves, its range widens to keep within this
_MOST_RANGES = 1024  # larger observations share one range
# Random play may take a share of a budget in seconds, within these bounds.
_TIME_SHARE, _LEAST_SECONDS, _MOST_SECONDS = 0.1, 1.5, 30.0
_SCALE_KEY = "network.action_scale"
_RANGE_KEYS = tuple(f"options.{name}" for name in Values.OPTIONS)


def calibrated(given: Settings, device: str, local: bool = True) -> Settings:
    """`given`, over the settings that suit its environment. `local`: it runs on this machine."""
    if gym := is_gym(build(Config, given).env):
        given = gym_defaults.with_compiling_settled(given)
    asked = build(Config, given)
    if asked.init and not is_whole(given):
        given = {**inherited_memory(asked), **given}
    options = build(Config, with_presets(given, device)).options
    envs = make_batch(asked.env, options, 1, "meta")
    spaces = envs.spaces.with_action_scale(asked.network.action_scale)
    builtin = asked.env in BUILTIN and is_compiled(asked.options)
    in_python = stays_in_python(asked.env, asked.options)
    thrifty = in_python or (gym and gym_defaults.has_few_steps(given, device))
    given = paired(given, spaces, thrifty)
    tuned = builtin and (is_whole(given) or _has_own_preset(build(Config, given)))
    preset = asked.env if tuned else "gym" if thrifty else "own"
    kinds = kinds_of(spaces, thrifty) if not tuned else ()
    settings = {**with_presets({**given, "env": preset}, device, kinds), "env": asked.env}
    config = build(Config, settings)
    check_memory(config, spaces)
    found = settings_for_memory(config, envs, given)
    config = build(Config, {**settings, **found, **given})
    seen = with_history(spaces, config.network.history)
    if not tuned:
        found |= network_for(config, seen, given, thrifty)
    inherited = inherited_network(config) if config.init and not is_whole(given) else {}
    found |= inherited
    config = build(Config, {**settings, **found, **given})
    memory = _memory(device, local)
    found |= sizes_for_memory(config, seen, memory, tuned)
    if tuned:
        return {**found, **given}
    if not (in_python or gym or builtin):
        with doing("checking the environment"):
            try_briefly(asked.env, config.options)
    check_first_layer(config, seen, memory)

    algorithm = config.algorithm_class
    scale_key, gamma_key = (f"{algorithm.sections[0]}.{name}" for name in ("reward_scale", "gamma"))
    needs_range = isinstance(spaces.observation, Values) and not spaces.observation.has_range
    is_new_gym = gym and not is_whole(given)
    is_new_in_parts = bool(pieces_of(spaces.observation)) and not (
        is_whole(given) or _RANGE_KEYS[0] in given
    )
    is_wanted = (
        needs_range
        or is_new_in_parts
        or is_new_gym
        or not {scale_key, "rollout.envs"} <= given.keys()
        or not (gamma_key in given or is_whole(given))
    )
    if spaces.action.values and not (config.init or _SCALE_KEY in given or is_whole(given)):
        with _measuring(config) as (sampled, seconds):
            found[_SCALE_KEY] = action_scales(sampled, seconds)
        config = build(Config, {**settings, **found, **given})
    sample = None
    if algorithm.return_size and is_wanted:
        sample = measured = _sample(config)
        if (gamma := highest_gamma(sample)) < algorithm.learning(config).gamma:
            found[gamma_key] = gamma
            config = build(Config, {**settings, **found, **given})
        is_plain = spaces.players == 1 and algorithm.takes_horizons
        if is_plain and algorithm.uses_rewards(config) and not is_whole(given):
            sized = build(Config, {**settings, **found, **given})
            found |= settings_for_horizon(sized, sample, given, spaces.agents == 1)
        if spaces.action.values and (worst := worst_reward(sample)) is not None:
            found["rollout.worst_reward"] = worst = given.get("rollout.worst_reward", worst)
            sample = measured = _sample(config, float(worst))
        elif not spaces.action.values and drifts(sample):
            found |= _for_drift(config, sample, device_type(device)) | inherited
            drifting = build(Config, {**settings, **found, **given})
            found |= sizes_for_memory(drifting, seen, memory, tuned)
            measured = _sample(config, steps=YOUNG)
        returns = _discounted_returns(measured, algorithm.learning(config).gamma)
        # Bad play can run far from where a policy will be, so only the better lanes count.
        better = returns.mean(0) >= np.quantile(returns.mean(0), 0.75)
        scored = returns[:, better] if returns[:, better].any() else returns
        if algorithm.uses_rewards(config):
            found[scale_key] = _reward_scale(scored, algorithm.return_size)
        if is_new_in_parts:
            ends = part_ranges(spaces, measured, lambda own: _ranges(own, better).values(), gym)
            found |= _inherited_ranges(config) or dict(zip(_RANGE_KEYS, ends, strict=True))
        elif needs_range:
            found |= _inherited_ranges(config) or _ranges(measured, better)
        elif is_new_gym and isinstance(spaces.observation, Values):
            found |= _declared_ranges(config, spaces, sample)
        found |= reuse_of_steps(config, sample)
        if gym and config.rollout.segments and algorithm.samples_replay:
            found["rollout.time_limit"] = measured_time_limit(sample)
        if in_python and local and config.layout == "ray" and "actors" not in given:
            found["actors"] = actors = gym_defaults.actors_for(config, sample)
            found["rollout.envs"] = -(-found["rollout.envs"] // actors)  # as many in all
    elif not algorithm.return_size and "rollout.envs" not in given:
        sample = _sample(config)  # only for its pace
    if not is_whole(given):
        found["eval.best"] = "latest" if sample and _are_rivals(spaces, sample) else "near"
    plays_on_cpu = in_python or "cpu" in (device, config.rollout.device)
    if sample and sample.is_cut and plays_on_cpu and config.seconds:
        sized = build(Config, {**settings, **found, **given})
        found |= sizes_for_pace(sized, sample, config.seconds)
    return {**settings, **found, **given}


def _has_own_preset(config: Config) -> bool:
    """A built-in problem without one gets the defaults of any other environment."""
    return any(has_preset(algo, config.env) for algo in config.algorithm_class.sections)


def _are_rivals(spaces: Spaces, sample: RandomPlay) -> bool:
    """Whether agents have rewards of their own, whose mean may then fall as they learn."""
    rewards = np.ma.array(sample.rewards, mask=sample.absent).reshape(-1, spaces.agents)
    return bool(rewards.ptp(axis=1).filled(0).any())


def _memory(device: str, local: bool) -> dict[str, float]:
    """A cluster does not tell how much memory its GPUs have."""
    memory = {"cpu": total_memory() if local else math.inf, "cuda": math.inf}
    if local and device != "cpu":
        memory["cuda"] = torch.cuda.get_device_properties(card_index(device) or 0).total_memory
    return memory


@contextmanager
def _measuring(config: Config) -> Iterator[tuple[Batch, float]]:
    """Games to play, and the seconds that this may take."""
    lanes = _GYM_LANES if stays_in_python(config.env, config.options) else _COMPILED_LANES
    if not is_gym(config.env):
        agents = make_batch(config.env, config.options, 1, "meta").spaces.agents
        lanes = min(lanes, max(_MOST_AGENTS // agents, 1))
    share = _TIME_SHARE * (config.seconds or math.inf)
    with doing("measuring the environment"), calls_limited(config.cluster.hang_seconds):
        envs = make_batch(config.env, config.options, lanes, "cpu")
        envs.spaces = envs.spaces.with_action_scale(config.network.action_scale)
        yield envs, min(max(share, _LEAST_SECONDS), _MOST_SECONDS)


def _for_drift(config: Config, sample: RandomPlay, device: str) -> Settings:
    found, congested = (read_preset(config.algo, n, device) for n in ("drifting", "congested"))
    if congested and is_congested(_sample(config, bias="steady")):
        found |= congested
    elif congested and device == "cpu":  # there it suits a stock too, in a long run
        found |= congested | replay_for_budget(config, sample, congested["replay.capacity"])
    if (key := f"{config.algorithm_class.sections[0]}.gamma") in found:
        found[key] = min(found[key], highest_gamma(sample))
    return found


def _sample(
    config: Config, worst: float = -math.inf, steps: int = STEPS, bias: Bias = "random"
) -> RandomPlay:
    with _measuring(config) as (envs, seconds):
        envs.episodes.worst_reward.fill_(worst)
        return play_randomly(envs, bias, seconds, steps)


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
    reach = np.where(reach > 1e-14 * np.abs(middle), reach, np.maximum(np.abs(middle), 1))
    ends = (list(map(_rounded, end, reach)) for end in (middle - reach, middle + reach))
    return dict(zip(_RANGE_KEYS, ends, strict=True))


def _rounded(number: float, reach: float) -> float:
    return round(float(number), 6 - math.floor(math.log10(reach)))


def _declared_ranges(config: Config, spaces: Spaces, sample: RandomPlay) -> Settings:
    if config.init or Values.OPTIONS[0] in config.options:
        return _inherited_ranges(config)
    return dict(zip(_RANGE_KEYS, gym_defaults.narrowed(spaces, sample) or (), strict=False))


def _inherited_ranges(config: Config) -> Settings:
    """Weights to start from must go on seeing their inputs as they learned to."""
    if not config.init:
        return {}
    checkpoint = Checkpoint.read(find_policy(config.init))
    stored = migrated(checkpoint.config)
    was_unscaled = config.env in BUILTIN and stored.get("env") == config.env  # under a preset
    if not (checkpoint.spaces and (_RANGE_KEYS[0] in stored or was_unscaled)):
        return {}
    # Its spaces hold only numbers, while a stranger's options may name code.
    seen = flat(Spaces.from_json(checkpoint.spaces).observation)
    ends = (list(seen.low), list(seen.high)) if isinstance(seen, Values) else ()
    return dict(zip(_RANGE_KEYS, ends, strict=False))
