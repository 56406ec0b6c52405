"""Everything that decides a run. Each field is a key in config files and a flag."""

import importlib
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

from raydqn.actors.config import ReplayConfig, RolloutConfig
from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.gail.config import GAILConfig
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.algorithms.sac.config import SACConfig
from raydqn.algorithms.tabular.config import TabularConfig
from raydqn.base.devices import check_device_name
from raydqn.base.errors import unknown
from raydqn.base.options import option
from raydqn.base.seeds import ALL_SEEDS, VALIDATION_SEEDS
from raydqn.config.cluster import ClusterConfig
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig

if TYPE_CHECKING:  # an algorithm needs torch, which `--help` does without
    from raydqn.algorithms.base import Algorithm


def _algorithm(settings: type, class_name: str) -> Any:
    """Registers an algorithm: its settings, and its class in algorithm.py of the same folder."""
    return field(default_factory=settings, metadata={"algorithm": class_name})


@dataclass(frozen=True)
class EvalConfig:
    episodes: int = option(256, "greedy episodes that judge a checkpoint", 1, 2**24)
    every_seconds: float = option(2.0, "least time between two evaluations", 0.001)
    max_share: float = option(0.1, "most of the training time that they may take", 0.001, 1)
    first_seed: int = option(
        VALIDATION_SEEDS.start, "first of their episode seeds", 0, ALL_SEEDS[-1]
    )
    target_return: float | None = option(None, "stop once an evaluation reaches this")
    best: Literal["highest", "near", "latest"] = option(
        "highest", "the highest score, the latest within a standard error of it, or the latest"
    )
    opening: int = option(6, "most random moves that start a game between two policies", 0, 2**20)


@dataclass(frozen=True)
class Config:
    env: str = option("", "a built-in name, file.py:Name, module:Name or gym:ID", names="code")
    algo: str = option("dqn", "the algorithm; by default, one that suits the environment")
    device: str = option("auto", "where the learner runs: auto, cpu, cuda, or cuda:1 for one card")
    layout: Literal["ray", "inline"] = option("ray", "Ray actors, or one process without Ray")
    actors: int = option(1, "rollout actors", 1, 4096)
    seconds: float | None = option(None, "training time, start-up not counted", 0.001)
    steps: int | None = option(None, "environment steps", 1)
    seed: int = option(0, "of the first weights, the games and exploration", 0, 2**53)
    address: str = option("", "of a Ray cluster; by default a private Ray is started")
    init: str = option("", "a policy whose weights training starts from")
    demos: str = option("", "demonstrations for GAIL, as a .npz file", names="file")
    tensorboard: bool = option(False, "also log to tensorboard/ in the run folder")
    threads: int = option(0, "the learner's CPU threads; 0 chooses", 0, 1024)
    checkpoint_seconds: float = option(30.0, "time between two saves of the latest state", 0.001)
    options: dict[str, Any] = field(default_factory=dict)  # the environment's own
    network: NetworkConfig = field(default_factory=NetworkConfig)
    rollout: RolloutConfig = field(default_factory=RolloutConfig)
    replay: ReplayConfig = field(default_factory=ReplayConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)

    dqn: DQNConfig = _algorithm(DQNConfig, "DQNAlgorithm")
    ppo: PPOConfig = _algorithm(PPOConfig, "PPOAlgorithm")
    sac: SACConfig = _algorithm(SACConfig, "SACAlgorithm")
    gail: GAILConfig = _algorithm(GAILConfig, "GAILAlgorithm")
    afterstate: AfterstateConfig = _algorithm(AfterstateConfig, "AfterstateAlgorithm")
    tabular: TabularConfig = _algorithm(TabularConfig, "TabularAlgorithm")

    def __post_init__(self) -> None:
        if self.algo not in ALGORITHMS:
            raise unknown("algo", self.algo, ALGORITHMS)
        check_device_name(self.device)

    @property
    def algorithm_class(self) -> "type[Algorithm]":
        module = importlib.import_module(f"raydqn.algorithms.{self.algo}.algorithm")
        return getattr(module, ALGORITHMS[self.algo])

    @property
    def frame_count(self) -> int:
        return self.rollout.envs * self.rollout.steps

    def progress(self, seconds: float, steps: float) -> float:
        """The share of the budget that is used, by whichever limit is nearer."""
        return max(seconds / (self.seconds or float("inf")), steps / (self.steps or float("inf")))


ALGORITHMS = {f.name: f.metadata["algorithm"] for f in fields(Config) if "algorithm" in f.metadata}


def algorithm_for(config: Config, spaces: Spaces) -> "Algorithm":
    return config.algorithm_class(config, spaces)
