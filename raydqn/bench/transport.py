"""Sends frames from one actor's device to another's through the object store."""

import argparse
import json
import time
from collections import deque
from typing import Any

_IN_FLIGHT = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--transitions", type=int, default=2**20, metavar="N", help="in a frame")
    parser.add_argument("--frames", type=int, default=100, metavar="N")


def run(args: argparse.Namespace) -> None:
    import ray

    from raydqn.actors.records import n_step_insertion
    from raydqn.base.errors import RaydqnError
    from raydqn.kernels import envs
    from raydqn.kernels.availability import choose_device
    from raydqn.kernels.environment import spaces_of
    from raydqn.layouts.ray.start import connected

    if not (0 < args.transitions <= 2**24 and args.frames > 0):
        raise RaydqnError("--transitions must be from 1 to 2**24, and --frames at least 1")
    device = choose_device(args.device)
    size = args.transitions * n_step_insertion(spaces_of(envs.create("cartpole"))).itemsize
    result: dict[str, Any] = {"device": device, "frame_bytes": size}
    with connected(""):
        end = ray.remote(_End).options(
            num_cpus=0, num_gpus=0.5 if device == "cuda" else 0, enable_task_events=False
        )
        ends: list[Any] = [end.remote(device, size) for _ in range(2)]
        sender, receiver = ends
        for name, method in (("plain_", sender.send_plainly), ("", sender.send)):
            ray.get(method.remote(receiver, 2 * _IN_FLIGHT))
            seconds = ray.get(method.remote(receiver, args.frames)) / args.frames
            result[f"{name}gb_per_s"] = round(size / seconds / 1e9, 2)
            result[f"{name}transitions_per_s"] = round(args.transitions / seconds)
    print(json.dumps(result))


class _End:
    def __init__(self, device: str, size: int) -> None:
        import torch

        from raydqn.actors.transport.parcels import Outbox

        torch.set_num_threads(1)
        self.block = torch.randint(256, (size,), dtype=torch.uint8, device=device)
        self.outbox = Outbox(self.block.device, on_device=False, slots=2)

    def send(self, receiver: Any, frames: int) -> float:
        """As in a rollout actor, one frame leaves the device while another enters the store."""
        import ray

        from raydqn.actors.transport.frames import Frame
        from raydqn.kernels.device import finish

        began, replies = time.perf_counter(), deque[Any]()
        following = self.outbox.stage(Frame(b"", self.block))
        for _ in range(frames):
            if len(replies) == _IN_FLIGHT:
                ray.get(replies.popleft())
            finish(self.block.device)
            parcel, following = following, self.outbox.stage(Frame(b"", self.block))
            replies.append(receiver.receive.remote(parcel))
        ray.get(list(replies))
        return time.perf_counter() - began

    def receive(self, parcel: Any) -> None:
        from raydqn.actors.transport.parcels import open_parcel
        from raydqn.kernels.device import finish, transfer

        transfer(self.block, open_parcel(parcel).block)
        finish(self.block.device)

    def send_plainly(self, receiver: Any, frames: int) -> float:
        """The baseline: pageable copies, one frame at a time."""
        import ray

        began = time.perf_counter()
        for _ in range(frames):
            ray.get(receiver.receive_plainly.remote(self.block.cpu().numpy()))
        return time.perf_counter() - began

    def receive_plainly(self, array: Any) -> None:
        from raydqn.kernels.device import as_tensor

        self.block.copy_(as_tensor(array))
