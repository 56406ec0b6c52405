"""The roles of GAIL: those of PPO, with a learner that also has a discriminator."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch

from raydqn.algorithms.gail.demonstrations import read_demonstrations, read_histories
from raydqn.algorithms.gail.discriminator import Discriminator
from raydqn.algorithms.gail.learner import GAIL
from raydqn.algorithms.ppo.algorithm import PPOAlgorithm
from raydqn.base.errors import RaydqnError
from raydqn.checkpoints import Checkpoint
from raydqn.kernels.spaces import Spaces
from raydqn.learner.base import Learner

if TYPE_CHECKING:
    from raydqn.config.schema import Config


class GAILAlgorithm(PPOAlgorithm):
    sections = ("ppo", "gail")
    has_self_play = takes_agents = takes_memory = False
    data_parallel = False

    def __init__(self, config: "Config", spaces: Spaces) -> None:
        super().__init__(config, spaces)
        gail = config.gail
        if gail.network.memory or gail.network.history:
            raise RaydqnError("gail.network sees what the policy does; set network.history instead")
        self.fitted = self.demonstrations = None
        if gail.discriminator:
            self.fitted = Checkpoint.read(Path(gail.discriminator)).tensors
        if config.demos and config.network.history:
            self.demonstrations = read_histories(config.demos, spaces, config.network.history)
        elif config.demos:
            self.demonstrations = read_demonstrations(config.demos, spaces, gail.inputs == "pairs")
        elif not (gail.frozen and gail.discriminator):
            raise RaydqnError("GAIL needs --demos FILE.npz, which raydqn record can write")

    @classmethod
    def uses_rewards(cls, config: "Config") -> bool:
        return config.gail.task_reward > 0

    def check(self, local: bool) -> None:
        super().check(local)
        with torch.random.fork_rng(devices=[]):
            discriminator = Discriminator(self.config.gail, self.spaces, torch.device("cpu"))
        if self.fitted is not None:
            discriminator.load(self.fitted)

    def learner(self) -> Learner:
        config = self.config
        return GAIL(
            config.ppo,
            config.gail,
            config.network,
            self.spaces,
            self.device(),
            self.batch_shape,
            self.demonstrations,
            self.fitted,
        )
