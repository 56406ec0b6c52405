"""How many CPU threads a learner takes."""

import os

from raydqn.config.schema import Config

_MOST = 8  # batches are too small for more to pay


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def learner_threads(config: Config, other_roles: int) -> int:
    spare = (usable_cores() - other_roles) // config.cluster.learners
    return config.threads or min(max(spare, 1), _MOST)
