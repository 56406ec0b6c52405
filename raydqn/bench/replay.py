"""Inserts, samples and updates CartPole transitions in a full replay, through its frames."""

import argparse
import json
from typing import Any

from raydqn.actors.records import n_step_transition
from raydqn.bench.timing import seconds_each


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--capacity", type=int, default=2**24, metavar="N")
    parser.add_argument("--batch", type=int, metavar="N", help="2**20 on a GPU, 2**14 on a CPU")


def run(args: argparse.Namespace) -> None:
    print(json.dumps(measure(args.device, args.capacity, args.batch)))


def measure(device_name: str, capacity: int, batch: int | None = None) -> dict[str, Any]:
    import torch

    from raydqn.actors.config import ReplayConfig
    from raydqn.actors.records import FEEDBACK, n_step_insertion
    from raydqn.actors.replay.prioritized import PrioritizedReplay
    from raydqn.actors.transport.frames import Header, pack
    from raydqn.base.errors import RaydqnError
    from raydqn.kernels import envs
    from raydqn.kernels.availability import choose_device
    from raydqn.kernels.device import finish
    from raydqn.kernels.environment import spaces_of
    from raydqn.kernels.records import Records

    device = torch.device(choose_device(device_name))
    batch = batch or (2**20 if device.type == "cuda" else 2**14)
    if not 0 < batch <= capacity:
        raise RaydqnError(f"--batch must be from 1 to the capacity, {capacity}")
    torch.set_num_threads(1)
    spaces = spaces_of(envs.create("cartpole"))
    config = ReplayConfig(capacity=capacity, ratio=1.0, warmup=0)
    replay = PrioritizedReplay(
        config, spaces, device, batch, batch, 1, 0, n_step_transition(spaces)
    )
    fresh = Records.zeros(n_step_insertion(spaces), batch, device)
    feedback = Records.zeros(FEEDBACK, batch, device)
    for column in (fresh.obs, fresh.next_obs, fresh.reward, fresh.error, feedback.error):
        column.uniform_()

    def insert() -> None:
        replay.insert(pack(Header("bench", replay.inserted), fresh))

    def cycle() -> None:
        insert()
        replay.sample()
        feedback.ticket.copy_(replay.batch.ticket)
        replay.update(pack(Header("bench", 0), feedback))

    while len(replay) < capacity:
        insert()
    speed = batch / seconds_each(cycle, lambda: finish(device), budget=2)
    return {"device": device.type, "capacity": capacity, "batch": batch, "transitions_per_s": speed}
