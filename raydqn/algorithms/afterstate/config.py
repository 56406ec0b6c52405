"""Settings of afterstate learning."""

from dataclasses import dataclass
from typing import Literal

from raydqn.base.options import option
from raydqn.learner.config import LearningConfig


@dataclass(frozen=True)
class AfterstateConfig(LearningConfig):
    batch_size: int = option(256, "samples in each update", 1, 2**24)
    burst: int = option(16, "updates between two messages to the replay", 1, 1024)
    samples: int = option(4, "outcomes averaged for a move that involves chance", 1, 256)
    play_samples: int = option(0, "the same for a trained policy at depth 1, unless 0", 0, 256)
    rounds: int = option(1, "each one past the first doubles the samples of contending moves", 1, 8)
    play_rounds: int = option(0, "the same where a trained policy is to move; 0 chooses", 0, 8)
    margin: float = option(0.0, "a search drops moves that trail by this reward, unless 0", 0)
    by_deal: bool = option(False, "learn a value for each deal, and not only their mean")
    td_lambda: float = option(0.7, "0 looks one move ahead, and 1 to the frame's end", 0, 1)
    optimism: float = option(0.0, "the value that every afterstate starts from, in reward units")
    epsilon: float = option(0.1, "share of the moves that are random", 0, 1)
    target_tau: float = option(0.05, "share by which the actors' copy follows each update", 0, 1)
    optimizer: Literal["adam", "muon"] = option("adam", "of the matrices; the rest use Adam")
    weight_decay: float = option(0.1, "of the matrices that Muon trains", 0, 10)

    def outputs(self, deals: int) -> int:
        """Of the network."""
        return deals if self.by_deal else 1

    @property
    def averages(self) -> bool:
        """Whether actors have a copy of the weights that lags."""
        return self.target_tau < 1

    @property
    def baseline(self) -> float:
        """What is added to the network's output to give a value."""
        return self.optimism * self.reward_scale
