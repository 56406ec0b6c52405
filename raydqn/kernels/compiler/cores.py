"""Shares a long CPU launch among as many threads as torch may use.

Indices are independent, as on a GPU, so the result does not depend on how they are shared.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from time import perf_counter

import torch

_LEAST_SECONDS = 1.5e-4  # of work for a thread; less would not pay for waking it
_PIECES = 4  # for each thread, so that a late or slow one holds nobody up
_helpers = ThreadPoolExecutor(thread_name_prefix="raydqn-kernel")


class SharedLaunch:
    """Makes `run(start, stop, *arguments)`, which releases the GIL, a `(count, *arguments)`."""

    def __init__(self, run: Callable[..., None]) -> None:
        self._run = run
        self.alone = partial(run, 0)  # the same launch, in the caller's thread and untimed
        self._seconds_each = 0.0  # for an index, at the last launch

    def __call__(self, count: int, *arguments: float) -> None:
        began, threads = perf_counter(), int(count * self._seconds_each / _LEAST_SECONDS)
        if threads > 1 and (threads := min(threads, torch.get_num_threads(), count)) > 1:
            count = self._share(count, threads, arguments)
        else:
            self.alone(count, *arguments)
        self._seconds_each = (perf_counter() - began) / (count or 1)

    def _share(self, count: int, threads: int, arguments: tuple[float, ...]) -> int:
        """Run all indices, and say how many fell to this thread."""
        size = -(-count // (threads * _PIECES))

        def work(starts: Iterator[int]) -> int:
            done = 0
            for start in starts:
                stop = min(start + size, count)
                self._run(start, stop, *arguments)
                done += stop - start
            return done

        starts, helping = iter(range(0, count, size)), []
        try:
            with suppress(RuntimeError):  # once the main thread has ended, the pool takes no work
                for _ in range(threads - 1):
                    helping.append(_helpers.submit(work, starts))
            return work(starts) or size
        finally:  # even at Ctrl-C, the tensors must outlive the helpers' work
            wait([helper for helper in helping if not helper.cancel()])
