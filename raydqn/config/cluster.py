"""Settings of placement and recovery on Ray."""

from dataclasses import dataclass
from typing import Literal

from raydqn.base.options import option


@dataclass(frozen=True)
class ClusterConfig:
    learners: int = option(1, "data-parallel learners, each with a whole batch", 1, 1024)
    backend: Literal["auto", "nccl", "gloo"] = option(
        "auto", "averages their gradients; auto is NCCL if each has a GPU of its own"
    )
    shards: int = option(1, "replay actors, which share the capacity and each batch", 1, 1024)
    cpu_actors: int = option(0, "how many of the rollout actors stay on the CPU", 0, 4096)
    gpus: int = option(0, "GPUs to reserve; 0 follows what is free", 0, 4096)
    cpus_per_role: float = option(0.0, "CPUs to reserve for each; 0 follows what is free", 0, 1024)
    wait: bool = option(False, "wait for an autoscaler when the roles cannot be placed")
    hang_seconds: float = option(
        15.0, "a silent rollout actor is replaced after this; others after 4 times this", 1
    )
    retries: int = option(3, "how often in a row a failing role is replaced", 0, 1000)

    @property
    def has_team(self) -> bool:
        """Whether the learners form a torch.distributed group, as even one can."""
        return self.learners > 1 or self.backend != "auto"
