"""The recurrent learner, against a replay of each game from its first step."""

import numpy as np
import torch
from memory_games import Numbered, algorithm_of, rollouts_of

from raydqn.actors.transport.frames import unpack
from raydqn.learner.networks.encoder import Encoder


def values_from_the_start(network, seed, last_step):
    """`Numbered` shows the same whatever is played."""
    state, values = torch.zeros(1, network.cell.size), []
    for step in range(last_step + 1):
        features = Encoder(Numbered.observation)(torch.tensor([[seed, step, 7.0]]))
        recalled, state = network.cell(network.trunk(features), state)
        values.append(network.tail(recalled)[0, -1].item())
    return values


def test_states_cross_frames_but_not_episodes_and_time_limits_bootstrap(device):
    settings = {"network.memory": True, "network.memory_size": 64, "rollout.steps": 3}
    settings |= {"rollout.segments": False, "ppo.gae_lambda": 0.0, "ppo.minibatches": 2}
    algorithm = algorithm_of(Numbered, device, algo="ppo", actors=2, **settings)
    learner, replay = algorithm.learner(), algorithm.replay(0)
    rollouts = rollouts_of(algorithm, 2)
    learner.weights.values.add_(0.3 * torch.randn_like(learner.weights.values))
    learner.weights.changed()
    network, cuts = algorithm.policy().network, 0
    network.load_state_dict(learner.weights.networks[0]["scores"].state_dict())
    for _ in range(4):
        for rollout in rollouts:
            rollout.receive(learner.acting_values(), 0, 0.0)
            replay.insert(rollout.collect())
        _, batch = unpack(replay.sample(), learner.batch.dtype, len(learner.batch))
        learner.batch.block.copy_(batch.block)
        learner.estimate()
        played, samples = learner.batch.numpy(), learner.samples.numpy()
        np.testing.assert_allclose(samples["log_prob"], played["log_prob"], atol=1e-4)
        for record, sample in zip(played, samples, strict=True):
            seed, step = record["obs"][:2].astype(int)
            ahead = values_from_the_start(network, seed, step + 1)[-1]
            assert abs(record["reward"] + record["discount"] * ahead - sample["target"]) < 1e-3
            cuts += record["last"] and record["discount"] > 0

        # With the weights that acted, every sequence of a minibatch must give its own ratios of 1.
        learner._differentiate(0, 1)
        minibatch = learner.minibatch.numpy()
        assert len(np.unique(minibatch["obs"], axis=0)) == 9
        assert learner.metrics()["kl"] < 1e-6
    assert cuts
