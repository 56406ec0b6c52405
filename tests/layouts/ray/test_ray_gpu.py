"""Roles that share one GPU, and so pass frames in its memory."""

import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import ray
import torch.distributed as dist
from clusters import ENVS, LIGHT, ask, train_until, trains_on, whereabouts

import raydqn
from raydqn.actors.transport.parcels import DeviceBlock, mapped, open_parcel
from raydqn.layouts.base import Start
from raydqn.layouts.ray.layout import ray_layout
from raydqn.runs.training import checked_algorithm, resolve

pytestmark = pytest.mark.gpu
PPO = {"algo": "ppo", "ppo.learning_rate": 0.01, "ppo.gamma": 0, "rollout.in_flight": 2}
# Makes one call of CUDA's fail in every worker, as a time-sliced pod or WSL2 does.
WITHOUT_IPC = """
import sys
if any(word.endswith("default_worker.py") for word in sys.orig_argv):
    from cupy.cuda import runtime
    def refuse(*_):
        raise runtime.CUDARuntimeError(801)
    runtime.{call} = refuse
"""


@contextmanager
def learned(settings):
    given = {"env": f"{ENVS}:Echo", "device": "cuda", "steps": 10**12, **LIGHT, **settings}
    with ray_layout(checked_algorithm(resolve(given)), Start(key=1)) as layout:
        train_until(layout, lambda _: layout.evaluate().figures["return_mean"] == 4)
        yield layout


def test_one_nccl_rank_learns_from_cpu_and_gpu_actors_through_two_shards():
    spread = {"actors": 2, "cluster.cpu_actors": 1, "cluster.shards": 2, "cluster.backend": "nccl"}
    with learned(spread) as layout:
        assert [process.seat.device for process in layout.supervisor.rollouts] == ["cuda", "cpu"]
        assert "nccl" in ask(layout.learners[0], lambda _: str(dist.get_backend()))
        assert not any(name.startswith(("dropped", "restarts")) for name in trains_on(layout))


def test_two_gloo_ranks_share_a_gpu_and_stay_identical():
    with learned({"cluster.learners": 2, "cluster.backend": "gloo"}) as layout:
        np.testing.assert_equal(*ray.get([p.actor.snapshot.remote() for p in layout.learners]))


def test_each_role_outlives_a_peer_whose_device_memory_it_has_mapped():
    with learned({"rollout.in_flight": 2}) as layout:
        everyone = [*layout.supervisor.rollouts, *layout.supervisor.replays, *layout.learners]
        layout.snapshot()
        for killed, process in enumerate(everyone, 1):
            whereabouts(process)[0].kill()
            train_until(layout, lambda _, process=process: process.starts == 2)
            trains_on(layout)
            assert sum(process.starts for process in everyone) == len(everyone) + killed
        assert layout.evaluate().figures["return_mean"] == 4


@pytest.mark.parametrize(("call", "settings"), [("ipcOpenMemHandle", {}), ("ipcGetMemHandle", PPO)])
def test_without_cuda_ipc_frames_go_through_the_store(call, settings, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_IPC.format(call=call))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with learned({**settings, "cluster.retries": 0}) as layout:
        assert not any(name.startswith("dropped") for name in trains_on(layout))
        assert ask(layout.learners[0], lambda a: (a._feeds[0].on_device, a._shared)) == (
            False,
            None,
        )


def test_a_lent_block_outlives_the_shard_that_passed_it_on():
    def hold(actor):
        """Take the name of the next batch's block, which the learner has not read yet."""
        [feed] = actor._feeds
        parcel, size = feed._requests[0][1].result()()
        actor.lent, feed.part = parcel.block, (open_parcel(parcel), size)
        return isinstance(actor.lent, DeviceBlock), mapped(actor.lent).cpu().numpy()

    def read_afresh(actor):
        return mapped.__wrapped__(actor.lent).cpu().numpy()

    def forget(_):
        mapped.cache_clear()

    with learned({**PPO, "device": "cuda:0"}) as layout:
        [learner], [shard], [rollout] = (
            layout.learners,
            layout.supervisor.replays,
            layout.supervisor.rollouts,
        )
        is_lent, before = ask(learner, hold)
        whereabouts(shard)[0].kill()
        train_until(layout, lambda _: shard.starts == 2)
        totals = trains_on(layout)
        ask(learner, forget)  # so that only its lender can keep the block alive
        assert is_lent and before.any() and np.array_equal(ask(learner, read_afresh), before)
        assert (learner.starts, rollout.starts) == (1, 1) and "dropped_cut_off" not in totals
        train_until(layout, lambda _: layout.evaluate().figures["return_mean"] == 4)


def test_packs_of_seeds_train_as_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr("raydqn.runs.many.seeds.cards_for_packs", lambda *_: 2)
    settings = {**LIGHT, "device": "cuda", "steps": 2**20, "quiet": True}
    runs = raydqn.train(f"{ENVS}:Echo", seeds=4, out=tmp_path, **settings)
    assert [run.summary["best"]["return_mean"] for run in runs] == [4] * 4
    clocks = [run.summary["train_seconds"] for run in runs]  # a pack has one
    assert clocks[0] == clocks[1] != clocks[2] == clocks[3]


def test_a_prepared_worker_can_still_be_told_its_gpu():
    hide = "os.environ['CUDA_VISIBLE_DEVICES'] = ''; assert not torch.cuda.is_available()"
    script = f"import os, raydqn.layouts.ray.preload, torch; {hide}"
    subprocess.run([sys.executable, "-c", script], check=True)
