"""Games with agents in PettingZoo, `check`, `eval` and `watch`."""

import gymnasium
import numpy as np
import pytest
from fleets import Aimers, Leavers, MaskedAimers, Shifts
from helpers import TINY, Chain
from pettingzoo.test import parallel_api_test, parallel_seed_test

import raydqn
from raydqn import RaydqnError, cli
from raydqn.kernels.environment import spaces_of
from raydqn.learner.config import NetworkConfig
from raydqn.tools.check import check


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("env", "options"),
    [(Shifts, {}), (Shifts, {"agents": 1, "compile": False}), (Aimers, {}), (MaskedAimers, {})],
)
def test_pettingzoos_own_tests_pass(env, options):
    parallel_api_test(raydqn.parallel_env(env, **options), num_cycles=20)
    parallel_seed_test(lambda: raydqn.parallel_env(env, **options), num_cycles=20)


def test_agents_leave_one_by_one_and_the_last_is_truncated():
    env = raydqn.parallel_env(Shifts, render_mode="ansi")
    _, infos = env.reset(seed=3)
    assert infos["agent_1"]["action_mask"].tolist() == [1, 0, 1]
    for step in range(5):
        present = [agent for agent in range(3) if step < 2 + 2 * agent]
        seen, rewards, terminated, truncated, infos = env.step(dict.fromkeys(env.agents, 0))
        assert list(seen) == [f"agent_{agent}" for agent in present]
        for agent, name in zip(present, seen, strict=True):
            assert env.observation_space(name).contains(seen[name])
            assert (*seen[name], rewards[name]) == (agent, step + 1, 10 * agent + step + 1)
            assert (terminated[name], truncated[name]) == (step == 1 + 2 * agent, step == 4)
            assert infos[name]["illegal_action"] == ((agent + step) % 3 == 0)
    assert env.agents == [] and "steps: 5" in env.render()


def test_a_policy_takes_the_agents_observations_and_masks_as_they_come():
    env = raydqn.parallel_env(MaskedAimers)
    seen, infos = env.reset(seed=1)
    policy = raydqn.Policy(spaces_of(MaskedAimers()), NetworkConfig(hidden=(4,)))
    masks = [info["action_mask"] for info in infos.values()]
    chosen = policy.act(list(seen.values()), masks)["choices"]
    assert chosen[:, 1].tolist() == [cue.item() for cue in seen.values()]


def test_a_wrong_use_is_named():
    env = raydqn.parallel_env(Leavers)
    env.reset()
    with pytest.raises(RaydqnError, match="agent_1 is still in the game, and has no action"):
        env.step({"agent_0": 0})
    with pytest.raises(RaydqnError, match=r"agent_0's action 2 is not in Discrete\(2\)"):
        env.step(dict.fromkeys(env.agents, 2))
    with pytest.raises(RaydqnError, match="needs an environment with agents = N"):
        raydqn.parallel_env(Chain)
    with pytest.raises(RaydqnError, match=r"Leavers has agents.*raydqn\.parallel_env"):
        raydqn.make(Leavers)
    assert env.action_space("agent_0") == gymnasium.spaces.Discrete(2)


def first_legal(observations, mask):
    return mask.argmax(1)


@pytest.mark.parametrize("player", ["random", first_legal])
def test_a_games_return_is_the_mean_of_its_agents(player):
    result = raydqn.evaluate(player, 8, env=Shifts, warmup=4)
    returns = [1 + 2, 11 + 12 + 13 + 14, 21 + 22 + 23 + 24 + 25]
    assert result["return_mean"] == pytest.approx(np.mean(returns))
    assert result["reward_per_step"] == pytest.approx(25 / 3)
    assert (result["episodes"], result["length_mean"], result["truncated_share"]) == (8, 5, 1)


def test_a_run_resumes_and_its_policy_plays_with_fewer_agents(tmp_path, capsys):
    run = raydqn.train(Shifts, algo="ppo", steps=100, out=tmp_path / "run", **TINY)
    assert raydqn.resume(run.path, steps=100, quiet=True).summary["best"]["return_mean"] == 56
    assert cli.main(["watch", str(run.path), "--options.agents", "2"]) == 0
    last = capsys.readouterr().out.split("\n\n")[-2]
    assert last.startswith("step 4  action - ") and last.endswith("reward 0 14  return 26.5  ended")


class OneView(Chain):
    agents = 2


class OneMask(Leavers):
    def legal(self, action):
        return True


class Named(Leavers):
    agents = ("north", "south")


class TooFew(Leavers):
    def step(self, actions):
        return [1.0, 2.0], False


class Column(Leavers):
    def step(self, actions):
        return np.ones((4, 1)), False


class Swapped(Leavers):
    def step(self, actions):
        return actions == 1, np.ones(4)


class Stuck(Shifts):
    def legal(self, agent, action):
        return (agent, self.steps) != (1, 2)


class Rebinds(Leavers):
    def observe(self, agent, out):
        out = self.offers[agent]  # noqa: F841


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("OneView", r"needs observe\(self, agent, out\)"),
        ("OneMask", r"needs legal\(self, agent, action\)"),
        ("Named", "Named.agents must be their number"),
        ("TooFew", "a reward and an ending for each agent, or one for all"),
        ("Column", "each one number or a flat array of them"),
        ("Swapped", r"must return \(reward, ended\), in that order"),
        (
            "Stuck",
            r"for agent 1, no action is legal.*the actions \[\[\d, \d, \d\], \[\d, \d, \d\]\]",
        ),
        ("Rebinds", "gives the name out to a new array"),
    ],
)
def test_check_names_a_mistake(env, message):
    with pytest.raises(RaydqnError, match=message):
        list(check(f"{__file__}:{env}", {}, 20))


@pytest.mark.parametrize("env", ["Shifts", "MaskedAimers"])
def test_check_passes_a_sound_game(env, monkeypatch):
    monkeypatch.setattr("raydqn.tools.check.compared_elsewhere", lambda *_: np.errstate())
    findings = list(check(f"fleets:{env}", {}, 40))
    assert {level for level, _ in findings} == {"ok"} and "agents" in findings[0][1]
