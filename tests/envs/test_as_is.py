"""Gymnasium environments, compiled as they are."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import raydqn
from raydqn import RaydqnError
from raydqn.base.errors import KernelFault
from raydqn.envs.as_is.compiled import settled_options
from raydqn.envs.as_is.vector import CompiledVectorEnv
from raydqn.envs.lookup import make_batch
from raydqn.envs.random_play import random_actions
from raydqn.kernels.episodes import Seeds

pytest.importorskip("pandas")
CLASSIC = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]
TOY_TEXT = ["FrozenLake-v1", "CliffWalking-v1", "Blackjack-v1"]
USERS = "GridWorld Maze Snake Inventory Trading Shop TicTacToe Collector Portfolio shaped_car"
USERS += " Market Dungeon Plant Indicators Depot"


@pytest.mark.parametrize("name", CLASSIC + TOY_TEXT)
def test_gymnasiums_own_compile_and_keep_their_spaces(name, device):
    """`compile=True` is an error unless the replay agrees."""
    envs = raydqn.make(name, 4, 0, compile=True, device=device.type, arrays="numpy")
    original = gymnasium.make(name)
    assert isinstance(envs, CompiledVectorEnv)
    assert envs.single_observation_space == original.observation_space
    assert envs.single_action_space == original.action_space
    assert envs.reset()[0] in envs.observation_space
    assert envs.step(envs.action_space.sample())[0] in envs.observation_space


def test_a_game_without_chance_is_the_very_same_as_gymnasiums(device):
    options = {"is_slippery": False, "max_episode_steps": 7, "autoreset_mode": "SameStep"}
    ours = raydqn.make("gym:FrozenLake-v1", 16, device=device.type, arrays="numpy", **options)
    theirs = raydqn.make("gym:FrozenLake-v1", 16, compile=False, **options)
    assert isinstance(ours, CompiledVectorEnv) and isinstance(
        theirs, gymnasium.vector.SyncVectorEnv
    )
    np.testing.assert_array_equal(ours.reset()[0], theirs.reset()[0], strict=True)
    for actions in np.random.default_rng(0).integers(4, size=(40, 16)):
        (*got, info), (*wanted, their_info) = ours.step(actions), theirs.step(actions)
        wanted[3] &= ~wanted[2]  # an ending at the time limit counts only as an ending
        np.testing.assert_equal(got, wanted)
        for lane in np.flatnonzero(info["_final_obs"]):
            assert info["final_obs"][lane] == their_info["final_obs"][lane]


def test_chance_has_the_odds_of_the_original(device):
    """With Gymnasium's own generator, a player who always sticks wins 38.7% and loses 56.5%."""
    envs = raydqn.make("Blackjack-v1", 2**16, 0, device=device.type, arrays="numpy")
    envs.reset()
    rewards = envs.step(np.zeros(2**16, int))[1]
    assert [(rewards > 0).mean(), (rewards < 0).mean()] == pytest.approx([0.387, 0.565], abs=0.01)


@pytest.mark.parametrize("name", ["Taxi-v4", *(f"gym_users:{name}" for name in USERS.split())])
def test_usual_environments_compile_and_play_alike_on_either_device(name, device):
    if ":" not in name and name not in gymnasium.registry:
        name = "Taxi-v3"
    options = settled_options(name, {"compile": True})
    first = make_batch(name, options, 8, "cpu")
    assert first.spaces == make_batch(name, {}, 1, "cpu").spaces
    if device.type == "cpu":
        return  # settling the options has compared it with the original
    second = make_batch(name, options, 8, device)
    first.reset(Seeds()), second.reset(Seeds())
    generator = np.random.default_rng(0)
    for _ in range(30):
        actions = random_actions(first, generator)
        first.step(actions), second.step(actions.to(device))
        torch.testing.assert_close(second.obs.cpu(), first.obs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("Aliased", r"gym_users.py:\d+: (same|place) holds something that is also kept"),
        ("OwnTable", "gives another reward at step 1"),
        ("FixedSeed", r"gym_users.py:\d+: only the episode's own seed .*default_rng\(7\)"),
        ("SharedCount", "steps_of_all belongs to no one game"),
        ("ReadsInOrder", r"gym_users.py:\d+: the order of a set"),
        ("Hoarding", "ends grows from one episode to the next"),
        ("ReadsText", "can be kept, but not compared"),
    ],
)
def test_what_would_be_wrong_stays_in_python_and_says_why(name, reason, caplog):
    assert settled_options(f"gym_users:{name}", {}) == {"compile": False}
    [line] = caplog.messages
    assert "runs in Python" in line and "\n" not in line
    with pytest.raises(RaydqnError, match=reason):
        settled_options(f"gym_users:{name}", {"compile": True})


class Gears(gymnasium.Env):
    """A gear indexes a list, which no float can."""

    observation_space = Box(0, 1)

    def __init__(self, keyed=True):
        parts = {"gear": Discrete(3), "lever": Box(1, 2, ())}
        self.action_space = Dict(parts) if keyed else Tuple(parts.values())
        self.keys = ("gear", "lever") if keyed else (0, 1)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        gear, lever = action[self.keys[0]], action[self.keys[1]]
        assert isinstance(gear, int | np.integer)
        return np.zeros(1, np.float32), float([1, 2, 4][gear] * lever), False, False, {}


@pytest.mark.parametrize("keyed", [True, False])
def test_a_choice_beside_a_single_value_stays_an_integer(keyed):
    name = f"{__file__}:Gears"
    batch = make_batch(name, settled_options(name, {"compile": True, "keyed": keyed}), 1, "cpu")
    batch.reset(Seeds())
    batch.step(torch.tensor([[2, 1.5]], dtype=torch.float64))
    assert batch.reward.item() == 6


def test_a_second_name_that_no_later_step_reads_is_harmless():
    assert settled_options("gym_users:Renamed", {})["compile"]


def test_a_list_that_outgrows_its_room_is_a_fault_that_names_the_way_out():
    envs = make_batch("gym_users:Averaging", {"compile": True, "longest_list": 5}, 1, "cpu")
    envs.reset(Seeds())
    with pytest.raises(KernelFault, match=r"--options\.longest-list.*--options\.compile false"):
        for _ in range(6):
            envs.step(torch.zeros(1, dtype=torch.int64))
    assert settled_options("gym_users:Averaging", {"longest_list": 5})["longest_list"] == 301


def test_make_falls_back_to_gymnasiums_own_vector(caplog):
    import gym_users

    envs = raydqn.make(gym_users.FixedSeed, 2, 0)
    envs.reset()
    assert envs.step([0, 1])[1].tolist() == [np.random.default_rng(7).random()] * 2
    assert "FixedSeed runs in Python" in caplog.text
