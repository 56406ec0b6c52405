"""The roles that a config asks for, and each one's share of it."""

from dataclasses import dataclass, replace
from typing import Any

from raydqn.algorithms.base import Algorithm
from raydqn.base.devices import device_type
from raydqn.base.errors import RaydqnError
from raydqn.config.schema import Config


@dataclass(frozen=True)
class Seat:
    """A role's place in a run. It outlives the processes that fill it."""

    role: str
    index: int
    device: str

    def __str__(self) -> str:
        return f"{self.role} {self.index}"


def seats_of(algorithm: Algorithm) -> list[Seat]:
    config, cluster = algorithm.config, algorithm.config.cluster
    counts = {"learner": cluster.learners}
    if algorithm.has_actors:
        counts |= {"replay": cluster.shards, "rollout": config.actors}
    seats = []
    for role, count in counts.items():
        first_on_cpu = count - cluster.cpu_actors if role == "rollout" else count
        device = algorithm.device(role).type
        seats += [Seat(role, i, device if i < first_on_cpu else "cpu") for i in range(count)]
    return seats


def config_for(seat: Seat, config: Config) -> Config:
    config = replace(config, device=device_type(config.device))  # a role sees only its own GPU
    if seat.role == "rollout":
        return replace(config, rollout=replace(config.rollout, device=seat.device))  # type: ignore[arg-type]
    if seat.role == "learner":
        return config
    replay, shards = config.replay, config.cluster.shards
    if shards == 1:
        return config
    learning = config.algorithm_class.learning(config)
    sections: dict[str, Any] = {
        "replay": replace(
            replay, capacity=replay.capacity // shards, warmup=replay.warmup // shards
        ),
        config.algorithm_class.sections[0]: replace(
            learning, batch_size=learning.batch_size // shards
        ),
    }
    return replace(config, **sections)


def check_seats(config: Config) -> None:
    cluster, shards = config.cluster, config.cluster.shards
    algorithm = config.algorithm_class
    batch_size = algorithm.learning(config).batch_size if algorithm.shardable else shards
    spread = config.address or cluster.has_team or shards > 1 or cluster.cpu_actors
    refusals = {
        "an address, and the learners, shards and CPU actors of a cluster, need the ray layout": (
            config.layout == "inline" and spread
        ),
        f"{config.algo} has one learner, and takes neither cluster.learners nor cluster.backend": (
            cluster.has_team and not algorithm.data_parallel
        ),
        "cluster.backend nccl needs --device cuda": (
            cluster.backend == "nccl" and device_type(config.device) != "cuda"
        ),
        f"cluster.cpu_actors ({cluster.cpu_actors}) exceeds actors ({config.actors})": (
            cluster.cpu_actors > config.actors
        ),
        f"{config.algo} has one replay, and takes no cluster.shards": (
            shards > 1 and not algorithm.shardable
        ),
        f"each of {shards} cluster.shards needs an actor, but actors is {config.actors}": (
            shards > config.actors
        ),
        f"cluster.shards ({shards}) must divide {config.algo}.batch_size ({batch_size})": (
            batch_size % shards
        ),
        f"replay.capacity must hold a frame of {config.frame_count} in each of cluster.shards": (
            shards > 1 and config.replay.capacity // shards < config.frame_count
        ),
    }
    for message, applies in refusals.items():
        if applies:
            raise RaydqnError(message)
