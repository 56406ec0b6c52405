"""How many CPU threads a learner takes."""

from raydqn.base.limits import usable_cores
from raydqn.config.schema import Config

_MOST = 8  # batches are too small for more to pay


def learner_threads(config: Config, other_roles: int) -> int:
    spare = (usable_cores() - other_roles) // config.cluster.learners
    return config.threads or min(max(spare, 1), _MOST)
