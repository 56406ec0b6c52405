"""The defaults learn the examples, in any units, and are judged by classical answers."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import raydqn
from raydqn import Environment, RaydqnError, Values, state
from raydqn.kernels import envs
from raydqn.runs.training import resolve

EXAMPLES = Path(__file__).parents[1] / "examples"
RULES = runpy.run_path(str(EXAMPLES / "rules.py"))
INVENTORY = f"{EXAMPLES}/inventory.py:Inventory"
SCHEDULING = f"{EXAMPLES}/scheduling.py:Scheduling"
QUIET = {"layout": "inline", "threads": 1, "quiet": True}


class Gauge(Environment):
    """Shows a normal reading, a constant and a rare event, and pays `unit` in its one step."""

    observation = Values(3)
    actions = 2
    reading = state(float)

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self):
        self.reading = self.normal(1000, 50) * self.unit

    def step(self, action):
        return self.unit, True

    def observe(self, out):
        out[:] = self.reading, 7, self.seed % 1000 == 0


GAUGE = {"env": f"{__file__}:Gauge", "device": "cpu"}


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_calibration_measures_rewards_and_observations_in_any_unit(unit):
    config = resolve({**GAUGE, "options.unit": unit})
    plain = resolve(GAUGE)
    assert config.dqn.reward_scale * unit == pytest.approx(plain.dqn.reward_scale)
    space = envs.create(config.env, config.options).observation
    assert (space.low[0] / unit, space.high[0] / unit) == pytest.approx((850, 1150), abs=3)
    assert (space.low[1], space.high[1]) == (0, 14)
    assert space.high[2] > 0.12  # wider than its deviations, so that the event stays an input of 8


def test_what_the_user_sets_or_a_run_stored_is_not_measured_again():
    stated = {"options.observation_low": "0", "options.observation_high": "1, 2, 3"}
    config = resolve({**GAUGE, **stated, "dqn.reward_scale": 3})
    assert config.dqn.reward_scale == 3
    assert envs.create(config.env, config.options).observation == Values(3, 0, (1, 2, 3))
    with pytest.raises(RaydqnError, match="go together"):
        resolve({**GAUGE, "options.observation_low": 0})


def test_the_draws_have_their_distributions():
    game = raydqn.play(Gauge())
    counts = np.array([game.poisson(3.0) for _ in range(4000)])
    waits = np.array([game.exponential(2.0) for _ in range(4000)])
    assert (counts.mean(), counts.var(), waits.mean(), waits.std()) == pytest.approx(
        (3, 3, 2, 2), 0.06
    )


def score(env, rule):
    return raydqn.evaluate(rule, env=env)["return_mean"]


def test_default_dqn_orders_stock_better_than_the_best_base_stock_policy(tmp_path, device):
    steps = 1.2e6 if device.type == "cpu" else 3e7
    run = raydqn.train(INVENTORY, out=tmp_path, steps=steps, device=device.type, **QUIET)
    learned = raydqn.evaluate(run.path, device=device.type)["return_mean"]
    levels = [partial(RULES["base_stock"], level=level) for level in range(17, 24)]
    stock_levels = [score(INVENTORY, rule) for rule in levels]
    assert max(stock_levels) == score(INVENTORY, RULES["base_stock"])
    assert max(stock_levels) < learned < score(INVENTORY, RULES["optimal_ordering"]) + 20


def test_an_own_network_schedules_better_than_weighted_shortest_first(tmp_path, device):
    network = {"module": f"{EXAMPLES}/job_scorer.py:JobScorer"}
    settings = {"steps": 4e4 if device.type == "cpu" else 3e6, "device": device.type, **QUIET}
    run = raydqn.train(SCHEDULING, out=tmp_path, algo="ppo", network=network, **settings)
    learned = raydqn.evaluate(run.path, device=device.type)["return_mean"]
    rule, best = (
        score(SCHEDULING, RULES[n]) for n in ("weighted_shortest_first", "optimal_schedule")
    )
    assert rule < learned < best == pytest.approx(-1605, abs=0.5)


def test_a_script_that_trains_on_import_is_told_what_to_do(tmp_path):
    (script := tmp_path / "script.py").write_text("import raydqn\nraydqn.train(__file__ + ':A')\n")
    with pytest.raises(RaydqnError, match="__main__"):
        runpy.run_path(str(script))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("close\n1\n2\n4\n", [1, 2, 4]),
        ('\ufeff"Date","Close"\r\n"2024-01-03","4"\r\n,\r\n"2024-01-02","2"\r\n', [2, 4]),
        ("date,close\n2024-01-02,2\nTotal,2\n", "line 3 .*'Total' is no date"),
        ("date,close\n2024-01-02,1,200.5\n", "line 2 .*3 cells"),
        ("date,close\n2024-01-02,1\n2024-01-02,5\n", "line 3 .*one close"),
        ("date;close\n", "no column `close`"),
    ],
)
def test_prices_are_read_oldest_first_or_refused_with_their_line(tmp_path, text, wanted):
    (path := tmp_path / "prices.csv").write_bytes(text.encode())
    read = partial(runpy.run_path(f"{EXAMPLES}/trading.py")["read_closes"], path)
    if isinstance(wanted, str):
        with pytest.raises(ValueError, match=wanted):
            read()
    else:
        assert read().tolist() == wanted
