"""Atari games, prepared as in the DQN papers."""

from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import seeding
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

from raydqn.base.extras import require

_FRAME_SKIP = _STACKED = 4


def is_atari(spec: EnvSpec) -> bool:
    return "ale_py." in str(spec.entry_point)


def has_emulator(env: gymnasium.Env[Any, Any]) -> bool:
    return hasattr(env.unwrapped, "ale")


def make(spec: EnvSpec, arguments: dict[str, Any], preprocess: bool) -> gymnasium.Env[Any, Any]:
    """The last four screens in grey at 84 x 84, unless the arguments choose an `obs_type`."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or every actor prints a banner
    if not preprocess or "obs_type" in arguments or spec.kwargs.get("obs_type") == "ram":
        return SeededOnce(gymnasium.make(spec, disable_env_checker=True, **arguments))
    require("atari", spec.id)
    raw: dict[str, Any] = arguments | {"frameskip": 1, "obs_type": "grayscale"}
    env = SeededOnce(gymnasium.make(spec, disable_env_checker=True, **raw))
    skipping = AtariPreprocessing(env, frame_skip=arguments.get("frameskip", _FRAME_SKIP))
    return FrameStackObservation(skipping, _STACKED)


def stacked_screens(env: gymnasium.Env[Any, Any]) -> int:
    """How many an observation has, if it is as `make` prepares it, and else 1."""
    while type(env) is TimeLimit:
        env = env.env
    if type(env) is FrameStackObservation and type(env.env) is AtariPreprocessing:
        return env.stack_size if env.padding_type == "reset" else 1
    return 1


class SeededOnce(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The emulator loads its ROM again to take a seed, which costs as much as hundreds of steps.

    It therefore gets only the first seed. Later ones decide the no-ops that start an episode.
    """

    _is_seeded = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None and self._is_seeded:
            self.np_random, seed = seeding.np_random(seed)[0], None
        self._is_seeded |= seed is not None
        return self.env.reset(seed=seed, options=options)
