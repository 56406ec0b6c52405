"""What an environment shows, in the narrow form in which it is stored and sent."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from raydqn.base.coercion import coerce
from raydqn.base.errors import RaydqnError
from raydqn.kernels.actions import ActionPart, ActionSpace


@dataclass(frozen=True, init=False)
class Values:
    """Numbers. The policy maps `low..high` to -1..1.

    An observation may leave that range, and where none is given, training measures one. An action
    never leaves it.
    """

    OPTIONS: ClassVar = ("observation_low", "observation_high")  # replace any environment's range

    shape: tuple[int, ...]
    low: tuple[float, ...]  # one for all, or one for each
    high: tuple[float, ...]
    dtype: str
    has_range: bool = field(compare=False, repr=False)

    def __init__(
        self,
        shape: int | Sequence[int],
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        lows = np.ravel(-1 if low is None else low).astype(float)
        highs = np.ravel(1 if high is None else high).astype(float)
        sizes = {len(lows), len(highs)}
        if len(sizes - {1}) < 2:
            lows, highs = np.broadcast_arrays(lows, highs)
        vars(self).update(
            shape=tuple(np.ravel(shape).tolist()),
            low=tuple(lows.tolist()),
            high=tuple(highs.tolist()),
            dtype=np.dtype(dtype).name,
            has_range=high is not None,
        )
        if min(self.shape, default=0) < 1:
            raise RaydqnError(f"Values needs a shape of positive sizes, not {self.shape}")
        if sizes - {1, self.size} or not np.all(np.isfinite(highs - lows) & (lows < highs)):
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
        vars(self).update(counts=tuple(map(int, np.ravel(counts))))
        if min(self.counts, default=0) < 1:
            raise RaydqnError(f"Categories needs a positive count for each code, not {counts}")

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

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
    # How the flags are arranged, as in (8, 8) for a board. Only a network of your own reads it.
    axes: Sequence[int] = field(default=(), compare=False)
    dtype = "uint8"

    @property
    def shape(self) -> tuple[int, ...]:
        """As users see them: one element for each flag."""
        return (self.count,)

    @property
    def size(self) -> int:
        return (self.count + 7) // 8

    @property
    def features(self) -> int:
        return self.count


Observation: TypeAlias = Values | Categories | Flags
_KINDS = {kind.__name__: kind for kind in (Values, Categories, Flags)}


@dataclass(frozen=True)
class Part:
    """One array of a Gymnasium observation. If discrete, each code has a start and a count."""

    path: tuple[str | int, ...]  # the keys and indices that lead to it
    shape: tuple[int, ...]
    starts: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return ".".join(map(str, ("observation", *self.path)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Part":
        fields: dict[str, Any] = {name: tuple(items) for name, items in stored.items()}
        return Part(**fields)


@dataclass(frozen=True)
class Spaces:
    """All that a policy needs to know about its environment."""

    observation: Observation
    actions: int  # how many; of a compound action, the options of all its choices together
    masked: bool = False
    observation_is_mask: bool = False
    parts: tuple[Part, ...] = ()  # of a Gymnasium environment, which `observation` joins
    first_action: int = 0
    action_parts: tuple[ActionPart, ...] = ()  # of a compound action
    players: int = field(default=1, compare=False)  # who take turns in a lane
    agents: int = field(default=1, compare=False)  # who act at once, each in a lane
    stacked: int = field(default=1, compare=False)  # steps that an observation shows, in turn
    action: ActionSpace = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        single = ActionPart((), (), "int64", (self.first_action,), (self.actions,))
        vars(self).update(action=ActionSpace(self.action_parts or [single]))

    @staticmethod
    def of(observation: Observation, action: ActionSpace, *more: Any, **named: Any) -> "Spaces":
        if action.is_single:
            named["first_action"] = action.parts[0].starts[0]
        else:
            named["action_parts"] = action.parts
        return Spaces(observation, action.options, *more, **named)

    def showing(self, observation: Observation) -> "Spaces":
        return replace(self, observation=observation)

    @property
    def mask_bytes(self) -> int:
        """The size of a mask that is stored apart from the observation."""
        return Flags(self.actions).size if self.masked and not self.observation_is_mask else 0

    def to_json(self) -> dict[str, Any]:
        fields = {k: v for k, v in vars(self.observation).items() if k != "has_range"}
        observation = {"kind": type(self.observation).__name__, **fields}
        stored = {name: item for name, item in vars(self).items() if name != "action"}
        return stored | {
            "observation": observation,
            "parts": list(map(asdict, self.parts)),
            "action_parts": [part.to_json() for part in self.action_parts],
        }

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Spaces":
        fields = dict(stored["observation"])
        observation = _KINDS[fields.pop("kind")](**fields)
        parts = tuple(map(Part.from_json, stored.get("parts", ())))
        action_parts = tuple(map(ActionPart.from_json, stored.get("action_parts", ())))
        return Spaces(
            **{**stored, "observation": observation, "parts": parts, "action_parts": action_parts}
        )


def rescaled(observation: Observation, options: Mapping[str, Any]) -> Observation:
    """`observation`, with the range that the options give it, if they do."""
    given = [name for name in Values.OPTIONS if name in options]
    if not given:
        return observation
    if not isinstance(observation, Values) or len(given) < 2:
        raise RaydqnError(f"{' and '.join(Values.OPTIONS)} go together, and only with Values")
    low, high = (coerce(f"options.{name}", options[name], tuple[float, ...]) for name in given)
    try:
        return Values(observation.shape, low, high, observation.dtype)
    except RaydqnError as error:
        raise RaydqnError(f"options.{' and options.'.join(given)} do not fit: {error}") from error


def index_dtype(count: int) -> str:
    """The narrowest type for `range(count)`."""
    return "uint8" if count <= 2**8 else "int16" if count <= 2**15 else "int32"


def get_flag(flags: Any, index: int) -> bool:
    return bool((flags[index >> 3] >> (index & 7)) & 1)


def set_flag(flags: Any, index: int, on: bool) -> None:
    bit = 1 << (index & 7)
    flags[index >> 3] = (flags[index >> 3] & (255 - bit)) | (bit if on else 0)
