"""Settings of placement and recovery on Ray."""

from dataclasses import dataclass

from raydqn.kernels.options import option


@dataclass(frozen=True)
class ClusterConfig:
    wait: bool = option(False, "wait for an autoscaler when the roles cannot be placed")
