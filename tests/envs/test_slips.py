"""Mistakes that Python allows are named, and the same code on purpose is left alone."""

import pytest

from raydqn import Environment, RaydqnError, Values, state
from raydqn.envs.slips import slips
from raydqn.tools.check import check


class Walk(Environment):
    observation, actions = Values(1), 3
    place = state(int)

    def step(self, action):
        self.place += action - 1
        return -abs(self.place), False

    def observe(self, out):
        out[0] = self.place


class Blind(Walk):
    def observe(self, out):
        _ = [self.place]


class Bandit(Walk):
    def observe(self, out):
        pass


class Misnamed(Walk):
    def __init__(self):
        self.max_episode_steps = 10

    def legal_actions(self):
        return [0, 1]


class OwnNames(Misnamed):
    def step(self, action):
        return 0.0, any(self.steps == self.max_episode_steps for _ in self.legal_actions())


class ByProperty(Walk):
    time_limit = 10

    @property
    def left(self):
        return self.time_limit - self.steps


@pytest.mark.parametrize(
    ("env", "named"),
    [
        (Walk, []),
        (Bandit, []),
        (OwnNames, []),
        (ByProperty, []),
        (Blind, ["only zeros"]),
        (Misnamed, ["name for that is max_steps", "name for that is legal"]),
    ],
)
def test_slips(env, named):
    assert all(part in found for part, found in zip(named, slips(env()), strict=True))


class Forgetful(Walk):
    def legal(self, action):
        return action != 1


def test_check_names_an_action_that_was_never_legal():
    warnings = [text for level, text in check(f"{__file__}:Forgetful", {}, 20) if level != "ok"]
    assert "legal never allowed these actions in random play: 1" in warnings


class GymStyle(Walk):
    def step(self, action):
        return self.place, 0.0, False, False, {}


class Sized(Walk):
    stock = state(int, 10)

    def step(self, action):
        return 0.0, self.stock <= 0


class Seeded(Walk):
    def __init__(self):
        self.seed = 3


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("GymStyle", r"returns 5 values, and must return \(reward, ended\)"),
        ("Sized", "an array of 10 as its ending"),
        ("Seeded", "seed is set by raydqn"),
    ],
)
def test_a_broken_contract_is_named_in_either_form(name, message, compiled):
    with pytest.raises(RaydqnError, match=message):
        list(check(f"{__file__}:{name}", {"compile": compiled}, 20))
