"""What a layout needs from an algorithm: a way to build each role."""

from typing import Any

import numpy as np
import torch

from raydqn.actors.prioritized import check_fits
from raydqn.actors.replay import Replay
from raydqn.actors.rollout import Identity, Rollout
from raydqn.config import Config
from raydqn.environments import make_batch
from raydqn.kernels.batch import Batch
from raydqn.kernels.errors import RaydqnError
from raydqn.kernels.spaces import Spaces
from raydqn.learner.base import Learner
from raydqn.learner.policy import Policy
from raydqn.policies import policy_for


class Algorithm:
    has_actors = True  # without them, the learner plays alone and there is no replay

    def __init__(self, config: Config, spaces: Spaces) -> None:
        self.config = config
        self.spaces = spaces

    def check(self, local: bool) -> None:
        """Refuse settings that cannot work. `local`: every role will run on this machine."""

    def check_ring(self, transition: np.dtype[Any], local: bool) -> None:
        """The part of `check` for a replay that keeps `replay.capacity` transitions."""
        replay = self.config.replay
        if replay.capacity < max(replay.warmup, self.config.frame_count):
            raise RaydqnError(
                f"replay.capacity ({replay.capacity}) must hold replay.warmup ({replay.warmup}) "
                f"and one frame of rollout.envs x rollout.steps ({self.config.frame_count})"
            )
        if local:
            check_fits(replay, transition, self.device("replay"))

    def policy(self) -> Policy:
        """One with fresh weights, of the kind that the learner trains."""
        return policy_for(self.config, self.spaces)

    def learner(self) -> Learner:
        raise NotImplementedError

    def replay(self, key: int) -> Replay:
        raise NotImplementedError

    def rollout(self, identity: Identity) -> Rollout:
        raise NotImplementedError

    def device(self, role: str = "learner") -> torch.device:
        name = "auto" if role == "learner" else getattr(self.config, role).device
        name = self.config.device if name == "auto" else name
        return torch.device("cuda", 0) if name == "cuda" else torch.device("cpu")

    def envs(self) -> Batch:
        config = self.config
        return make_batch(config.env, config.options, config.rollout.envs, self.device("rollout"))
