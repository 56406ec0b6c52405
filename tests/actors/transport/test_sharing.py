"""Frames that a replay reads in their sender's memory. One process stands in for both."""

import asyncio
from functools import partial

import pytest
import torch

from raydqn.actors.records import FEEDBACK
from raydqn.actors.transport import parcels, sharing
from raydqn.actors.transport.frames import BadFrame, Header, pack, unpack, with_version
from raydqn.actors.transport.parcels import DeviceBlock, Parcel, open_parcel
from raydqn.actors.transport.sharing import Lender, Loan, SharedWeights, read_shared_weights
from raydqn.kernels.records import Records
from raydqn.layouts.ray.blueprint import Blueprint
from raydqn.layouts.ray.replay import Broadcast, ReplayActor
from raydqn.layouts.seats import Seat
from raydqn.runs.training import checked_algorithm, resolve

COUNT, GPU, TERM = 8, "the one", 1
SIZES = {"rollout.envs": COUNT, "rollout.steps": 1, "dqn.batch_size": COUNT, "dqn.burst": 1}
SIZES["ppo.minibatches"] = 4


@pytest.fixture(autouse=True)
def memory(monkeypatch):
    blocks = {}

    def shared_block(size):
        block = DeviceBlock(bytes([len(blocks)]), size)
        blocks[block] = torch.zeros(size, dtype=torch.uint8)
        return blocks[block], block

    for module in (sharing, parcels):
        monkeypatch.setattr(module, "shared_block", shared_block)
        monkeypatch.setattr(module, "mapped", blocks.__getitem__)
    monkeypatch.setattr("raydqn.layouts.ray.replay.shares_memory", lambda _, beacon: beacon == GPU)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    return blocks


class Roles:
    """A shard, and its callers. A frame's rewards are its number."""

    def __init__(self, loop, algo, warmup=0, capacity=COUNT):
        replay = {"replay.ratio": 1, "replay.warmup": warmup, "replay.capacity": capacity}
        config = resolve({"env": "cartpole", "algo": algo, "device": "cpu", **SIZES, **replay})
        self.loop = loop
        self.shard, self.lender, self.sent, self.call = ReplayActor(), Lender(), 0, None
        self.shard.start(Blueprint.of(checked_algorithm(config)), Seat("replay", 0, "cpu"), 0, {})
        self.shard.broadcast, self.shard._term = Broadcast(0, 0.0, TERM, None), TERM

    def play(self, version=0, poisoned=False, term=TERM):
        """Wait for the last frame's reply, and send another."""
        if self.call:
            self.lender.take_back(self._finish(self.call)[1])
        self.sent += 1
        records = Records.zeros(self.shard.replay.dtype, COUNT, "cpu")
        records.reward.fill_(self.sent)
        frame = pack(Header("actor", self.sent), records)
        block = self.lender.lend(frame.block)
        loan = Loan(with_version(frame.header, version), block, poisoned, term)
        self.call = self.start(self.shard.insert(loan, "actor", 0.0))

    def ask(self, slot=0, feedback=None, used_at=0):
        return self.start(self.shard.exchange(feedback, None, TERM, slot, GPU, used_at))

    def batch(self, request):
        replay = self.shard.replay
        dtype = getattr(replay, "batch", replay).dtype
        return unpack(open_parcel(self._finish(request)[0]), dtype, COUNT)

    def start(self, call):
        task = self.loop.create_task(call)
        self.loop.run_until_complete(asyncio.sleep(0))
        return task

    def _finish(self, task):
        return self.loop.run_until_complete(asyncio.wait_for(task, 60))


@pytest.fixture
def roles_for():
    with asyncio.Runner() as runner:
        yield partial(Roles, runner.get_loop())


def test_a_frame_passed_to_the_learner_holds_until_it_asks_again(roles_for, memory):
    roles = roles_for("ppo")
    roles.play()
    held = roles.batch(roles.ask(slot=0))[1]
    for number in range(2, 12):
        roles.play()
        batch = roles.batch(roles.ask(slot=1))[1]
        assert batch.reward.tolist() == [number] * COUNT
        assert batch.block.data_ptr() in {t.data_ptr() for t in roles.lender._blocks.values()}
    assert held.reward.tolist() == [1] * COUNT
    assert len(memory) <= 4  # one in each slot, one on its way back, and one being filled


def test_priorities_land_before_the_next_frame_takes_their_slots(roles_for):
    roles = roles_for("dqn")
    roles.play()
    batch = roles.batch(roles.ask())[1]
    roles.play()
    feedback = Records.zeros(FEEDBACK, COUNT, "cpu")
    feedback.ticket.copy_(batch.ticket)
    frame = pack(Header("learner", 1), feedback)
    header, batch = roles.batch(roles.ask(feedback=Parcel(frame.header, frame.block.numpy())))
    assert (header.totals["priorities"], header.totals["stale_priorities"]) == (COUNT, 0)
    assert batch.reward.tolist() == [2] * COUNT


def test_blocks_come_back_during_the_warmup(roles_for, memory):
    roles = roles_for("dqn", warmup=10 * COUNT, capacity=10 * COUNT)
    for _ in range(10):
        roles.play()
    assert len(memory) == 1
    roles.batch(roles.ask())
    assert roles.shard.replay.memory.reward[::COUNT].tolist() == list(range(1, 11))


def test_bad_loans_are_dropped_and_only_this_learner_s_board_can_be_ahead(roles_for):
    roles = roles_for("ppo")
    request = roles.ask()
    roles.play(poisoned=True)
    roles.play(version=16, term=TERM - 1)
    roles.play(version=16)
    header, batch = roles.batch(request)
    assert (header.totals["dropped_not_finite"], header.totals["dropped_old"]) == (1, 1)
    assert (header.totals["acting_versions"], batch.reward[0]) == (16, 3)


def test_a_rollout_is_dropped_if_it_would_be_too_old_by_the_time_of_its_use(roles_for):
    roles = roles_for("ppo")
    ppo = roles.shard.config.ppo
    burst = ppo.epochs * ppo.minibatches
    request = roles.ask(used_at=(ppo.max_lag + 1) * burst)
    roles.play(version=0)
    roles.play(version=burst)
    header, batch = roles.batch(request)
    assert (header.totals["dropped_old"], batch.reward[0]) == (1, 2)


def test_a_block_that_cannot_be_read_goes_back_to_its_sender(roles_for, memory, monkeypatch):
    def refuse(_):
        raise BadFrame("cut_off")

    roles = roles_for("dqn", warmup=10 * COUNT, capacity=10 * COUNT)
    monkeypatch.setattr(sharing, "mapped", refuse)
    for _ in range(10):
        roles.play()
    assert (len(memory), roles.shard.replay.totals["dropped_cut_off"]) == (1, 10)


def test_a_board_gives_the_newest_weights_with_their_version():
    like = torch.zeros(2, 16)
    board = SharedWeights(like)
    for version in (3, 2**40):
        board.post(like + version, version)
        values, posted = read_shared_weights(board.block, like)
        assert torch.equal(values, like + version) and int(posted) == version
