"""What an environment shows, in the narrow form in which it is stored and sent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from raydqn.kernels.errors import RaydqnError


@dataclass(frozen=True, init=False)
class Values:
    """Numbers. The policy maps `low..high` to -1..1; values outside that range are allowed."""

    shape: tuple[int, ...]
    low: tuple[float, ...]  # one for all, or one for each
    high: tuple[float, ...]
    dtype: str

    def __init__(
        self,
        shape: int | Sequence[int],
        low: ArrayLike = -1.0,
        high: ArrayLike = 1.0,
        dtype: DTypeLike = np.float32,
    ) -> None:
        lows, highs = np.broadcast_arrays(np.ravel(low).astype(float), np.ravel(high).astype(float))
        vars(self).update(
            shape=tuple(np.ravel(shape).tolist()),
            low=tuple(lows.tolist()),
            high=tuple(highs.tolist()),
            dtype=np.dtype(dtype).name,
        )
        if len(lows) not in (1, self.size) or not np.all(
            np.isfinite(highs - lows) & (lows < highs)
        ):
            raise RaydqnError(
                f"Values needs finite bounds with low < high, one for all or {self.size} of each"
            )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def features(self) -> int:
        return self.size


@dataclass(frozen=True, init=False)
class Categories:
    """Codes, where code `i` is in `range(counts[i])`. The policy sees them one-hot."""

    counts: tuple[int, ...]

    def __init__(self, counts: Sequence[int]) -> None:
        vars(self).update(counts=tuple(map(int, counts)))

    @property
    def dtype(self) -> str:
        return index_dtype(max(self.counts))

    @property
    def size(self) -> int:
        return len(self.counts)

    @property
    def features(self) -> int:
        return sum(self.counts)


@dataclass(frozen=True)
class Flags:
    """Bits, stored eight to a byte with the first in the lowest place. Write with `set_flag`."""

    count: int
    dtype = "uint8"

    @property
    def size(self) -> int:
        return (self.count + 7) // 8

    @property
    def features(self) -> int:
        return self.count


Observation: TypeAlias = Values | Categories | Flags
_KINDS = {kind.__name__: kind for kind in (Values, Categories, Flags)}


@dataclass(frozen=True)
class Spaces:
    """All that a policy needs to know about its environment."""

    observation: Observation
    actions: int
    masked: bool = False
    observation_is_mask: bool = False

    @property
    def mask_bytes(self) -> int:
        """The size of a mask that is stored apart from the observation."""
        return Flags(self.actions).size if self.masked and not self.observation_is_mask else 0

    def to_json(self) -> dict[str, Any]:
        observation = {"kind": type(self.observation).__name__, **vars(self.observation)}
        return {**vars(self), "observation": observation}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Spaces":
        fields = dict(stored["observation"])
        return Spaces(**{**stored, "observation": _KINDS[fields.pop("kind")](**fields)})


def index_dtype(count: int) -> str:
    """The narrowest type for `range(count)`."""
    return "uint8" if count <= 2**8 else "int16" if count <= 2**15 else "int32"


def get_flag(flags: Any, index: int) -> bool:
    return bool((flags[index >> 3] >> (index & 7)) & 1)


def set_flag(flags: Any, index: int, on: bool) -> None:
    bit = 1 << (index & 7)
    flags[index >> 3] = (flags[index >> 3] & (255 - bit)) | (bit if on else 0)
