"""Packed frames must give back exactly what whole ones hold."""

import numpy as np
import pytest
from memory_games import Numbered, NumberedCodes, NumberedFlags, algorithm_of, rollouts_of

from raydqn.base.errors import RaydqnError
from raydqn.kernels.device import finish
from raydqn.runs.training import checked_algorithm, resolve


def assert_same(found, wanted):
    for name in set(found.dtype.names) & set(wanted.dtype.names):
        rows = wanted["discount"] != 0 if name == "next_obs" else slice(None)
        np.testing.assert_array_equal(found[name][rows], wanted[name][rows], name)


@pytest.mark.parametrize(
    ("env", "history", "n_step"),
    [(Numbered, 3, 3), (Numbered, 0, 1), (NumberedCodes, 11, 2), (NumberedFlags, 2, 9)],
)
def test_ring_gives_back_every_transition(device, env, history, n_step):
    """Two actors take turns, the ring is overwritten twice, and it is stored and loaded midway."""
    algorithm = algorithm_of(env, device, **{"network.history": history, "dqn.n_step": n_step})
    rollouts, replay, played = rollouts_of(algorithm, 2), algorithm.replay(0), []
    for turn in range(9):
        replay.insert(rollouts[turn % 2].collect())
        played.append(rollouts[turn % 2].records.numpy().copy())
        if turn == 4:
            stored, replay = replay.state(2**20), algorithm.replay(1)
            replay.load(stored)
        drawn = replay.draw().numpy()
        assert set(drawn["ticket"]) == set(range(max(24 * (turn - 2), 0), 24 * (turn + 1)))
        assert_same(drawn, np.concatenate(played)[drawn["ticket"]])


def test_histories_and_returns_stay_within_their_episode(device):
    algorithm = algorithm_of(Numbered, device, **{"network.history": 3, "dqn.gamma": 0.5})
    [rollout], replay = rollouts_of(algorithm, 1), algorithm.replay(0)
    for _ in range(5):
        replay.insert(rollout.collect())
    cuts = 0
    for record in replay.draw().numpy():
        seen, after = record["obs"].reshape(3, 6), record["next_obs"].reshape(3, 6)
        seed, step = seen[-1, :2].astype(int)
        assert seen[:, :2].tolist() == [[seed, max(step - back, 0)] for back in (2, 1, 0)]
        assert seen[:, 3:].sum(1).tolist() == [step - back > 0 for back in (2, 1, 0)]
        if record["discount"]:
            ahead = round(-np.log2(record["discount"]))
            assert after[:, :2].tolist() == [[seed, max(step + ahead - b, 0)] for b in (2, 1, 0)]
            assert after[-ahead, 3 + record["action"]] == 1
            assert record["reward"] == sum(0.5**k * (step + k + 1) for k in range(ahead))
            cuts += step + ahead == Numbered.max_steps
    assert cuts


def test_ppo_gets_whole_rollouts_from_several_actors(device):
    algorithm = algorithm_of(Numbered, device, algo="ppo", actors=2, **{"network.history": 4})
    rollouts, replay = rollouts_of(algorithm, 2), algorithm.replay(0)
    for _ in range(3):
        for rollout in rollouts:
            replay.insert(rollout.collect())
        assert_same(replay.draw().numpy(), np.concatenate([r.records.numpy() for r in rollouts]))


def test_a_time_limit_without_room_is_never_learned_from(device):
    changes = {"rollout.steps": 16, "rollout.time_limit": 16, "network.history": 2}
    algorithm = algorithm_of(Numbered, device, **changes)
    [rollout], replay = rollouts_of(algorithm, 1), algorithm.replay(0)
    replay.insert(rollout.collect())
    drawn = replay.draw().numpy()
    assert_same(drawn, rollout.records.numpy()[drawn["ticket"]])
    assert 30 < len(set(drawn["ticket"])) < 48
    with pytest.raises(RaydqnError, match=r"lower rollout\.time_limit"):
        rollouts_of(algorithm_of(Numbered, device, algo="ppo", **changes), 1)[0].collect()
        finish(device)


def test_atari_stores_each_screen_once():
    pytest.importorskip("ale_py")
    pytest.importorskip("cv2")
    given = {"env": "ALE/Breakout-v5", "options.max_num_frames_per_episode": 90, "device": "cpu"}
    given |= {"layout": "inline", "rollout.envs": 2, "replay.capacity": 64, "replay.warmup": 0}
    given |= {"dqn.batch_size": 64, "dqn.burst": 1, "dqn.first_priority": "top", "seconds": 1e-3}
    algorithm = checked_algorithm(resolve({**given, "rollout.steps": 32}))
    [rollout], replay = rollouts_of(algorithm, 1), algorithm.replay(0)
    replay.insert(rollout.collect())
    assert replay.memory.dtype.itemsize < 1.35 * 84 * 84  # even with episodes of some 20 steps
    drawn, played = replay.draw().numpy(), rollout.records.numpy()
    assert rollout._last.sum() >= 2
    assert_same(drawn, played[drawn["ticket"]])
