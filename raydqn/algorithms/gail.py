"""The roles of GAIL: those of PPO, with a learner that also has a discriminator."""

from pathlib import Path

import torch

from raydqn.algorithms.ppo import PPOAlgorithm
from raydqn.checkpoints import Checkpoint
from raydqn.config import Config
from raydqn.demonstrations import read_demonstrations
from raydqn.kernels.errors import RaydqnError
from raydqn.kernels.spaces import Spaces
from raydqn.learner.base import Learner
from raydqn.learner.discriminator import Discriminator
from raydqn.learner.gail import GAIL


class GAILAlgorithm(PPOAlgorithm):
    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        gail = config.gail
        self.fitted = self.demonstrations = None
        if gail.discriminator:
            self.fitted = Checkpoint.read(Path(gail.discriminator)).tensors
        if config.demos:
            self.demonstrations = read_demonstrations(config.demos, spaces, gail.inputs == "pairs")
        elif not (gail.frozen and gail.discriminator):
            raise RaydqnError("GAIL needs --demos FILE.npz, which raydqn record can write")

    def check(self, local: bool) -> None:
        super().check(local)
        with torch.random.fork_rng(devices=[]):
            discriminator = Discriminator(self.config.gail, self.spaces, torch.device("cpu"))
        if self.fitted is not None:
            discriminator.load(self.fitted)

    def learner(self) -> Learner:
        config = self.config
        return GAIL(
            *(config.ppo, config.gail, config.network, self.spaces, self.device()),
            *(self.batch_shape, self.demonstrations, self.fitted),
        )
