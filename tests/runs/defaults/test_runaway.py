"""Training cuts short the episodes of an unstable system, and nothing else does."""

import pytest
import torch
from helpers import CHECKOUT

import raydqn
from raydqn import Environment, Values
from raydqn.actors.rollout import Identity
from raydqn.runs.training import checked_algorithm, resolve


class Doubling(Environment):
    """Its costs are 1, 2, 4 and so on, whatever is done."""

    actions = observation = Values(1, low=-1, high=1)
    max_steps = 30

    def __init__(self, shows_time=False):
        self.shows_time = shows_time

    def step(self, action):
        return -(2.0**self.steps), False

    def observe(self, out):
        out[0] = self.steps / 30 if self.shows_time else self.steps % 2


DOUBLING = f"{__file__}:Doubling"


@pytest.mark.parametrize("compiled", [True, False])
def test_an_episode_that_runs_away_is_truncated_until_the_limit_loosens(compiled):
    given = {"env": DOUBLING, "device": "cpu", "options.compile": compiled, "rollout.envs": 2}
    config = resolve({**given, "algo": "sac", "rollout.steps": 32, "sac.n_step": 1})
    assert config.rollout.worst_reward == -4  # three times the spread of the first two steps
    rollout = checked_algorithm(config).rollout(Identity())
    rollout.prepare()
    for progress, worst in ((0.0, -8), (0.25, -8), (0.5, -4096), (1.0, -(2**29))):
        rollout.receive(torch.zeros_like(rollout.weights.values), 0, progress)
        rollout.collect()
        assert rollout.records.reward.min() / config.sac.reward_scale == pytest.approx(worst)
        assert (rollout.records.discount > 0).all()  # a cut is no ending


def test_a_cut_is_no_ending_where_the_time_limit_is_one():
    given = {"env": DOUBLING, "device": "cpu", "options.shows_time": True, "rollout.envs": 2}
    config = resolve({**given, "algo": "sac", "rollout.steps": 32, "sac.n_step": 1})
    rollout = checked_algorithm(config).rollout(Identity())
    rollout.prepare()
    for progress, endings in ((0.0, 0), (1.0, 2)):
        rollout.receive(torch.zeros_like(rollout.weights.values), 0, progress)
        rollout.collect()
        assert (rollout.records.discount == 0).sum() == endings


def test_evaluation_plays_whole_episodes_and_bounded_costs_get_no_limit():
    assert raydqn.evaluate(lambda seen, _: seen, env=DOUBLING, episodes=2)["length_mean"] == 30
    pendulum = {"env": f"{CHECKOUT}/examples/pendulum.py:Pendulum", "device": "cpu"}
    assert resolve(pendulum).rollout.worst_reward is None


class Finite(Doubling):
    def step(self, action):
        return 1.0, self.steps == self.max_steps - 1


def test_a_stock_looks_no_further_than_twice_its_time_limit():
    config = resolve({"env": f"{CHECKOUT}/examples/inventory.py:Inventory", "device": "cpu"})
    assert config.rollout.short_games and config.dqn.gamma == pytest.approx(1 - 1 / 400)


def test_a_short_time_limit_shortens_the_horizon_but_an_ending_does_not():
    def gamma(env, **given):
        return resolve({"env": env, "device": "cpu", "algo": "ppo", **given}).ppo.gamma

    assert gamma(DOUBLING) == pytest.approx(1 - 1 / 60, abs=1e-4)
    assert gamma(DOUBLING, **{"ppo.gamma": 0.999}) == 0.999
    assert gamma(f"{__file__}:Finite") >= 0.99
