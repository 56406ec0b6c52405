"""Everything that decides a run. Each field is a key in config files and a flag."""

from dataclasses import dataclass, field
from typing import Any, Literal

from raydqn.actors.config import ReplayConfig, RolloutConfig
from raydqn.kernels.options import option
from raydqn.layouts.config import ClusterConfig
from raydqn.learner.afterstate_config import AfterstateConfig
from raydqn.learner.config import DQNConfig, NetworkConfig, PPOConfig
from raydqn.learner.gail_config import GAILConfig
from raydqn.learner.tabular_config import TabularConfig

# Episode seeds have 32 bits. `raydqn eval` plays the first quarter, the choice of the best
# checkpoint uses the second, and training has the rest.
EVALUATION_SEEDS = 2**30


@dataclass(frozen=True)
class EvalConfig:
    episodes: int = option(256, "greedy episodes that judge a checkpoint", 1, 2**24)
    every_seconds: float = option(2.0, "least time between two evaluations", 0.001)
    max_share: float = option(0.1, "most of the training time that they may take", 0.001, 1)
    first_seed: int = option(EVALUATION_SEEDS, "first of their episode seeds", 0, 2**32 - 1)
    target_return: float | None = option(None, "stop once an evaluation reaches this")


@dataclass(frozen=True)
class Config:
    env: str = option("", "a built-in name, file.py:Name, module:Name or gym:ID")
    algo: Literal["dqn", "ppo", "gail", "afterstate", "tabular"] = option("dqn", "the algorithm")
    device: Literal["auto", "cpu", "cuda"] = option("auto", "where the learner runs")
    layout: Literal["ray", "inline"] = option("ray", "Ray actors, or one process without Ray")
    actors: int = option(1, "rollout actors", 1, 4096)
    seconds: float | None = option(None, "training time, start-up not counted", 0.001)
    steps: int | None = option(None, "environment steps", 1)
    seed: int = option(0, "of the first weights, the games and exploration", 0, 2**53)
    address: str = option("", "of a Ray cluster; by default a private Ray is started")
    init: str = option("", "a policy whose weights training starts from")
    demos: str = option("", "demonstrations for GAIL, as a .npz file")
    tensorboard: bool = option(False, "also log to tensorboard/ in the run folder")
    threads: int = option(0, "the learner's CPU threads; 0 chooses", 0, 1024)
    checkpoint_seconds: float = option(30.0, "time between two saves of the latest state", 0.001)
    options: dict[str, Any] = field(default_factory=dict)  # the environment's own
    network: NetworkConfig = field(default_factory=NetworkConfig)
    rollout: RolloutConfig = field(default_factory=RolloutConfig)
    replay: ReplayConfig = field(default_factory=ReplayConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    dqn: DQNConfig = field(default_factory=DQNConfig)
    ppo: PPOConfig = field(default_factory=PPOConfig)
    gail: GAILConfig = field(default_factory=GAILConfig)
    afterstate: AfterstateConfig = field(default_factory=AfterstateConfig)
    tabular: TabularConfig = field(default_factory=TabularConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)

    @property
    def frame_count(self) -> int:
        return self.rollout.envs * self.rollout.steps

    def progress(self, seconds: float, steps: float) -> float:
        """The share of the budget that is used, by whichever limit is nearer."""
        return max(seconds / (self.seconds or float("inf")), steps / (self.steps or float("inf")))
