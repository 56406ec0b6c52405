"""Importance weights over several replay shards, against known answers."""

import numpy as np
import torch

from raydqn import Values
from raydqn.actors.config import ReplayConfig
from raydqn.actors.records import FEEDBACK, n_step_insertion, n_step_sample, n_step_transition
from raydqn.actors.replay.prioritized import PrioritizedReplay
from raydqn.actors.replay.shards import Merger
from raydqn.actors.transport.frames import Header, pack, unpack
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces

SPACES = Spaces(Values(4), 2)
BURST, BATCH = 64, 128
# Shards of unequal size and weight. A transition's reward is its number over all shards.
PRIORITIES = [np.array([1.0, 3.0]), np.array([10.0, 10.0, 20.0, 40.0, 60.0, 60.0])]


def filled(device):
    shards, first = [], 0
    for key, priorities in enumerate(PRIORITIES):
        config, count = ReplayConfig(capacity=20, warmup=0, alpha=1.0), len(priorities)
        shards.append(
            PrioritizedReplay(
                config, SPACES, device, count, BATCH // 2, BURST, key, n_step_transition(SPACES)
            )
        )
        records = Records.zeros(n_step_insertion(SPACES), count, "cpu")
        records.reward.copy_(first + torch.arange(count))
        records.error.copy_(torch.as_tensor(priorities))
        shards[-1].insert(pack(Header("test", 0), records))
        first += count
    return shards, Merger(Records.zeros(n_step_sample(SPACES), BURST * BATCH, device), 2, BURST)


def merged(shards, merger):
    frame = merger.merge([shard.sample() for shard in shards], [len(shard) for shard in shards])
    header, records = unpack(frame, n_step_sample(SPACES), BURST * BATCH)
    return header, records.numpy().copy()


def test_importance_weights_make_every_transition_of_every_shard_count_alike(device):
    header, drawn = merged(*filled(device))
    names = drawn["reward"].astype(int)
    chances = np.concatenate([priorities / priorities.sum() / 2 for priorities in PRIORITIES])
    np.testing.assert_allclose(np.bincount(names) / len(names), chances, atol=0.002)
    np.testing.assert_allclose(drawn["relative_probability"], 8 * chances[names], rtol=1e-4)

    relative_probability = drawn["relative_probability"].reshape(BURST, BATCH)
    weights = (
        relative_probability.min(1, keepdims=True) / relative_probability
    ).ravel()  # as the learner has them, at beta 1
    np.testing.assert_allclose(np.bincount(names, weights) / weights.sum(), 1 / 8, atol=0.005)
    assert (names.reshape(BURST, BATCH) < 2).sum(1).tolist() == [BATCH // 2] * BURST
    assert header.totals["env_steps"] == 8


def test_each_priority_goes_back_to_the_shard_that_holds_its_transition(device):
    shards, merger = filled(device)
    drawn = merged(shards, merger)[1]
    feedback = Records.zeros(FEEDBACK, len(drawn), device)
    feedback.ticket.copy_(torch.as_tensor(drawn["ticket"].copy()))
    feedback.error.copy_(torch.as_tensor(100 + drawn["reward"]))
    for shard, part in zip(shards, merger.split(pack(Header("learner", 0), feedback)), strict=True):
        shard.update(part)
    leaves = torch.cat([shard.tree.leaves[: len(shard)] for shard in shards])
    assert (leaves / 2**16).round().tolist() == list(range(100, 108))
