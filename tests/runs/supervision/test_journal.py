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


def test_a_resumed_run_remembers_the_highest_score():
    algorithm = SimpleNamespace(config=Config(eval=EvalConfig(best="near")))
    algorithm.env_spaces = SimpleNamespace(to_json=dict)
    best, taken = {}, []
    for mean in (10, 9.1, 8.2):
        journal = Journal(None, algorithm, Bookkeeping({}, best=best))
        if journal.prefers(score := Score({"return_mean": mean, "return_ci95": 1.96}, [])):
            best = journal.checkpoint("best", ({}, {}), score).counters
            taken.append(mean)
    assert taken == [10, 9.1]
