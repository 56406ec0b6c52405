"""Where the roles go on clusters of different shapes, and which requests make no sense."""

import pytest

from raydqn import RaydqnError, Values
from raydqn.algorithms.base import Algorithm
from raydqn.config.schema import Config
from raydqn.config.settings import build, flatten
from raydqn.kernels.spaces import Spaces
from raydqn.layouts.ray.placement import plan
from raydqn.layouts.seats import check_seats, seats_of


def planned(free, device="cuda", actors=1, **cluster):
    """What is reserved, and the bundles of the learners, the shards and the rollout actors."""
    config = build(Config, flatten({"device": device, "actors": actors, "cluster": cluster}))
    wanted = plan(seats_of(Algorithm(config, Spaces(Values(1), 2))), config.cluster, free)
    homes = [
        [bundle for seat, bundle in wanted.homes.items() if seat.role == role]
        for role in ("learner", "replay", "rollout")
    ]
    return wanted.needs, homes


def test_a_default_run_keeps_to_one_gpu_where_frames_never_leave_the_device():
    assert planned({"GPU": 8, "CPU": 64}) == ({"GPU": 1, "CPU": 1}, [[0], [0], [0]])
    assert planned({"GPU": 8, "CPU": 64}, gpus=2)[1] == [[0], [0], [1]]


def test_shards_sit_with_learners_and_actors_share_the_gpus_that_there_are():
    needs, homes = planned({"GPU": 4, "CPU": 64}, actors=7, learners=2, shards=2, cpu_actors=1)
    assert (needs, homes) == ({"GPU": 4, "CPU": 5}, [[0, 1], [0, 1], [3, 2, 1, 0, 3, 2, 4]])


def test_nccl_needs_a_gpu_for_each_learner_and_gloo_does_not():
    assert planned({"GPU": 1, "CPU": 8}, learners=2)[0]["GPU"] == 1
    assert planned({"GPU": 1, "CPU": 8}, learners=2, backend="nccl")[0]["GPU"] == 2


@pytest.mark.parametrize(("cores", "reserved"), [(64, 6), (4, 3), (1, 0.75)])
def test_roles_take_a_core_each_or_share_what_there_is(cores, reserved):
    assert planned({"CPU": cores}, "cpu", actors=4)[0] == {"GPU": 0, "CPU": reserved}


def test_an_autoscaler_is_asked_for_everything():
    assert planned({}, actors=6, cpu_actors=2, wait=True)[0] == {"GPU": 4, "CPU": 6}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"layout": "inline", "cluster.learners": 2}, "need the ray layout"),
        ({"algo": "tabular", "cluster.learners": 2}, "tabular has one learner"),
        ({"device": "cpu", "cluster.backend": "nccl"}, "nccl needs --device cuda"),
        ({"cluster.cpu_actors": 2}, r"exceeds actors \(1\)"),
        ({"algo": "ppo", "actors": 2, "cluster.shards": 2}, "ppo has one replay"),
        ({"cluster.shards": 2}, "needs an actor"),
        ({"actors": 3, "cluster.shards": 3}, "must divide dqn.batch_size"),
        ({"actors": 2, "cluster.shards": 2, "replay.capacity": 4096}, "must hold a frame"),
    ],
)
def test_a_request_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(RaydqnError, match=cause):
        check_seats(build(Config, settings))
