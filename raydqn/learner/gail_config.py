"""Settings of GAIL."""

from dataclasses import dataclass

from raydqn.kernels.options import option


@dataclass(frozen=True)
class GAILConfig:
    coefficient: float = option(0.75, "weight of the centred GAIL reward", 0)
