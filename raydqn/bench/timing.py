"""Times a piece of work fairly on either device."""

import statistics
import time
from collections.abc import Callable


def seconds_each(
    work: Callable[[], object], wait: Callable[[], object] = lambda: None, budget: float = 0.5
) -> float:
    """The median over five rounds that share `budget` seconds, after a call that warms up."""

    def timed(calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return (time.perf_counter() - began) / calls

    timed(1)
    calls = max(1, int(budget / 5 / timed(1)))
    return statistics.median(timed(calls) for _ in range(5))
