"""The classical step controllers, for comparison with the learned one."""

from typing import Any, NamedTuple


class Rule(NamedTuple):
    """After an accepted step with error `e`, which followed one with error `p`, the step grows by

        safety * e ** -now * p ** before * min(trend, 1) ** predict

    where `trend` is Gustafsson's forecast from the last two steps. The default is RK45's own rule.
    For `solve_batch`, each field may hold a value for each system.
    """

    safety: Any = 0.9
    now: Any = 0.2
    before: Any = 0.0
    predict: Any = 0.0


PI = Rule(now=0.17, before=0.04)  # as in Hairer and Wanner's DOPRI5
