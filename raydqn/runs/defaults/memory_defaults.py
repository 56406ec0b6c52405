"""What calibration decides for a history, a recurrent network, and large observations."""

import numpy as np

from raydqn.base.errors import RaydqnError
from raydqn.config.schema import Config
from raydqn.config.settings import Settings
from raydqn.envs.gym_make import is_gym
from raydqn.envs.random_play import RandomPlay
from raydqn.kernels.batch import Batch
from raydqn.kernels.spaces import Spaces
from raydqn.learner.memory.history import with_history
from raydqn.learner.networks.convolution import is_image

_LARGE = 512  # bytes; smaller observations are quicker to store twice than to pack
_SEQUENCE = 128  # steps that a recurrent network's gradient reaches back
_STEPS_FOR_EACH_SLOT = 8  # in a frame, so that the slots from before it add little
_FEWEST_ENVS = 16


def check_memory(config: Config, spaces: Spaces) -> None:
    algorithm, network = config.algorithm_class, config.network
    if network.memory and not algorithm.takes_memory:
        instead = ", or --network.history K" if algorithm.takes_history else ""
        raise RaydqnError(f"{config.algo} has no network.memory; use --algo ppo{instead}")
    if network.history and not algorithm.takes_history:
        raise RaydqnError(f"{config.algo} simulates each move's result, and has no network.history")
    if (network.memory or network.history) and spaces.players > 1:
        raise RaydqnError(
            "network.memory and network.history would mix the views of two players; "
            "put what the mover remembers into the observation"
        )


def settings_for_memory(config: Config, envs: Batch, given: Settings) -> Settings:
    """A frame keeps its size, with longer segments of fewer games."""
    network, rollout, algorithm = config.network, config.rollout, config.algorithm_class
    found: Settings = {}
    spaces, steps = with_history(envs.spaces, network.history), rollout.steps
    if network.memory:
        steps = max(steps, _SEQUENCE)
        # Layers that the policy shares with the value would saturate to fit an uncentred one.
        found["network.follow_rewards"] = True
        if not (network.module or is_image(envs.spaces.observation)):
            found["network.history"] = 1  # the last action, without which much makes no sense
    size = spaces.observation.size * np.dtype(spaces.observation.dtype).itemsize
    is_worth_it = spaces.stacked > 1 or (size >= _LARGE and algorithm.samples_replay)
    if is_worth_it and algorithm.takes_history and algorithm.has_actors:
        steps = max(steps, min(_STEPS_FOR_EACH_SLOT * spaces.stacked, _SEQUENCE))
        found["rollout.segments"] = True
        if not is_gym(config.env):
            found["rollout.time_limit"] = envs.env.max_steps  # type: ignore[attr-defined]
        elif algorithm.samples_replay:  # until it is measured
            found["rollout.time_limit"] = steps
    if steps > rollout.steps and "rollout.steps" not in given:
        lanes = min(rollout.envs, max(config.frame_count // steps, _FEWEST_ENVS))
        found |= {"rollout.steps": steps, "rollout.envs": lanes}
    return found


def measured_time_limit(sample: RandomPlay) -> int:
    """For a Gymnasium environment, which may report any ending as a time limit."""
    mean_length = sample.ended.size // max(int(sample.ended.sum()), 1)
    return max(min(mean_length // 2, len(sample.ended)), 1)
