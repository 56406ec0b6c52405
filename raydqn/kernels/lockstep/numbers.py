"""Numbers on the host that differ from member to member, such as keys and metrics."""

from collections.abc import Callable
from operator import index
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class Unpackable(BaseException):
    """Why these runs cannot share a pack. No `except Exception` on its way may swallow it."""


def _bitwise(ufunc: np.ufunc) -> Callable[[Any, Any], "PerMember"]:
    return lambda ours, other: PerMember(
        ufunc(ours.values, other.values if type(other) is PerMember else index(other))
    )


class PerMember(NDArrayOperatorsMixin):
    """It takes part in arithmetic as one number would. Integers wrap at 64 bits.

    A bare array would also combine with a row of lanes, or of anything else of its length.
    """

    def __init__(self, values: Any) -> None:
        self.values = np.asarray(values)
        self.uploaded: Any = None  # its copy on a GPU, once a launch has needed one

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or not all(isinstance(x, _NUMBERS) for x in operands):
            raise Unpackable(f"{ufunc.__name__} mixes an array with a number that differs by run")
        with np.errstate(all="ignore"):  # a member that has failed goes on with any values
            return PerMember(ufunc(*(getattr(x, "values", x) for x in operands)))

    # Each frame's keys are derived with these, so they take a short cut.
    __and__, __xor__, __rshift__ = map(_bitwise, (np.bitwise_and, np.bitwise_xor, np.right_shift))

    @classmethod
    def __torch_function__(cls, call: Any, *_: Any, **__: Any) -> Any:
        """With this, torch offers such a call to the rules of `host.py`. It met none."""
        raise Unpackable(f"{call.__name__} was given a number that differs by run")

    def __bool__(self) -> bool:
        return bool(agreed(self.values != 0))

    def __int__(self) -> int:
        return int(agreed(self.values))

    def __float__(self) -> float:
        return float(agreed(self.values))

    def __format__(self, spec: str) -> str:
        return f"{self.values[0]:{spec}} and others"

    # `total += x` must make a new number, as it does for a float.
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ixor__ = lambda *_: NotImplemented


_NUMBERS = (PerMember, int, float, np.number, np.bool_)


def per_member(values: Any) -> Any:
    """One plain number, if all members have the same."""
    values = np.asarray(values)
    return values[0].item() if (values == values[0]).all() else PerMember(values)


def agreed(values: Any) -> Any:
    if isinstance(number := per_member(values), PerMember):
        raise Unpackable("the code needs one value of a number that differs by run")
    return number


def of_member(figures: dict[str, Any], member: int) -> dict[str, Any]:
    return {
        name: figure.values[member].item() if isinstance(figure, PerMember) else figure
        for name, figure in figures.items()
    }
