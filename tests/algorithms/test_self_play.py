"""Records, advantages and learned values of games for two, against known answers."""

import numpy as np
import pytest
import torch
from helpers import TINY
from two_players import LARGEST, MOVERS, Scripted, Stones, move_values

import raydqn
from raydqn import RaydqnError
from raydqn.actors.config import RolloutConfig
from raydqn.actors.rollout import Identity
from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.dqn.rollout import DQNRollout
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.algorithms.ppo.learner import PPO
from raydqn.algorithms.ppo.rollout import PPORollout
from raydqn.envs.plain_batch import PlainBatch
from raydqn.kernels.batch import CompiledBatch
from raydqn.learner.config import NetworkConfig
from raydqn.learner.networks.encoder import Encoder

LANES, STEPS = 4, 16
NETWORK = NetworkConfig(hidden=(8,), precision="float32")


def played(kind, config, batch):
    rollout = kind(batch, RolloutConfig(LANES, STEPS), config, NETWORK, Identity())
    rollout.prepare()
    rollout.collect()
    return rollout


def known_return(row, record, most):
    """The discounted rewards of the one who moved less the other's, and the weight of the rest."""
    start, is_cut = map(int, record["obs"])
    span = min(most, (7 if is_cut else 5) - start, STEPS - row // LANES)
    weights = [0.5**k * (1 if MOVERS[start + k] == MOVERS[start] else -1) for k in range(span + 1)]
    ahead = 0 if start + span == 5 and not is_cut else weights[span]
    return sum(weights[k] * (start + k + 1) for k in range(span)), ahead, (start + span, is_cut)


def values_of(network, observations, device):
    features = Encoder(Scripted.observation)(torch.tensor(np.array(observations, np.float32)))
    return network(features.to(device)).detach().cpu().numpy()


@pytest.mark.parametrize("compiled", [True, False])
def test_n_step_returns_and_priorities_change_sign_with_the_turn(device, compiled):
    batch = CompiledBatch(Scripted(), LANES, device) if compiled else PlainBatch(Scripted(), LANES)
    rollout = played(DQNRollout, DQNConfig(gamma=0.5, n_step=3), batch)
    network = rollout.weights.networks[0]["scores"]
    for row, record in enumerate(rollout.records.numpy()):
        reward, ahead, after = known_return(row, record, 3)
        assert (record["reward"], record["discount"]) == (reward, ahead)
        q, next_q = values_of(network, [record["obs"], after], batch.device)
        target = reward + ahead * np.delete(next_q, after[0] % 3).max()
        assert record["error"] == pytest.approx(abs(q[record["action"]] - target), abs=1e-4)


def test_value_targets_are_the_movers_returns_and_bootstrap_at_time_limits(device):
    config, batch = PPOConfig(gamma=0.5, gae_lambda=1), CompiledBatch(Scripted(), LANES, device)
    records = played(PPORollout, config, batch).records
    learner = PPO(config, NETWORK, batch.spaces, device, (1, STEPS, LANES))
    learner.batch.block.copy_(records.block)
    learner.estimate()
    for row, record in enumerate(records.numpy()):
        reward, ahead, after = known_return(row, record, STEPS)
        value = values_of(learner.weights.networks[0]["value"], [after], device).item()
        assert learner.samples.target[row].item() == pytest.approx(reward + ahead * value, abs=1e-4)


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_self_play_finds_the_perfect_moves(device, algo, tmp_path):
    steps = 150_000 if device.type == "cpu" else 6_000_000
    settings = {**TINY, "device": device.type, "network": {"hidden": [32]}}
    run = raydqn.train(Stones, algo=algo, steps=steps, out=tmp_path / "run", **settings)
    piles = np.arange(1, LARGEST + 1)[:, None]
    values = np.array([move_values(int(left)) for left in piles[:, 0]])
    chosen = raydqn.load(run.path).act(piles, np.isfinite(values))
    np.testing.assert_array_equal(values[np.arange(LARGEST), chosen], values.max(1))
    assert run.summary["best"]["rating"] > 100


def test_an_algorithm_for_one_player_is_refused(tmp_path):
    with pytest.raises(RaydqnError, match="tabular cannot learn a game for two players"):
        raydqn.train(Stones, algo="tabular", steps=100, out=tmp_path / "run", **TINY)
