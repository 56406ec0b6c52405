"""Lets the 32 threads of a GPU's warp share one index of a kernel, for rows that are long.

All of them run the whole kernel, so what they write alike is written once in effect, but a `+=` is
not safe. In any other kernel, and on a CPU, the warp is one thread and all of this folds away.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from raydqn.kernels.intrinsics import float32

F = TypeVar("F", bound=Callable[..., Any])
WARP = 32


def by_warps(when: Callable[[Any], bool]) -> Callable[[F], F]:
    """Marks a kernel's method. `when` takes its object, and says whether the rows are long."""

    def mark(function: F) -> F:
        function.wants_warps = when  # type: ignore[attr-defined]
        return function

    return mark


def sharing_loops(function: F) -> F:
    """Marks a kernel that is written for one thread. `compiler/sharing` may give it a warp."""
    function.shares_loops = True  # type: ignore[attr-defined]
    return function


# The compiler replaces these three.


def size() -> int:
    return 1


def thread() -> int:
    """This thread's number in its warp."""
    return 0


def read(value: Any, source: int) -> Any:
    """The `value` of thread `source`. All threads of the warp must get here together."""
    return value


def share(count: int) -> range:
    """This thread's part of `range(count)`. Neighbouring threads get neighbouring items."""
    return range(thread(), count, size())


def rounds() -> range:
    """After an exchange with the `partner` of each, every thread has heard of all the others."""
    return range(size().bit_length() - 1)


def partner(round_: int) -> int:
    return thread() ^ 1 << round_


@float32
def total(value: Any) -> Any:
    for round_ in rounds():
        value += read(value, partner(round_))
    return value


@float32
def total_before(value: Any) -> Any:
    """Of the threads with lower numbers."""
    before = 0 * value
    for round_ in rounds():
        other = read(value, partner(round_))
        before += other * (partner(round_) < thread())
        value += other
    return before


def last_found(index: int) -> int:
    """That of the last thread whose `index` is not -1."""
    for round_ in rounds():
        other = read(index, partner(round_))
        if index < 0 or (other >= 0 and partner(round_) > thread()):
            index = other
    return index
