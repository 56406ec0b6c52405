"""The prioritized replay against known answers. A transition's reward is its name."""

import numpy as np
import pytest
import torch

from raydqn import RaydqnError, Values
from raydqn.actors.config import ReplayConfig
from raydqn.actors.records import FEEDBACK, n_step_insertion, n_step_sample, n_step_transition
from raydqn.actors.replay.prioritized import PrioritizedReplay
from raydqn.actors.transport.frames import Header, pack, unpack
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces

SPACES = Spaces(Values(4), 2)
BATCH = 4096


def replay_of(device, frame_count=8, **settings):
    config = ReplayConfig(**{"capacity": 20, "warmup": 0, **settings})
    return PrioritizedReplay(
        config, SPACES, device, frame_count, 64, BATCH // 64, 0, n_step_transition(SPACES)
    )


def insert(replay, errors):
    records = Records.zeros(n_step_insertion(SPACES), len(errors), "cpu")
    records.reward.copy_(replay.inserted + torch.arange(len(errors)))
    records.error.copy_(torch.as_tensor(errors))
    replay.insert(pack(Header("test", replay.inserted), records))


def sample(replay):
    header, records = unpack(replay.sample(), n_step_sample(SPACES), BATCH)
    return header, records.numpy().copy()


def update(replay, tickets, errors):
    feedback = Records.zeros(FEEDBACK, BATCH, "cpu")
    feedback.ticket.copy_(torch.as_tensor(np.resize(tickets, BATCH)))
    feedback.error.copy_(torch.as_tensor(np.resize(errors, BATCH)))
    replay.update(pack(Header("learner", 0), feedback))


@pytest.mark.parametrize("alpha", [0.0, 0.6, 1.0])
def test_samples_come_in_proportion_to_priority(device, alpha):
    replay, errors = replay_of(device, alpha=alpha), np.array([1, 2, 3, 4, 5, 6, 0.5, 20])
    insert(replay, errors)
    drawn = np.concatenate([sample(replay)[1] for _ in range(25)])
    wanted = errors**alpha / (errors**alpha).sum()
    np.testing.assert_allclose(np.bincount(drawn["ticket"]) / len(drawn), wanted, atol=0.002)
    np.testing.assert_allclose(
        drawn["relative_probability"], 8 * wanted[drawn["ticket"]], rtol=1e-4
    )


def test_a_late_priority_for_an_overwritten_slot_is_dropped_and_counted(device):
    replay = replay_of(device, alpha=1.0)
    for _ in range(3):  # tickets 20 to 23 take the slots of 0 to 3
        insert(replay, np.ones(8))
    update(replay, [1, 10], [1000.0, 3.0])
    header, drawn = sample(replay)
    later = sample(replay)[0]  # a GPU's count arrives one batch late
    assert header.totals["stale_priorities"] + later.totals["stale_priorities"] == BATCH // 2
    np.testing.assert_array_equal(drawn["ticket"], drawn["reward"])
    assert set(drawn["ticket"]) == set(range(4, 24))
    wanted = np.where(drawn["ticket"] == 10, 3, 1) * 20 / 22
    np.testing.assert_allclose(drawn["relative_probability"], wanted, rtol=1e-4)


def test_new_entries_can_take_the_top_priority_and_a_nan_changes_nothing(device):
    replay = replay_of(device, alpha=1.0)
    insert(replay, np.ones(8))
    update(replay, [0, 1], [5.0, np.nan])
    insert(replay, -np.ones(8))
    assert (replay.tree.leaves[:16] / 2**16).round().tolist() == [5] + [1] * 7 + [5] * 8


def test_sums_stay_exact_so_an_empty_slot_is_never_drawn(device):
    replay, generator = replay_of(device, 5000, capacity=300_000), np.random.default_rng(0)
    assert replay.tree.depth == 2
    insert(replay, np.ones(5000))
    for _ in range(200):
        update(replay, generator.integers(5000, size=BATCH), 10 ** generator.uniform(-9, 9, BATCH))
    update(replay, np.arange(BATCH), 0.0)
    update(replay, np.arange(BATCH, 5000), 0.0)
    drawn = sample(replay)[1]
    assert replay.tree.total() == replay.tree.leaves.sum()
    np.testing.assert_array_equal(drawn["ticket"], drawn["reward"])
    assert drawn["ticket"].min() >= 0 and len(set(drawn["ticket"])) > 2000


def test_the_ratio_holds_both_sides_back():
    replay = replay_of(torch.device("cpu"), capacity=4096, ratio=128.0, warmup=40)
    states = []
    for _ in range(8):
        insert(replay, np.ones(8))
        states.append((replay.can_sample(), replay.has_room()))
    assert states == [(False, True)] * 4 + [(True, True)] * 3 + [(True, False)]
    sample(replay), sample(replay)
    assert replay.has_room() and not replay.can_sample()


def test_a_stored_replay_draws_the_same_samples(device):
    first, second = replay_of(device), replay_of(device)
    for _ in range(3):
        insert(first, np.arange(8.0))
    assert not first.state(most_bytes=100)
    second.load(first.state(most_bytes=2**20))
    np.testing.assert_array_equal(sample(first)[1], sample(second)[1])


def test_a_capacity_that_cannot_fit_is_refused(device):
    with pytest.raises(RaydqnError, match=r"GiB free; lower replay\.capacity"):
        wide = Spaces(Values(999), 2)
        PrioritizedReplay(
            ReplayConfig(capacity=2**31), wide, device, 8, 8, 1, 0, n_step_transition(wide)
        )
