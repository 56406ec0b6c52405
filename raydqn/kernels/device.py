"""The few things that differ between a CPU and a GPU at run time."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import torch

from raydqn.base.garbage import collection_paused
from raydqn.base.limits import available_memory
from raydqn.kernels.compiler import check_faults, kernel
from raydqn.kernels.lockstep.pack import first_member

_PIECE_BYTES = 2**22
_pinners = ThreadPoolExecutor(3)  # one core copies far more slowly than the link to a GPU
_capturing: "ContextVar[_Graphs | None]" = ContextVar("capturing", default=None)


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else available_memory()


def finish(device: torch.device) -> None:
    """Wait for queued work, and raise any fault that it reported."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
        check_faults()


def mark(device: torch.device) -> Callable[[], None]:
    """A function, for any thread, that waits for the work queued so far."""
    if device.type != "cuda":
        return lambda: None
    return torch.cuda.current_stream(device).record_event().synchronize


def is_idle(device: torch.device) -> bool:
    return device.type != "cuda" or torch.cuda.current_stream(device).query()


class LateReader:
    """Reads counters without waiting for the GPU, by giving each reading one call later."""

    def __init__(self, like: torch.Tensor) -> None:
        self._copy = torch.zeros(len(like), dtype=like.dtype, pin_memory=like.is_cuda)
        self._arrived: Callable[[], None] = lambda: None
        self.swap(torch.zeros_like(like))  # compiles ahead of the clock

    def swap(self, counters: torch.Tensor) -> list[float]:
        """The previous call's counters, which are zeros at first. On a CPU, these ones."""
        if not counters.is_cuda:
            return counters.tolist()
        self._arrived()
        earlier = self._copy.tolist()
        transfer(self._copy, counters)
        self._arrived = mark(counters.device)
        return earlier


class Branches:
    """Runs independent pieces of work side by side on a GPU, or with no streams, in turn."""

    def __init__(self, count: int) -> None:
        """The last of the `count` pieces stays on the caller's stream."""
        self._streams = [torch.cuda.Stream() for _ in range(count - 1)]

    def __call__(self, *pieces: Callable[[], Any]) -> list[Any]:
        if not self._streams:
            return [piece() for piece in pieces]
        main, results = torch.cuda.current_stream(), []
        for stream, piece in zip(self._streams, pieces[:-1], strict=True):
            stream.wait_stream(main)
            with torch.cuda.stream(stream):
                results.append(piece())
        results.append(pieces[-1]())
        for stream in self._streams:
            main.wait_stream(stream)
        return results


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """A view of `array` for reading, which a pack shares. Ray's arrays are not writable."""
    with warnings.catch_warnings(action="ignore", category=UserWarning), first_member():
        return torch.as_tensor(array)


def upload(target: torch.Tensor, source: torch.Tensor) -> None:
    """Copy without waiting for the GPU. `source` may be reused at once."""
    if target.is_cuda and not source.is_cuda:
        source = _pinned(source)
    target.copy_(source, non_blocking=target.is_cuda)


def _pinned(source: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(source, pin_memory=True).copy_(source)


def transfer(target: torch.Tensor, source: torch.Tensor) -> None:
    """`upload` for whole 8-byte words. It does not wait for a pinned target either.

    From a GPU it is a kernel: a process that waits for a copy engine loses its turn on the card.
    """
    if source.is_cuda and (target.is_cuda or target.is_pinned()):
        words = [tensor.view(-1).view(torch.int64) for tensor in (target, source)]
        _copy(words[0].shape[0], *words)
    elif target.is_cuda and target.nbytes > _PIECE_BYTES:
        size = _PIECE_BYTES // target.itemsize
        pieces = _pinners.map(_pinned, source.view(-1).split(size))
        for place, piece in zip(target.view(-1).split(size), pieces, strict=True):
            place.copy_(piece, non_blocking=True)
    else:
        upload(target, source)


@kernel
def _copy(index: int, target: torch.Tensor, source: torch.Tensor) -> None:
    target[index] = source[index]


def captured(
    work: Callable[[], None], device: torch.device, capturable: bool = True
) -> Callable[[], None]:
    """`work` as a CUDA graph. On either device it runs once now, so that all is compiled."""
    if device.type != "cuda" or not capturable:
        work()
        return work
    graphs, stream = _Graphs(), _capture_stream(device)
    torch.cuda.synchronize(device)
    with torch.cuda.stream(stream):
        work()
        finish(device)
        with collection_paused():  # freeing another graph would break the capture
            graphs.begin()
            token = _capturing.set(graphs)
            try:
                work()
            finally:
                _capturing.reset(token)
                graphs.end()
    return graphs.replay


def cut_graph() -> None:
    """Within `captured` work, and outside any `Branches`: the rest goes into another graph.

    A GPU starts on a graph only once the host has handed over all of it, and a burst has
    thousands of kernels. After a short first graph, the GPU works meanwhile.
    """
    if graphs := _capturing.get():
        graphs.end()
        graphs.begin()


class _Graphs:
    """CUDA graphs that run one after another, and may pass tensors on."""

    def __init__(self) -> None:
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self._pool = torch.cuda.graph_pool_handle()

    def begin(self) -> None:
        self._graphs.append(torch.cuda.CUDAGraph())
        self._graphs[-1].capture_begin(pool=self._pool, capture_error_mode="thread_local")

    def end(self) -> None:
        self._graphs[-1].capture_end()

    def replay(self) -> None:
        for graph in self._graphs:
            graph.replay()


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """The same each time, because cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)
