"""The batch's contract, and arcade and cartpole against known answers."""

import gymnasium
import numpy as np
import pytest
import torch
from arcade_solution import optimal_policy
from helpers import Counter, play_episodes, random_actions

import raydqn
from raydqn.base.errors import KernelFault
from raydqn.kernels import envs
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.episodes import Seeds

GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("choose", "exact", "episodes"),
    [
        (lambda batch: GENERATOR.integers(3, size=batch.lanes), 0.006733, 2_000_000),
        (lambda batch: np.zeros(batch.lanes), 0.015264, 2_000_000),
        (lambda batch: optimal_policy(batch.obs.cpu()), 0.99999935, 100_000),
    ],
    ids=["random", "attack", "optimal"],
)
def test_arcade_win_rates(device, choose, exact, episodes):
    rate = play_episodes(envs.create("arcade"), choose, episodes, device, 2**14)["win_rate"]
    assert abs(rate - exact) < 4 * (exact * (1 - exact) / episodes) ** 0.5 + 2 / episodes


def test_cartpole_follows_gymnasium_step_by_step(device):
    batch = CompiledBatch(envs.create("cartpole"), 1, device)
    batch.reset(Seeds())
    reference, endings = gymnasium.make("CartPole-v1"), set()
    for episode in range(6):
        reference.reset()
        columns = (batch.games.position, batch.games.velocity, batch.games.angle, batch.games.spin)
        reference.unwrapped.state = torch.cat(columns).cpu().numpy()
        terminated = truncated = False
        while not (terminated or truncated):
            balancing = int(batch.obs[0].cpu() @ torch.tensor([0.1, 0.3, 3.0, 1.0]) > 0)
            action = balancing if episode == 0 else int(GENERATOR.integers(2))
            batch.step(torch.tensor([action], device=device))
            observation, reward, terminated, truncated, _ = reference.step(action)
            np.testing.assert_allclose(batch.next_obs[0].cpu(), observation, atol=1e-6)
            assert (batch.reward, batch.terminated, batch.truncated) == (
                reward,
                terminated,
                truncated,
            )
            if not (terminated or truncated):  # rounding would grow, as the pole is unstable
                reference.unwrapped.state = torch.cat(columns).cpu().numpy()
        endings.add((terminated, truncated))
    assert endings == {(True, False), (False, True)}


def test_auto_reset_keeps_the_last_observation_and_tells_the_endings_apart(device):
    batch = CompiledBatch(Counter(), 2, device)
    batch.reset(Seeds())
    for step in range(1, 8):
        batch.step(random_actions(batch, GENERATOR))
        assert batch.terminated.tolist() == [step == 5, False]
        assert batch.truncated.tolist() == [False, step == 7]
    assert batch.next_obs[1].tolist() == [7, 1] and batch.obs[1].tolist() == [0, 1]
    assert batch.next_mask[1].item() == 0b101 and batch.mask[1].item() == 0b110
    totals = {"episodes": 2, "return": 15 + 28, "return_squared": 15**2 + 28**2, "length": 12}
    assert batch.take_totals() == totals


def test_an_illegal_action_is_a_fault():
    batch = CompiledBatch(Counter(), 1, "cpu")
    batch.reset(Seeds())
    with pytest.raises(KernelFault, match="illegal action"):
        batch.step(torch.tensor([0]))


def test_any_split_of_the_episodes_plays_the_same_games():
    def attack(batch):
        return np.zeros(batch.lanes)

    results = [play_episodes(envs.create("arcade"), attack, 1000, lanes=n) for n in (7, 1000, 1500)]
    assert results[0] == results[1] == results[2]
    assert results[0]["episodes"] == 1000


@pytest.mark.parametrize("name", ["arcade", "cartpole"])
def test_plain_python_plays_the_compiled_game(name):
    env = envs.create(name)
    batch, game = CompiledBatch(env, 1, "cpu"), raydqn.play(env, seed=41)
    batch.reset(Seeds(start=41))
    seen, ended = np.zeros(env.observation.size), False
    while not ended:
        actions = random_actions(batch, GENERATOR)
        batch.step(actions)
        reward, ended = game.step(int(actions))
        game.steps += 1
        game.observe(seen)
        np.testing.assert_allclose(batch.next_obs[0], seen, rtol=1e-6)
        assert (batch.reward, batch.terminated) == (reward, ended)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["arcade", "cartpole"])
def test_cpu_and_gpu_play_the_same_games(name):
    cpu, gpu = (CompiledBatch(envs.create(name), 1001, device) for device in ("cpu", "cuda"))
    cpu.reset(Seeds(2**31, 2**31, 12345))
    gpu.reset(Seeds(2**31, 2**31, 12345))
    for _ in range(300):
        actions = random_actions(cpu, GENERATOR)
        cpu.step(actions)
        gpu.step(actions.cuda())
        torch.testing.assert_close(gpu.next_obs.cpu(), cpu.next_obs, rtol=0, atol=1e-6)
    assert gpu.take_totals() == cpu.take_totals()
