"""Deals that end the game, pay and have unequal chances, against exact values."""

import runpy
from functools import cache

import numpy as np
import pytest
import torch
from helpers import CHECKOUT, TINY

import raydqn
from raydqn import Categories, RaydqnError, Searchable, state
from raydqn.algorithms.afterstate.audit import audit_searchable
from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.algorithms.afterstate.search import Search
from raydqn.kernels.envs.drop7 import Drop7

TOP, GAMMA = 6, 0.9
WEATHER = (0.6, 0.3, 0.1)  # calm, a gust that lifts and pays, and a storm that ends the climb
Game2048 = runpy.run_path(str(CHECKOUT / "examples" / "game_2048.py"))["Game2048"]


class Climb(Searchable):
    """Take one rung for 1, or leap none to three for 0.5 each. The weather then has its say."""

    observation = Categories([TOP + 4])
    actions = 2
    deals = 3
    rung = state(int)

    def reset(self):
        self.rung = self.randint(0, TOP - 1)

    def step(self, action):
        reward, _ = self.simulate(action)
        luck = self.random()
        late, ended = self.weather((luck > 0.6) + (luck > 0.9))
        return reward + late, ended

    def simulate(self, action):
        rungs = self.randint(0, 3) if action else 1
        self.rung += rungs
        return 0.5 * rungs if action else 1.0, False

    def weather(self, kind):
        self.rung += kind == 1
        return 2.0 * (kind == 1) - 0.5 * self.rung * (kind == 2), kind == 2 or self.rung >= TOP

    def deal(self, index):
        return self.weather(index)

    def chance(self, index):
        return 10 * WEATHER[index]

    def observe(self, out):
        out[0] = self.rung

    def recall(self, observation):
        self.rung = observation[0]


class Undeclared(Climb):
    """It has no deal of its own, so only `step` knows the weather."""

    deals, deal, chance = 1, Searchable.deal, Searchable.chance


class Stuck(Searchable):
    """Three moves that pay 1. The deal says nothing, but leaves no legal action."""

    observation = Categories([4])
    actions = 2
    moves = state(int)

    def step(self, action):
        reward, _ = self.simulate(action)
        self.deal(0)
        return reward, self.moves == 3

    def simulate(self, action):
        return 1.0, False

    def deal(self, index):
        self.moves += 1

    def legal(self, action):
        return self.moves < 3

    def observe(self, out):
        out[0] = self.moves

    def recall(self, observation):
        self.moves = observation[0]


def leaf(rung):
    return 1 + rung / 8


@cache
def exact(rung, depth):
    def after(rung):
        if depth == 1:
            return GAMMA * leaf(rung)
        on = [GAMMA * max(exact(r, depth - 1)) if r < TOP else 0 for r in (rung, rung + 1)]
        return np.dot(WEATHER, (on[0], 2 + on[1], -0.5 * rung))

    return 1 + after(rung + 1), np.mean([0.5 * n + after(rung + n) for n in range(4)])


def searched(env, positions, depth, device, samples=4):
    config = AfterstateConfig(samples=samples, gamma=GAMMA)
    search = Search(env, lambda stored: leaf(stored.float()), config)
    stored = torch.arange(positions, dtype=torch.uint8, device=device)[:, None]
    values = search.action_values(search.recall(stored), depth, width=2)
    search.padded = depth < 4
    assert search.action_values(search.recall(stored), depth, width=2).equal(values)
    return values.cpu().numpy()


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_a_search_weighs_each_deal_with_its_reward_and_its_ending(device, depth):
    wanted = [exact(rung, depth) for rung in range(TOP)]
    np.testing.assert_allclose(searched(Climb(), TOP, depth, device), wanted, rtol=1e-6)


def test_without_a_deal_a_search_goes_through_step(device):
    # Twenty samples meet each kind of weather as often as its chance says.
    values = searched(Undeclared(), TOP, 2, device, samples=20)[:, 0]
    np.testing.assert_allclose(values, [exact(rung, 2)[0] for rung in range(TOP)], rtol=1e-6)


def test_a_deal_that_leaves_no_legal_action_ends_the_game(device):
    np.testing.assert_allclose(searched(Stuck(), 3, 5, device)[:, 0], [2.71, 1.9, 1], rtol=1e-6)


@pytest.mark.parametrize(("env", "max_steps"), [(Climb, 1000), (Undeclared, 1000), (Climb, 2)])
def test_training_finds_the_exact_values(device, env, max_steps, tmp_path):
    limited = tmp_path / "limited.py"
    limited.write_text(
        f"import runpy\nclass Limited(runpy.run_path({__file__!r})[{env.__name__!r}]):\n"
        f"    max_steps = {max_steps}\n"
    )
    settings = {
        "device": device.type,
        "rollout": {"envs": 512, "steps": 8},
        "replay": {"capacity": 16384, "warmup": 0, "ratio": 1},
        "network": {"hidden": [16]},
        "afterstate": {"gamma": GAMMA, "reward_scale": 1, "epsilon": 0.3, "batch_size": 1024},
    }
    settings["afterstate"] |= {"burst": 4, "learning_rate": 0.03, "target_tau": 0.3}
    arguments = {**TINY, **settings, "out": tmp_path / "run"}
    run = raydqn.train(f"{limited}:Limited", algo="afterstate", steps=400_000, **arguments)
    scores = raydqn.load(run.checkpoint("latest")).scores(torch.arange(TOP)[:, None])
    np.testing.assert_allclose(scores, [exact(rung, 60) for rung in range(TOP)], atol=0.1)


class EvenOdds(Climb):
    chance = Searchable.chance


class Unpaid(Climb):
    def deal(self, index):
        return 0.0, self.weather(index)[1]


class Unending(Climb):
    def deal(self, index):
        return self.weather(index)[0], False


class Impossible(Climb):
    def chance(self, index):
        return 0.0


class DrawsFirst(Climb):
    def step(self, action):
        self.random()
        return Climb.step(self, action)


class Optimist(Undeclared):
    def step(self, action):
        self.rung += self.randint(0, 2) if action else 1
        return 1.0, self.rung >= TOP

    def simulate(self, action):
        self.rung += self.randint(0, 3) if action else 1
        return 1.0 + (self.random() < 0.5), self.rung >= TOP


class FairTiles(Game2048):
    def chance(self, index):
        return float(self.board[index // 2] == 0)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (EvenOdds, r"EvenOdds.chance must give the odds .* deal \d came"),
        (FairTiles, "FairTiles.chance must give the odds"),
        (Unpaid, r"at step \d+ of seed \d+, action \d, step pays .* and no deal does"),
        (Unending, "and ends the game, and no deal does"),
        (Impossible, "must be 0 or more, and not all 0"),
        (DrawsFirst, r"must then call self.simulate\(action\) before any other draw"),
        (Optimist, "step's mean reward differs from theirs by -0"),
    ],
)
def test_a_split_that_is_not_step_is_refused(env, message):
    with pytest.raises(RaydqnError, match=message):
        audit_searchable(env())


@pytest.mark.parametrize("env", [Climb, Undeclared, Stuck, Game2048, Drop7])
def test_a_true_split_passes(env):
    assert audit_searchable(env()) == ""
