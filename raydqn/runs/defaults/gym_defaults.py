"""What calibration decides for a Gymnasium environment in particular."""

import math

import numpy as np

from raydqn.base.devices import device_type
from raydqn.base.limits import total_memory, usable_cores
from raydqn.base.progress import doing
from raydqn.config.presets import with_presets
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, build
from raydqn.envs.lookup import gym_choices
from raydqn.envs.random_play import RandomPlay
from raydqn.kernels.spaces import Spaces, Values

_FEW_STEPS, _FEW_FRAMES = 10**6, 32
_DIM = 8  # times wider than its values, a declared range hides them from a network
_MOST_RANGES = 2**13  # that differ, and so are written out in the config
_LEARNED_STEPS_PER_S = {"cpu": 8000, "cuda": 50_000}  # roughly, with the preset for Python
_MOST_ACTORS, _ACTOR_BYTES = 16, 2**30


def with_compiling_settled(given: Settings) -> Settings:
    asked = build(Config, given)
    with doing("compiling the environment, and comparing it with the original"):
        choices = gym_choices(asked.env, asked.options)
    return given | {f"options.{name}": value for name, value in choices.items()}


def has_few_steps(given: Settings, device: str) -> bool:
    """Whether its budget calls for learning much from each step, however cheap steps are."""
    config = build(Config, with_presets({**given, "env": "own"}, device))
    return (config.steps or math.inf) < max(_FEW_STEPS, _FEW_FRAMES * config.frame_count)


def actors_for(config: Config, sample: RandomPlay) -> int:
    """As many as the learner can keep up with, and as leave it the core that it then needs."""
    load = sample.steps_per_s / _LEARNED_STEPS_PER_S[device_type(config.device)]  # of one actor
    most = min(math.ceil(1.5 / load), total_memory() // _ACTOR_BYTES - 3, _MOST_ACTORS)
    fitting = [n for n in range(1, int(most) + 1) if n + min(n * load, 1) <= usable_cores() + 0.5]
    return max(fitting, default=1)


def narrowed(spaces: Spaces, sample: RandomPlay) -> tuple[list[float], list[float]] | None:
    """A new range, if some values fill little of the declared one, as codes in an image do."""
    space = spaces.observation
    assert isinstance(space, Values)
    low, high = (np.broadcast_to(end, space.size).copy() for end in (space.low, space.high))
    least, most = sample.low.min(0), sample.high.max(0)
    found, start = False, 0
    for part in spaces.parts:
        stop = start + (sum(part.counts) or part.size)
        # The cells of a grid are alike, while each element of a vector has a meaning of its own.
        is_grid = len(part.shape) > 1 or part.size > _MOST_RANGES // 64
        groups = [slice(start, stop)] if is_grid else [slice(i, i + 1) for i in range(start, stop)]
        for group in groups if not part.counts else ():
            bottom, top = least[group].min(), most[group].max()
            if 0 < _DIM * (top - bottom) < (high - low)[group].min():
                # Good play may take a quantity further than random play did.
                margin = 0 if is_grid else (top - bottom) / 2
                low[group], high[group], found = bottom - margin, top + margin, True
        start = stop
    if np.ptp(low) == np.ptp(high) == 0:
        low, high = low[:1], high[:1]
    return (low.tolist(), high.tolist()) if found and len(low) <= _MOST_RANGES else None
