"""Roles that share one GPU, and so pass frames in its memory."""

from contextlib import contextmanager

import numpy as np
import pytest
import ray
import torch.distributed as dist
from clusters import ENVS, LIGHT, ask, train_until, trains_on, whereabouts

from raydqn.layouts.base import Start
from raydqn.layouts.ray.layout import ray_layout
from raydqn.runs.training import checked_algorithm, resolve

pytestmark = pytest.mark.gpu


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
