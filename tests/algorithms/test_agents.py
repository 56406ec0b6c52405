"""What agents put into frames, and what is learned from them, against known answers."""

import numpy as np
import pytest
import torch
from fleets import Aimers, Errands, Leavers, Ring, Shifts
from helpers import TINY

import raydqn
from raydqn import RaydqnError
from raydqn.actors.config import RolloutConfig
from raydqn.actors.rollout import Identity
from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.dqn.rollout import DQNRollout
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.algorithms.ppo.learner import PPO
from raydqn.algorithms.ppo.rollout import PPORollout
from raydqn.envs.plain_batch import PlainAgentBatch
from raydqn.kernels.agents import AgentBatch
from raydqn.kernels.records import Records
from raydqn.learner.config import NetworkConfig

GAMES, LANES, STEPS = 2, 6, 10
NETWORK = NetworkConfig(hidden=(8,), precision="float32")


def played(kind, config, batch):
    rollout = kind(batch, RolloutConfig(LANES, STEPS), config, NETWORK, Identity())
    rollout.prepare()
    rollout.collect()
    return rollout.records


@pytest.mark.parametrize("compiled", [True, False])
def test_each_agent_has_its_own_returns_mask_and_ending(device, compiled):
    batch = AgentBatch(Shifts(), GAMES, device) if compiled else PlainAgentBatch(Shifts(), GAMES)
    records = played(DQNRollout, DQNConfig(gamma=0.5, n_step=3), batch).numpy()
    for row, record in enumerate(records):
        agent, step = row % 3, row // LANES % 5
        span = min(3, min(2 + 2 * agent, 5) - step)
        assert record["absent"] == (span <= 0)
        if span > 0:
            assert record["obs"].tolist() == [agent, step]
            assert record["action"] != (agent + step) % 3
            assert record["reward"] == sum(
                0.5**k * (10 * agent + step + k + 1) for k in range(span)
            )
            assert record["discount"] == (0 if step + span == 2 + 2 * agent else 0.5**span)
            assert record["next_obs"].tolist() == [agent, step + span]


def test_ppo_learns_the_same_whatever_the_absent_hold(device):
    batch = AgentBatch(Shifts(), GAMES, device)
    records = played(PPORollout, PPOConfig(), batch)
    spoilt = Records(records.dtype, records.block.clone())
    spoilt.obs[spoilt.absent], spoilt.reward[spoilt.absent] = 7.0, 100.0
    weights = []
    for given in (records, spoilt):
        torch.manual_seed(0)
        learner = PPO(PPOConfig(minibatches=2), NETWORK, batch.spaces, device, (1, STEPS, LANES))
        learner.prepare()
        learner.learn(given, 0)
        weights.append(learner.weights.values)
    torch.testing.assert_close(*weights)
    wanted = torch.std_mean(learner._advantages[~records.absent], correction=0)
    torch.testing.assert_close(learner._moments, torch.stack(wanted), rtol=1e-4, atol=0)


def test_q_values_are_those_of_the_agents_that_are_present(device, tmp_path):
    steps = 60_000 if device.type == "cpu" else 6_000_000
    dqn = {"gamma": 0.5, "reward_scale": 1, "greedy_returns": True, "ladder_alpha": 0}
    network = {"follow_rewards": False}
    settings = {**TINY, "device": device.type, "dqn": dqn, "network": network}
    run = raydqn.train(Leavers, algo="dqn", steps=steps, out=tmp_path / "run", **settings)
    values = raydqn.load(run.checkpoint("latest")).scores(np.array([[0], [1]]))
    np.testing.assert_allclose(values, [[2, 0], [3, 4]], atol=0.1)


@pytest.mark.parametrize(("algo", "kind"), [("ppo", "both"), ("sac", "values")])
def test_agents_learn_compound_actions(algo, kind, tmp_path):
    settings = {**TINY, "options": {"kind": kind}, "rollout": {"envs": 65, "steps": 8}}
    run = raydqn.train(Aimers, algo=algo, steps=20_000, out=tmp_path / "run", **settings)
    assert run.config.rollout.envs == 64
    assert raydqn.evaluate(run.path, 64, device="cpu")["return_mean"] > -0.25  # blind: -0.5


@pytest.mark.parametrize(("algo", "network"), [("ppo", {"memory": True}), ("dqn", {"history": 4})])
def test_each_agent_remembers_for_itself(algo, network, tmp_path):
    settings = {**TINY, "network": network, "rollout": {"envs": 96, "steps": 16}}
    run = raydqn.train(Errands, algo=algo, steps=30_000, out=tmp_path / "run", **settings)
    assert raydqn.evaluate(run.path, 64, device="cpu")["return_mean"] == pytest.approx(1)


def test_an_algorithm_for_one_agent_is_refused(tmp_path):
    with pytest.raises(RaydqnError, match="tabular cannot learn with several agents"):
        raydqn.train(Leavers, algo="tabular", steps=100, out=tmp_path / "run", **TINY)


def test_one_launch_for_each_step_makes_the_same_frame_as_three(device):
    frames = []
    for one_launch in (True, False):
        torch.manual_seed(0)
        batch, config = AgentBatch(Ring(37), 9, device), RolloutConfig(37 * 9, STEPS)
        rollout = PPORollout(batch, config, PPOConfig(), NETWORK, Identity())
        rollout.one_launch = one_launch
        rollout.prepare()
        rollout.collect()
        frames.append(rollout.records.numpy())
    assert frames[0].tobytes() == frames[1].tobytes()
    assert 0 < frames[0]["absent"].mean() < 0.5
