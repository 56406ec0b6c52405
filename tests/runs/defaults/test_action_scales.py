"""Values get the scale that their effects show, if their bounds are far wider than that."""

import math

import gymnasium
import numpy as np
import pytest

import raydqn
from raydqn import Environment, RaydqnError, Values, state
from raydqn.envs.lookup import make_batch
from raydqn.envs.plain_batch import PlainBatch
from raydqn.runs.defaults.action_scales import action_scales
from raydqn.runs.training import resolve


class Target(Environment):
    """The first value should be about 3, and the second about half of its range."""

    observation = Values(1, 2, 4)
    actions = Values(2, low=[-1e6, 0], high=[1e6, 5e9])
    max_steps = 4
    wanted = state(float)

    def reset(self):
        self.wanted = self.uniform(2, 4)

    def step(self, action):
        return -abs(action[0] - self.wanted) - abs(action[1] / 1e9 - self.wanted), False

    def observe(self, out):
        out[0] = self.wanted


class Open(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert action[0] < 5000
        return np.zeros(1, np.float32), -math.cosh(action[0] / 100 - 2), False, False, {}


@pytest.mark.parametrize(
    ("low", "high", "reward", "scale"),
    [
        (-1e6, 1e6, lambda x: -1 - x * x, (10,)),
        (-20, 20, lambda x: -1 - x * x, ()),  # nearly right
        (0, 1e6, lambda x: min(x, 20) - 0.1 * min(x, 20) ** 2, (30,)),  # clipped in `step`
        (-1e6, 1e6, lambda x: x - x * x / 1000, (3000,)),  # the gain shows what is at stake
        (0, 500, lambda x: min(x, 20), ()),
        (0, 1e4, lambda x: -abs(x - 4000), ()),
        (0, 5e9, lambda x: -abs(x - 2e9), (2.5e9,)),
        (-1e4, 1e4, lambda x: -x * x, ()),  # fuel, with a goal that is yet to be seen
        (0, 1e3, lambda x: -1 - 100 * (x > 0) - x / 100, ()),  # a fixed charge
        (-1e4, 1e4, lambda x: -1.0, ()),
    ],
)
def test_a_scale_is_found_only_where_the_bounds_mislead(low, high, reward, scale):
    members = {"actions": Values(1, low, high), "step": lambda _, x: (reward(x[0]), False)}
    assert action_scales(PlainBatch(type("One", (Target,), members)(), 2), math.inf) == scale


def test_a_simulator_that_breaks_without_bounds_gets_a_scale_and_then_suits_sac():
    name = f"{__file__}:Open"
    assert action_scales(make_batch(name, {}, 2, "cpu"), math.inf) == (1000,)
    given = {"env": name, "algo": "sac", "device": "cpu", "options.compile": False}
    with pytest.raises(RaydqnError, match=r"-inf to inf; use --algo ppo, or .*action-scale$"):
        resolve(given)
    assert resolve({**given, "network.action_scale": 1000}).algo == "sac"


def test_a_policy_learns_and_acts_on_those_scales(tmp_path, device):
    settings = {"rollout": {"envs": 128, "steps": 8}, "ppo": {"gamma": 0.0}, "steps": 40_000}
    quick = {"layout": "inline", "quiet": True, "threads": 1, "device": device.type}
    run = raydqn.train(Target, algo="ppo", out=tmp_path / "run", **quick, **settings)
    assert run.config.network.action_scale == (100, 2.5e9)
    assert raydqn.load(run.path).act([[3.5]])[0] == pytest.approx([3.5, 3.5e9], rel=0.15)
    assert raydqn.evaluate(run.path, 64)["return_mean"] > -2.5
