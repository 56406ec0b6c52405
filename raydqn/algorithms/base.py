"""What a layout needs from an algorithm: a way to build each role."""

import torch

from raydqn.actors.replay import Replay
from raydqn.actors.rollout import Identity, Rollout
from raydqn.config import Config
from raydqn.environments import make_batch
from raydqn.kernels.batch import Batch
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
