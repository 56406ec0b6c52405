"""Which checkpoint is the best one."""

from types import SimpleNamespace

import pytest

from raydqn.config.schema import Config, EvalConfig
from raydqn.learner.play import Score
from raydqn.runs.supervision.journal import Bookkeeping, Journal


@pytest.mark.parametrize(
    ("rule", "taken"),
    [
        ("highest", [5, 10, 10]),
        ("near", [5, 10, 9.4, 10]),  # 8.8 is near the one before it, but not near the highest
        ("latest", [5, 10, 9.4, 8.8, 10, 2]),
    ],
)
def test_later_weights_replace_the_best_by_the_run_s_rule(rule, taken):
    algorithm = SimpleNamespace(config=Config(eval=EvalConfig(best=rule)))
    journal = Journal(None, algorithm, Bookkeeping({}))
    scores = {"return_ci95": 1.96}
    means = (5, 10, 9.4, 8.8, 10, 2)
    assert [m for m in means if journal.prefers(Score({"return_mean": m, **scores}, []))] == taken
