"""What one frame costs its sender and its receiver, by size and by route.

python benchmarks/messages.py
"""

import time
from collections import deque

import ray
import torch

from raydqn.actors.transport.frames import Frame
from raydqn.actors.transport.parcels import Outbox, open_parcel
from raydqn.kernels.availability import choose_device
from raydqn.kernels.device import finish, upload
from raydqn.layouts.ray.start import connected

SIZES = (2**10, 2**20, 2**24)
IN_FLIGHT = 2
SECONDS = 0.7


class Receiver:
    """Like a replay shard that only copies."""

    def __init__(self, device):
        torch.set_num_threads(1)
        self.block = torch.zeros(max(SIZES), dtype=torch.uint8, device=device)

    async def take(self, parcel):
        block = open_parcel(parcel).block
        upload(self.block[: len(block)], block)
        finish(self.block.device)
        return time.process_time()


def measure(receiver, outbox, frame):
    """Milliseconds for each frame: on the clock, of the sender's CPU, and of the receiver's."""

    def send():
        parcel = outbox.stage(frame)
        finish(outbox.device)
        return receiver.take.remote(parcel)

    for _ in range(8):
        received = ray.get(send())
    began, sent, count, calls = time.perf_counter(), time.process_time(), 0, deque()
    while time.perf_counter() - began < SECONDS:
        if len(calls) == IN_FLIGHT:
            ray.get(calls.popleft())
        calls.append(send())
        count += 1
    received = ray.get(list(calls))[-1] - received
    spent = (time.perf_counter() - began, time.process_time() - sent, received)
    return [1000 * seconds / count for seconds in spent]


def main():
    device = torch.device(choose_device("auto"))
    torch.set_num_threads(1)
    routes = {"object store": False} | ({"CUDA IPC": True} if device.type == "cuda" else {})
    with connected(""):
        options = {"num_gpus": int(device.type == "cuda"), "enable_task_events": False}
        receiver = ray.remote(**options)(Receiver).remote(device)
        print(f"{device}: route, bytes, ms a frame, sender CPU ms, receiver CPU ms")
        for route, on_device in routes.items():
            for size in SIZES:
                frame = Frame(b"", torch.zeros(size, dtype=torch.uint8, device=device))
                costs = measure(receiver, Outbox(device, on_device, IN_FLIGHT), frame)
                print(f"{route:14}{size:>10}", *(f"{cost:8.2f}" for cost in costs))


if __name__ == "__main__":
    main()
