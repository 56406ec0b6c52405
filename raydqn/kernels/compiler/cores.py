"""Shares a long CPU launch among torch's own OpenMP threads.

A second pool would fight those for the cores, since they spin while they wait for work.
Indices are independent, as on a GPU, so the result does not depend on how they are shared.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter

import torch

_LEAST_SECONDS = 1.5e-4  # of work; less would not pay for waking the threads
_PIECES = 4  # for each thread, so that a late or slow one holds nobody up
_PARALLEL = ctypes.cast(ctypes.CDLL(torch._C.__file__).GOMP_parallel, ctypes.c_void_p)
_HOME = os.getpid()  # a forked child would wait for ever for its parent's threads


class SharedLaunch:
    """A function of `(count, *arguments)`, from a kernel's `launch` and its `share`."""

    def __init__(self, launch: Callable[..., None], share: Callable[..., int]) -> None:
        self._share = share
        self.alone = partial(launch, 0)  # the same launch, in the caller's thread and untimed
        self._seconds_each = 0.0  # for an index, at the last launch

    def __call__(self, count: int, *arguments: float) -> None:
        is_long = count > 1 and count * self._seconds_each > _LEAST_SECONDS
        if is_long and (threads := torch.get_num_threads()) > 1 and os.getpid() == _HOME:
            piece = -(-count // (threads * _PIECES))
            seconds = self._share(_PARALLEL, threads, piece, count, *arguments) / 1e9
        else:
            began = perf_counter()
            self.alone(count, *arguments)
            seconds = perf_counter() - began
        self._seconds_each = seconds / (count or 1)


def source(types: Sequence[str]) -> str:
    """`share`, for a `launch` with parameters of these types. It returns nanoseconds of work."""
    kinds = ["i64", "i64", *types]  # the size of a piece and the count come first
    # The next index to hand out and the time so far lie ahead of these.
    job = f"{{{', '.join(['i64', 'i64', *kinds])}}}"
    typed = [f"{kind} %v{index}" for index, kind in enumerate(kinds)]
    places = "".join(
        f"\n  %at{index} = getelementptr {job}, ptr %job, i32 0, i32 {index + 2}"
        for index in range(len(kinds))
    )
    stores = "".join(f"\n  store {value}, ptr %at{index}" for index, value in enumerate(typed))
    loads = "".join(f"\n  %v{i} = load {kind}, ptr %at{i}" for i, kind in enumerate(kinds))
    return f"""
define internal void @work(ptr %job) nounwind {{{places}{loads}
  %began = call i64 @nanoseconds()
  br label %look
look:
  %start = atomicrmw add ptr %job, i64 %v0 monotonic
  %more = icmp slt i64 %start, %v1
  br i1 %more, label %run, label %done
run:
  %end = add i64 %start, %v0
  %stop = call i64 @llvm.smin.i64(i64 %end, i64 %v1)
  call void @launch(i64 %start, i64 %stop, {", ".join(typed[2:])}) noinline
  br label %look
done:
  %ended = call i64 @nanoseconds()
  %spent = sub i64 %ended, %began
  %time = getelementptr i64, ptr %job, i64 1
  atomicrmw add ptr %time, i64 %spent monotonic
  ret void
}}
define i64 @share(ptr %parallel, i32 %threads, {", ".join(typed)}) nounwind {{
  %job = alloca {job}
  store [2 x i64] zeroinitializer, ptr %job{places}{stores}
  call void %parallel(ptr @work, ptr %job, i32 %threads, i32 0)
  %time = getelementptr i64, ptr %job, i64 1
  %spent = load i64, ptr %time
  ret i64 %spent
}}"""
