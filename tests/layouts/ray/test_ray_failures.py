"""One run over three nodes, with two of each role, meets one failure after another."""

import asyncio
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
from clusters import (
    ENVS,
    LIGHT,
    ask,
    empty_cluster,
    roles,
    running,
    train_until,
    trains_on,
    until,
    whereabouts,
)
from ray._private import internal_api
from ray.exceptions import GetTimeoutError, RayActorError, RayTaskError

import raydqn
from raydqn.actors.transport.parcels import Parcel
from raydqn.layouts.base import Start
from raydqn.layouts.ray import placement
from raydqn.layouts.ray.calls import LineServer, caller
from raydqn.layouts.ray.layout import ray_layout
from raydqn.layouts.ray.start import connected
from raydqn.layouts.seats import seats_of
from raydqn.runs.training import checked_algorithm, resolve

SPREAD = {"actors": 2, "cluster.shards": 2, "cluster.learners": 2, "cluster.hang_seconds": 3}


@pytest.fixture(scope="module")
def cluster():
    with empty_cluster() as cluster:
        for cpus in (1, 2, 3):  # one for each role, so that a rollout actor is away from the head
            cluster.add_node(cpus)
        with cluster.credentials(), connected(cluster.address):
            yield cluster


@pytest.fixture(scope="module")
def layout(cluster, tmp_path_factory):
    """The user's files go once the run has begun, so replacements see what other machines would."""
    folder = tmp_path_factory.mktemp("user")
    shutil.copy(ENVS, folder / "neighbour.py")
    (folder / "mine.py").write_text("from neighbour import Echo\n")
    given = {"env": f"{folder}/mine.py:Echo", "steps": 10**12, "dqn.volatility_damping": 1}
    algorithm = checked_algorithm(resolve({**given, **LIGHT, **SPREAD, "cluster.retries": 9}))
    with ray_layout(algorithm, Start(key=1)) as layout:
        shutil.rmtree(folder)
        yield layout


def test_a_run_without_room_is_refused_with_what_is_missing(cluster, tmp_path):
    tiny = {"out": tmp_path / "run", "quiet": True, **LIGHT}
    with pytest.raises(raydqn.RaydqnError, match="needs 1 GPU, but the cluster has 0 in all"):
        raydqn.train(f"{ENVS}:Echo", device="cuda", **tiny)
    with pytest.raises(raydqn.RaydqnError, match="needs 12 CPU, but the cluster has 6 in all"):
        raydqn.resume(tiny["out"], device="cpu", cluster={"cpus_per_role": 4}, quiet=True)
    mended = raydqn.resume(tiny["out"], device="cpu", layout="inline", steps=1, quiet=True)
    assert mended.summary["status"] == "finished"


def test_an_environment_that_always_raises_ends_the_run_with_its_error(cluster, tmp_path, caplog):
    settings = {**LIGHT, "eval.every_seconds": 1000, "cluster.retries": 1, "seconds": 1000}
    with pytest.raises(raydqn.RaydqnError, match=r"envs.py:\d+.*simulator is broken.* 2 in a row"):
        raydqn.train(f"{ENVS}:Doomed", out=tmp_path / "run", quiet=True, **settings)
    assert caplog.text.count("replacing it") == 1
    assert raydqn.Run.open(tmp_path / "run").summary["status"] == "failed"
    until(lambda: ray.available_resources().get("CPU") == 6)


@pytest.mark.parametrize("by_line", [False, True])
def test_a_line_answers_and_fails_as_ray_does(cluster, by_line):
    class Gate(LineServer):
        opened = None

        async def enter(self, number):
            """The call with 0 lets the earlier ones go on."""
            self.opened = self.opened or asyncio.Event()
            await self.opened.wait() if number else self.opened.set()
            return 6 // (3 - number)

    gate = ray.remote(Gate).remote()
    enter = caller(gate, "enter", by_line)
    first = enter(1)
    with pytest.raises(GetTimeoutError):
        first(timeout=0.05)
    second = enter(0)
    assert (first(), second()) == (3, 2)
    with pytest.raises(RayTaskError, match="ZeroDivisionError"):
        enter(3)()

    enter = caller(gate, "enter", by_line)
    assert enter(2)() == 6
    pid = ray.get(gate.__ray_call__.remote(lambda _: os.getpid()))
    os.kill(pid, signal.SIGKILL)
    for late in (enter, enter, caller(gate, "enter", by_line)):
        with pytest.raises(RayActorError):
            late(2)()


def test_it_learns_over_three_nodes(cluster, layout):
    train_until(layout, lambda totals: layout.evaluate().figures["return_mean"] == 4)
    assert len({whereabouts(process)[1] for process in roles(layout)}) == 3
    shipped = [path for path in ask(layout.learners[0], lambda _: sys.path) if "py_modules" in path]
    assert any(Path(path, "raydqn", "runs", "training.py").exists() for path in shipped)
    # An object manager is dialled only when another node has something to send or to ask for.
    everything = [process for node in cluster.nodes for process in cluster.processes(node)]
    raylets = [process for process in everything if process.name() == "raylet"]
    dialled = {c.raddr.port for raylet in raylets for c in raylet.net_connections() if c.raddr}
    assert {node["ObjectManagerPort"] for node in ray.nodes()} <= dialled


def test_learners_average_their_gradients_and_stay_identical(layout):
    def average_rank(actor):
        tensor = torch.tensor([1.0 + actor.trainer.team.rank])
        actor.trainer.learner.optimizer.average(tensor)
        return tensor.item()

    totals = trains_on(layout)
    assert totals["learner_samples"] == 2 * LIGHT["dqn.batch_size"] * totals["updates"]
    averages = [process.actor.__ray_call__.remote(average_rank) for process in layout.learners]
    assert ray.get(averages) == [1.5, 1.5]
    np.testing.assert_equal(*ray.get([p.actor.snapshot.remote() for p in layout.learners]))
    tickets = [ask(p, lambda a: a.trainer.learner.batch.ticket.tolist()) for p in layout.learners]
    assert tickets[0] != tickets[1]


def test_a_second_run_finds_the_cluster_busy(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "PATIENCE_SECONDS", 0.5)
    with pytest.raises(raydqn.RaydqnError, match=r"has 0 free; --cluster\.wait"):
        raydqn.train(f"{ENVS}:Echo", out=tmp_path / "run", quiet=True, **LIGHT)


def test_actors_wait_for_a_slow_learner_and_nothing_spills(layout):
    def inserted():
        return [ask(shard, lambda a: a.replay.inserted) for shard in layout.supervisor.replays]

    trains_on(layout)
    for shard in layout.supervisor.replays:  # the learners stand still from here on
        until(lambda shard=shard: ask(shard, lambda a: any(a._waiting.values())))
    before = inserted()
    time.sleep(SPREAD["cluster.hang_seconds"] + 0.5)
    frame = LIGHT["rollout.envs"] * LIGHT["rollout.steps"]
    assert max(np.subtract(inserted(), before)) <= 6 * frame  # 4 prefetched batches, and 2 more
    stores = internal_api.get_memory_info_reply(internal_api.get_state_from_address()).store_stats
    assert stores.spilled_bytes_total == 0
    assert stores.object_store_bytes_used < 2**24
    assert "restarts_rollout" not in trains_on(layout)  # waiting is not hanging


def test_frames_from_a_stranger_are_dropped_and_counted(layout):
    insert = layout.supervisor.replays[0].actor.insert.remote
    for parcel in ("text", Parcel(b"\x00", np.zeros(8, np.uint8)), Parcel(b"", np.zeros(8))):
        insert(parcel, "stranger", 0.0)
    train_until(layout, lambda totals: totals.get("dropped_foreign") == 3)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
def test_a_rollout_actor_is_replaced_with_fresh_seeds(layout, blow):
    rollout, before = layout.supervisor.rollouts[1], trains_on(layout).get("restarts_rollout", 0)
    victim, sender = whereabouts(rollout)[0], rollout.greeting
    victim.send_signal(blow)
    train_until(layout, lambda totals: totals.get("restarts_rollout", 0) > before)
    assert "dropped_repeated" not in trains_on(layout)
    assert rollout.greeting != sender  # its index, and the key of its games
    until(lambda: not running([victim]))


def test_a_killed_replay_is_refilled_while_the_learners_wait(layout):
    shard = layout.supervisor.replays[0]
    others = [whereabouts(process)[0] for process in roles(layout) if process is not shard]
    whereabouts(shard)[0].kill()
    stalled = train_until(layout, lambda totals: totals.get("restarts_replay"))
    waiting = train_until(layout, lambda totals: shard.ready)
    assert waiting["updates"] <= stalled["updates"] + 2 * LIGHT["dqn.burst"]  # those prefetched
    trains_on(layout)
    assert ask(shard, lambda actor: len(actor.replay)) == LIGHT["replay.capacity"] // 2
    assert running(others) == others


def test_a_killed_learner_goes_back_to_its_checkpoint_and_actors_follow(layout):
    def note_versions(actor):
        store, actor.versions = actor.replay.store, []
        actor.replay.store = lambda h, r: (actor.versions.append(h.policy_version), store(h, r))

    tensors, saved = layout.snapshot()
    lost = train_until(layout, lambda totals: totals["updates"] > saved["updates"] + 400)
    whereabouts(layout.learners[1])[0].kill()
    layout.train(0, 0)
    restored, totals = layout.snapshot()
    np.testing.assert_equal(restored, tensors)
    assert (totals["updates"], totals["restarts_learner"]) == (saved["updates"], 1)
    assert totals["env_steps"] == lost["env_steps"]

    shard = layout.supervisor.replays[0]
    ask(shard, note_versions)
    trains_on(layout)
    versions = ask(shard, lambda actor: actor.versions)
    assert any(saved["updates"] < version < saved["updates"] + 200 for version in versions)


def test_a_learner_and_a_shard_that_hang_are_replaced(layout, monkeypatch):
    before = trains_on(layout)
    victims = [whereabouts(p)[0] for p in (layout.learners[1], layout.supervisor.replays[1])]
    with monkeypatch.context() as impatient:
        impatient.setattr("raydqn.layouts.ray.process.STALL_FACTOR", 1)
        impatient.setattr(layout, "_slowest", 0)
        for victim in victims:
            victim.send_signal(signal.SIGSTOP)
        train_until(layout, lambda _: not running(victims))
    after = trains_on(layout)
    for name in ("restarts_learner", "restarts_replay"):
        assert after[name] > before.get(name, 0)


def test_the_roles_of_a_lost_node_move_in_with_the_others(cluster, layout):
    def node_of(process):
        pid = whereabouts(process)[0]
        return next(node for node in cluster.nodes if pid in cluster.processes(node))

    homes = {process: node_of(process) for process in roles(layout)}
    doomed = next(homes[p] for p in layout.supervisor.rollouts if homes[p] is not cluster.nodes[0])
    starts = {process: process.starts for process, node in homes.items() if node is doomed}
    cluster.kill(doomed)
    train_until(layout, lambda _: all(process.starts > n for process, n in starts.items()))
    trains_on(layout)
    assert len({whereabouts(process)[1] for process in roles(layout)}) == 2
    train_until(layout, lambda totals: layout.evaluate().figures["return_mean"] == 4)


def test_a_run_that_waits_is_placed_when_a_gpu_node_joins(cluster, caplog, monkeypatch):
    """The node only claims a GPU, which is all that the driver can know of one."""
    monkeypatch.setattr(placement, "PATIENCE_SECONDS", 0.5)
    given = {"env": f"{ENVS}:Echo", **LIGHT, "cluster.wait": True}
    assert resolve(given).device == "cpu"
    algorithm = checked_algorithm(resolve({**given, "device": "cuda"}))

    def place():
        with placement.placed(seats_of(algorithm), algorithm.config.cluster) as placed:
            homes.extend(placed.homes.values())

    homes = []
    (placing := threading.Thread(target=place, daemon=True)).start()
    until(lambda: "waiting for a cluster with 1 GPU and 1 CPU" in caplog.text)
    cluster.add_node(cpus=4, gpus=1)  # the first run takes back the CPUs that it has lost
    until(lambda: not placing.is_alive())
    assert homes == [0, 0, 0]
    assert resolve(given).device == "cuda"
