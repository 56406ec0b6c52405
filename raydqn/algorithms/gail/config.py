"""Settings of GAIL."""

from dataclasses import dataclass, field
from typing import Literal

from raydqn.base.options import option
from raydqn.learner.config import NetworkConfig


@dataclass(frozen=True)
class GAILConfig:
    coefficient: float = option(0.75, "weight of the centred GAIL reward", 0)
    potential: float = option(0.5, "weight of the change in the discriminator's logit", 0)
    task_reward: float = option(1.0, "weight of the environment's reward; 0 only imitates", 0)
    centre: Literal["batch", "half"] = option(
        "batch", "the GAIL reward is zero at its mean over each batch, or where D is one half"
    )
    inputs: Literal["states", "pairs"] = option("pairs", "judge states, or state-action pairs")
    frozen: bool = option(False, "fit the discriminator once, and never again")
    discriminator: str = option(
        "", "a checkpoint file whose discriminator to start from", names="file"
    )
    learning_rate: float = option(1.5e-3, "the discriminator's step size", 0, 1)
    weight_decay: float = option(2e-5, "L2 penalty on the discriminator's weights", 0, 1)
    batch_size: int = option(256, "expert samples in each update, beside as many others", 1, 2**22)
    updates: int = option(8, "discriminator updates for each batch of rollouts", 1, 1024)
    fit_updates: int = option(1000, "updates that fit a frozen discriminator", 1, 2**24)
    network: NetworkConfig = field(default_factory=NetworkConfig)
