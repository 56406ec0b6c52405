"""raydqn's environments, as Gymnasium's users meet them."""

import copy
import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import raydqn
from raydqn import Environment, Flags, RaydqnError, set_flag, state
from raydqn.envs.plain_play import advance, look
from raydqn.gym_env import Env
from raydqn.kernels import envs

NAMES = {spec.kwargs["env"]: id for id, spec in gymnasium.registry.items() if "raydqn/" in id}


class Lamps(Environment):
    """Each of 10 lamps can be lit once, for its number. The one that the seed names ends it."""

    observation = Flags(10)
    actions = 10
    max_steps = 6
    lit = state(bool, 10)

    def step(self, action):
        self.lit[action] = True
        return action, action == self.seed % 10

    def legal(self, action):
        return not self.lit[action]

    def observe(self, out):
        for lamp in range(10):
            set_flag(out, lamp, self.lit[lamp])

    def info(self):
        return {"episode": self.seed, "lit": self.lit.astype(np.uint8)}


def test_importing_registers_every_builtin_and_loads_nothing_heavy():
    code = "import raydqn, sys; print({'torch', 'ray', 'llvmlite'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    assert set(NAMES) == set(envs.BUILTIN)


@pytest.mark.parametrize("name", envs.BUILTIN)
def test_builtin_passes_the_checker_and_plays_the_game_of_its_seed(name):
    env = gymnasium.make(f"raydqn:{NAMES[name]}", render_mode="ansi")
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*value is -?infinity")
        check_env(env.unwrapped)
    game = raydqn.play(envs.create(name), 77)
    observation, info = env.reset(seed=77)
    for _ in range(3):
        shown, mask = look(game)
        np.testing.assert_allclose(observation.ravel(), shown, rtol=1e-5, atol=1e-6)
        np.testing.assert_array_equal(info["action_mask"], mask)
        np.testing.assert_equal({key: info[key] for key in game.info()}, game.info())
        assert env.render() == game.render()
        action = int(np.flatnonzero(mask)[-1])
        observation, reward, terminated, _, info = env.step(action)
        assert (reward, terminated) == pytest.approx(advance(game, action))
        if terminated:
            break


def test_a_masked_action_changes_nothing_but_counts_towards_the_limit():
    env = Env(Lamps)
    env.reset(seed=0)
    assert not env.step(9)[4]["illegal_action"]
    for attempt in range(5):
        observation, reward, terminated, truncated, info = env.step(9)
        assert observation.tolist() == [0] * 9 + [1]
        assert (reward, terminated, truncated) == (0, False, attempt == 4)
        assert info["illegal_action"]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(1)


def test_a_copy_plays_on_alone():
    env = gymnasium.make("raydqn/Arcade-v0")
    env.reset(seed=1)
    env.step(0)
    twin = copy.deepcopy(env)
    played = [env.step(0)[0].tolist() for _ in range(3)]
    assert [twin.step(0)[0].tolist() for _ in range(3)] == played


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_vector_env_equals_gymnasiums_own_vector_of_single_ones(mode, device):
    class Consecutive(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.episode = self.episode + 3 if seed is None else seed
            return self.env.reset(seed=self.episode)

    makers = [lambda: Consecutive(Env(Lamps))] * 3
    theirs = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
    ours = raydqn.make(Lamps, 3, 5, device=device.type, arrays="numpy", autoreset_mode=mode)
    assert ours.observation_space == theirs.observation_space
    np.testing.assert_array_equal(ours.reset()[0], theirs.reset(seed=5)[0])
    steps = np.random.default_rng(0).integers(10, size=(40, 3))
    # Compared afterwards, so that whatever a later step overwrites shows.
    for (*got, info), (*wanted, their_info) in [(ours.step(a), theirs.step(a)) for a in steps]:
        np.testing.assert_equal(got, wanted)
        for key in ("action_mask", "episode", "lit", "_lit"):
            assert key in info
            np.testing.assert_array_equal(info[key], their_info[key])
        refused = their_info["illegal_action"] | their_info.get("final_info", {}).get(
            "illegal_action", False
        )
        np.testing.assert_array_equal(info["illegal_action"], refused)
        for lane in np.flatnonzero(their_info.get("_final_obs", [])):
            assert info["_final_obs"][lane]
            np.testing.assert_array_equal(info["final_obs"][lane], their_info["final_obs"][lane])
    assert info["episode"].min() > 20


def test_reset_takes_a_seed_for_each_game_and_a_mask():
    games = raydqn.make(Lamps, 3)
    games.reset(seed=[9, 19, 29])
    games.step([1, 2, 3])
    observations, info = games.reset(seed=100, options={"reset_mask": np.array([0, 1, 0], bool)})
    assert info["episode"].tolist() == [9, 101, 29]
    assert observations.sum(1).tolist() == [1, 0, 1]
    assert "lit" in dict(copy.deepcopy(games.step([4, 4, 4])[4]))


def test_tensors_outlive_the_next_step(device):
    games = raydqn.make(Lamps, 4, 0, device=device.type, arrays="torch")
    first, info = games.reset()
    rewards = games.step(torch.full((4,), 7, device=device))[1]
    games.step(torch.full((4,), 8, device=device))
    assert not first.any() and info["action_mask"].all()
    assert rewards.tolist() == [7] * 4


def test_tensors_are_the_games_own_memory_when_asked(device):
    games = raydqn.make(Lamps, 4, 0, device=device.type, arrays="torch", copy=False)
    first, _ = games.reset()
    second, rewards, *_ = games.step(torch.full((4,), 7, device=device))
    assert (second.device, second.data_ptr()) == (device, first.data_ptr())
    assert rewards.tolist() == [7] * 4
    assert first[:, 7].all()


@pytest.mark.gpu
@pytest.mark.parametrize("copy", [True, False])
def test_cupy_arrays_are_copies_or_the_games_own_memory(copy):
    import cupy

    games = raydqn.make(Lamps, 4, 0, device="cuda", arrays="cupy", copy=copy)
    first, _ = games.reset()
    second, rewards, *_ = games.step(cupy.full(4, 7))
    assert second[:, 7].all() and bool(first.any()) != copy
    assert rewards.tolist() == [7] * 4
    games.step(cupy.full(4, 10))
    torch.cuda.synchronize()
    with pytest.raises(RaydqnError, match="outside the action space"):
        games.step(cupy.full(4, 8))


def test_gymnasiums_vector_wrappers_apply():
    games = gymnasium.make_vec("raydqn:raydqn/CartPole-v0", 8)
    games = gymnasium.wrappers.vector.RecordEpisodeStatistics(games)
    games.reset(seed=0)
    for _ in range(30):
        games.step(np.ones(8, int))
    assert list(games.return_queue) == list(games.length_queue)
    assert 8 <= min(games.return_queue) <= max(games.return_queue) <= 11


def test_a_wrapper_cannot_take_a_scale_for_a_bound():
    env = gymnasium.make("raydqn/CartPole-v0")
    assert not env.observation_space.is_bounded("above")
    with pytest.raises((AssertionError, ValueError)):
        gymnasium.wrappers.RescaleObservation(env, np.float32(-1), np.float32(1))


class LateNews(Lamps):
    def info(self):
        return {"score": self.steps} if self.steps else {}


@pytest.mark.parametrize(
    "read",
    [
        dict,
        lambda info: {**info},
        lambda info: info.copy(),
        lambda info: {} | info,
        lambda info: info | {},
        lambda info: dict(info.items()),
        lambda info: {"score": info.pop("score")},
        lambda info: {"score": info.get("score")},
        lambda info: {"score": info["score"]} if len(info) == 6 else {},
    ],
)
def test_info_is_a_whole_dictionary_however_it_is_read(read):
    games = raydqn.make(LateNews, 2, 0)
    games.reset()
    assert read(games.step([5, 6])[4])["score"].tolist() == [1, 1]


def test_wrappers_that_rebuild_info_keep_its_keys():
    listed = gymnasium.wrappers.vector.DictInfoToList(raydqn.make(Lamps, 2, 7))
    assert [info["episode"] for info in listed.reset()[1]] == [7, 8]
    pytest.importorskip("array_api_compat")
    converted = gymnasium.wrappers.vector.NumpyToTorch(raydqn.make(Lamps, 2, 7))
    converted.reset()
    assert torch.equal(converted.step(torch.tensor([1, 2]))[4]["episode"], torch.tensor([7, 8]))


def test_action_masks_are_there_for_sb3_contrib():
    env, games = gymnasium.Wrapper(Env(Lamps)), raydqn.make(Lamps, 1, 0)
    env.reset(seed=0), games.reset(), env.step(3), games.step([3])
    wanted = np.arange(10) != 3
    np.testing.assert_array_equal(env.get_wrapper_attr("action_masks")(), wanted, strict=True)
    np.testing.assert_array_equal(games.action_masks(), [wanted], strict=True)


def test_bad_input_is_named():
    games, env = raydqn.make(Lamps, 2, 0), Env(Lamps)
    games.reset(), env.reset()
    for mistake, message in [
        (lambda: games.step([0, 10]), "not in Discrete"),
        (lambda: games.step([0.5, 1]), "must be integers"),
        (lambda: games.step([0]), r"shape \(2,\)"),
        (lambda: env.step(-1), "not in Discrete"),
        (lambda: raydqn.make("arcade", 0), "num_envs"),
        (lambda: raydqn.make("arcde"), "did you mean 'arcade'"),
        (lambda: raydqn.make("arcade", arrays="cupy"), "cuda"),
    ]:
        with pytest.raises(RaydqnError, match=message):
            mistake()


def test_stable_baselines3_learns_cartpole():
    sb3 = pytest.importorskip("stable_baselines3")
    env = gymnasium.make("raydqn:raydqn/CartPole-v0")
    model = sb3.PPO("MlpPolicy", env, 3e-3, 256, 256, seed=0, device="cpu").learn(2048)
    assert np.mean([episode["r"] for episode in model.ep_info_buffer][-10:]) > 40  # random: 22
