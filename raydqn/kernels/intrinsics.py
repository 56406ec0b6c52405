"""Operations that compile to machine instructions. The bodies here are their plain-Python form."""

from collections.abc import Callable
from typing import Any, TypeVar

from raydqn.kernels.lockstep.numbers import PerMember

F = TypeVar("F", bound=Callable[..., Any])
MOST_THREADS = 128  # in a block of a GPU's launch
TILE = 64  # columns of what `add_product` adds to


def float32(function: F) -> F:
    """Makes a compiled function compute its floats in 32 bits. What it calls keeps 64."""
    function.in_float32 = True  # type: ignore[attr-defined]
    return function


def wrapping_mul(a: int, b: int) -> int:
    """`a * b`, wrapped into a signed 64-bit integer."""
    if type(a) is PerMember:
        return PerMember(a.values * b)
    return (int(a) * int(b) + 2**63) % 2**64 - 2**63


def lowest_bit(bits: int) -> int:
    """The place of the lowest bit that is set."""
    return ((bits & -bits) - 1).bit_count()


def add_product(out: Any, left: Any, right: Any) -> None:
    """`out += left @ right` in float32, at a CPU's full speed. A GPU does not have it.

    `out` and `right` are contiguous, with `TILE` columns.
    """
    out += left @ right


def atomic_add(array: Any, index: Any, value: float) -> None:
    """`array[index] += value`, losing no update from another GPU thread."""
    array[index] += value


def atomic_max(array: Any, index: Any, value: int) -> None:
    """Raise the integer `array[index]` to at least `value`."""
    array[index] = max(array[index], value)


def atomic_exchange(array: Any, index: Any, value: int) -> int:
    """Store the integer `value` and return the one that it replaced."""
    old, array[index] = array[index], value
    return int(old)


ATOMICS = (atomic_add, atomic_max, atomic_exchange)


def barrier(threads: int) -> None:
    """Wait for the others of each `threads` neighbouring indices, and see what they have written.

    `threads` is a power of two up to `MOST_THREADS`, and 1 on a CPU. Every index of the launch must
    come by every barrier.
    """


def attributes(owner: Any, names: tuple[str, ...]) -> tuple[Any, ...]:
    """The named attributes, where the names are known at compile time."""
    return tuple(getattr(owner, name) for name in names)


def each(function: Callable[..., Any], items: Any) -> tuple[Any, ...]:
    """`map`, written out at compile time, so that the items can be of any kinds."""
    return tuple(map(function, items))
