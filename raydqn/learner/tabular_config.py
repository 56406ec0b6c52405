"""Settings of tabular Q-learning."""

from dataclasses import dataclass

from raydqn.kernels.options import option


@dataclass(frozen=True)
class TabularConfig:
    alpha: float = option(0.1, "share by which an entry moves to its target", 0, 1)
