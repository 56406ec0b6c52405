"""Time limits that a policy can see, and discounts that would change the best policy."""

import math

import numpy as np
import pytest
import torch
from helpers import CHECKOUT, TINY, Chain

import raydqn
from raydqn import Categories, Environment, Searchable, Values, state
from raydqn.actors.rollout import Identity, risen
from raydqn.envs.clock import ClockFinder
from raydqn.runs.training import checked_algorithm, resolve

HORIZONS = f"{CHECKOUT}/benchmarks/horizons.py"
INLINE = {"layout": "inline", "device": "cpu", "threads": 1, "quiet": True}


def settings_for(env, **given):
    name = env if ":" in env else f"{__file__}:{env}"
    return resolve({"env": name, "device": "cpu", "algo": "ppo", **given})


def rollout_of(env, **given):
    rollout = checked_algorithm(settings_for(env, **given)).rollout(Identity())
    rollout.prepare()
    return rollout


class Ticket(Environment):
    """One ticket sells for 20 and the number of its step. A new game starts after eight steps."""

    observation, actions, max_steps = Categories([2, 9]), 2, 8
    sold = state(bool)

    def step(self, action):
        earned = 20 + self.steps if action == 1 and not self.sold else 0
        self.sold = self.sold or action == 1
        return float(earned), False

    def observe(self, out):
        out[:] = self.sold, self.steps


class Pair(Environment):
    agents, observation, actions, max_steps = 2, Values(1, 0, 8), 2, 8

    def __init__(self, shared=True, leaving=0.0):
        self.shared, self.leaving = shared, leaving

    def step(self, actions):
        rewards = [actions[0] + 1.0, actions[0 if self.shared else 1] + 1.0]
        return rewards, [False, self.random() < self.leaving]

    def observe(self, agent, out):
        out[0] = self.steps


class Door(Environment):
    """Action 1 leaves the room for a reward, which is always the same."""

    observation, actions = Values(1), 2

    def step(self, action):
        return float(action), action == 1

    def observe(self, out):
        out[0] = self.random()


class Dig(Environment):
    """Walk to the treasure, which is free, and dig. Digging elsewhere loses."""

    observation, actions = Values(1), 3
    place = state(int)

    def step(self, action):
        if action == 2:
            return (1.0 if self.place == 2 else -1.0), True
        self.place += 2 * action - 1
        return 0.0, False

    def observe(self, out):
        out[0] = self.place


class Tank(Environment):
    """Random play spills it within a day, so the hour looks like a clock. Good play lasts long."""

    observation, actions, max_steps = Values(2), 3, 5000
    level = state(float)

    def step(self, action):
        self.level += action - 1 + self.normal(0, 1)
        return 2 - abs(self.level), abs(self.level) > 1

    def observe(self, out):
        out[:] = self.level, self.steps % 24


class Shop(Searchable):
    observation, actions, max_steps = Values(1), 3, 30

    def simulate(self, action):
        return float(action), False

    step = simulate

    def observe(self, out):
        out[0] = self.steps

    def recall(self, observation):
        self.steps = int(observation[0])


@pytest.mark.parametrize(
    ("reading", "is_clock"),
    [
        (lambda age, _: 30 - age, True),
        (lambda age, _: age // 7, True),
        (lambda age, _: min(30 - age, 5), True),
        (lambda age, _: age % 24, False),
        (lambda age, _: math.sin(age * math.tau / 30), False),
        (lambda age, _: age > 0, False),
        (lambda age, _: 0.5**age, False),
        (lambda age, lane: age + lane, False),
        (lambda *_: 3, False),
    ],
)
def test_a_clock_shows_the_age_alone_and_runs_to_the_end(reading, is_clock):
    def seen(age):
        return np.array([[lane * age, reading(age, lane)] for lane in range(3)], float)

    finder = ClockFinder(seen(0), 64)
    for age in range(1, 31):
        finder.see(np.full(3, age), seen(age))
    assert finder.has_found() == is_clock


@pytest.mark.parametrize(
    ("env", "finite", "first_gamma", "gamma", "gae_lambda"),
    [
        (f"{HORIZONS}:Seats", True, 0.997, 0.9999, 0.95),
        (f"{HORIZONS}:Offers", False, 0.997, 0.9999, 0.85),
        (f"{HORIZONS}:Battery", False, 0.997, 0.999, 0.95),
        ("Tank", True, 0.997, 0.999, 0.95),
        ("Door", False, None, 0.997, 0.85),  # without a discount, it would have no reason to leave
        ("Dig", False, None, 0.997, 0.85),  # nor to dig
        ("Chain", False, None, 0.997, 0.85),  # its limit is hidden, and going on pays
    ],
)
def test_what_each_kind_of_problem_gets(env, finite, first_gamma, gamma, gae_lambda):
    config = settings_for(f"helpers:{Chain.__name__}" if env == "Chain" else env)
    assert (config.rollout.finite_horizon, config.ppo.gae_lambda) == (finite, gae_lambda)
    assert (config.rollout.first_gamma, config.ppo.gamma) == (first_gamma, gamma)


class Bill(Environment):
    """Each step may add to a bill, which comes after 300 of them."""

    observation, actions = Values(1), 2
    owed = state(int)

    def step(self, action):
        self.owed += action
        is_due = self.steps == 299
        return -float(self.owed * is_due), is_due

    def observe(self, out):
        out[0] = self.random()


@pytest.mark.parametrize(
    ("env", "given", "frame", "gae_lambda"),
    [
        (f"{HORIZONS}:Crop", {}, (32, 256), 0.9933),
        (f"{HORIZONS}:Crop", {"rollout.envs": 100}, (100, 32), 0.9933),
        ("Bill", {}, (16, 512), 0.9967),  # and it is not taken for a queue that builds up
        (f"{HORIZONS}:Deadline", {}, (256, 32), 0.95),  # where the last action alone earns
    ],
)
def test_a_payoff_at_the_end_gets_rollouts_of_whole_games(env, given, frame, gae_lambda):
    config = settings_for(env, **given)
    assert (config.rollout.envs, config.rollout.steps) == frame
    assert config.ppo.gae_lambda == gae_lambda


def test_a_hidden_tally_is_learned_by_ppo_and_dqn_points_to_it(tmp_path, caplog):
    settings_for(f"{HORIZONS}:Exam", algo="dqn")
    assert "use --algo ppo" in caplog.text
    run = raydqn.train(f"{HORIZONS}:Exam", algo="ppo", steps=5e5, out=tmp_path, **INLINE)
    assert raydqn.evaluate(run.path, 256)["return_mean"] > 40  # random answers get 15


def test_a_run_that_is_given_its_sizes_and_scales_still_looks_for_a_clock():
    given = {"rollout.envs": 64, "ppo.reward_scale": 0.1}
    assert settings_for("Ticket", **given).rollout.finite_horizon


def test_afterstates_keep_their_own_discount():
    config = settings_for("Shop", algo="afterstate")
    assert not config.rollout.finite_horizon and config.afterstate.gamma < 0.99


def test_what_a_user_gives_holds_from_the_start():
    config = settings_for("Ticket", **{"ppo.gamma": 0.9})
    assert (config.ppo.gamma, config.rollout.first_gamma) == (0.9, None)
    for no in (False, "false"):  # the latter as a command line gives it
        rollout = settings_for("Ticket", **{"rollout.finite_horizon": no}).rollout
        assert (rollout.finite_horizon, rollout.stagger, rollout.first_gamma) == (False, 0, None)


def test_the_horizon_grows_geometrically_to_the_run_s_own():
    assert [risen(0.9, 0.999, p) for p in (0, 0.3, 0.6, 1)] == pytest.approx(
        [0.9, 0.99, 0.999, 0.999]
    )
    assert (risen(0.99, 1, 0.3), risen(0.99, 1, 0.6)) == (pytest.approx(0.999), 1)
    assert risen(0.997, 0.9, 0) == pytest.approx(0.9)  # as when a resume gives a lower one


@pytest.mark.parametrize("one_launch", [False, True])
def test_records_end_at_the_limit_and_carry_the_present_discount(device, one_launch):
    sizes = {"rollout.envs": 16, "rollout.steps": 8, "device": device.type}
    rollout = rollout_of("Ticket", **sizes, **{"rollout.first_gamma": 0.9, "ppo.gamma": 0.999})
    rollout.one_launch = one_launch
    for progress, gamma in ((0.0, 0.9), (0.3, 0.99), (1.0, 0.999)):
        rollout.receive(torch.zeros_like(rollout.weights.values), 0, progress)
        rollout.collect()
        discounts = rollout.records.discount.view(8, 16).cpu().numpy()
        np.testing.assert_allclose(discounts.T, [[gamma] * 7 + [0]] * 16, rtol=1e-6)


@pytest.mark.parametrize(
    ("env", "given"),
    [
        ("Ticket", {}),
        ("Ticket", {"options.compile": False}),
        ("Ticket", {"network.history": 2}),
        ("Ticket", {"network.memory": True, "network.memory_size": 64}),
        ("Pair", {}),
    ],
)
def test_games_spread_out_over_their_length(env, given, device):
    sizes = {"rollout.envs": 16, "rollout.steps": 2, "device": device.type}
    rollout, lengths = rollout_of(env, **sizes, **given), {}
    for _ in range(4):
        rollout.collect()
    for step in range(8):  # every game ends once in these steps
        rollout.envs.step(rollout.envs.new_actions())
        lengths[step] = int(rollout.envs.truncated.sum())
    assert lengths == {0: 0, 1: 4, 2: 0, 3: 4, 4: 0, 5: 4, 6: 0, 7: 4}


def test_a_game_that_starts_again_forgets_its_past():
    given = {"network.memory": True, "network.memory_size": 64, "network.history": 2}
    rollout = rollout_of("Ticket", **{"rollout.envs": 16, "rollout.steps": 2}, **given)
    first = rollout.envs.obs.clone()
    rollout.collect()
    later = rollout.envs.obs.clone()
    rollout.restart_games(12)
    assert rollout.envs.obs.equal(torch.cat((first[:12], later[12:])))
    assert rollout._starts.tolist() == [True] * 12 + [False] * 4


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_the_defaults_wait_for_the_last_step(algo, tmp_path):
    """With a discount of 0.95, it would be best to sell at once."""
    run = raydqn.train(Ticket, algo=algo, steps=400_000, out=tmp_path, **TINY)
    assert run.metrics[-1]["eval_return_mean"] == 27


def test_agents_with_rewards_of_their_own_keep_their_latest_weights():
    assert settings_for("Pair", **{"options.leaving": 0.2}).eval.best == "near"
    assert settings_for("Pair", **{"options.shared": False}).eval.best == "latest"
    assert resolve({"env": "mastermind", "device": "cpu"}).eval.best == "highest"
