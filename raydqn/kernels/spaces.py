"""What an environment shows, in the narrow form in which it is stored and sent."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from raydqn.base.coercion import coerce
from raydqn.base.errors import RaydqnError
from raydqn.kernels.actions import ActionPart, ActionSpace

_MOST_RANGES = 256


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
    pieces: "tuple[Piece, ...]" = field(compare=False, repr=False)  # if it joins several parts

    def __init__(
        self,
        shape: int | Sequence[int],
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        dtype: DTypeLike = np.float32,
        pieces: "Sequence[Piece]" = (),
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
            pieces=tuple(pieces),
        )
        if min(self.shape, default=0) < 1:
            raise RaydqnError(f"Values needs a shape of positive sizes, not {self.shape}")
        if wrong := sizes - {1, self.size}:
            raise RaydqnError(
                f"Values needs one bound for all or {self.size} of each, not {max(wrong)}"
            )
        if (unfit := ~(np.isfinite(highs - lows) & (lows < highs))).any():
            raise RaydqnError(
                "Values needs finite bounds with low < high, "
                f"not {lows[unfit][0]:g} and {highs[unfit][0]:g}"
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
    # How the flags are arranged, as in (8, 8) for a board. A dictionary's part with axes is a grid.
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


@dataclass(frozen=True)
class Piece:
    """One part of an observation, and its columns among a network's features."""

    name: str
    space: Values | Categories | Flags
    start: int

    @staticmethod
    def in_a_row(spaces: Mapping[str, Values | Categories | Flags]) -> "tuple[Piece, ...]":
        starts = itertools.accumulate((space.features for space in spaces.values()), initial=0)
        return tuple(map(Piece, spaces, spaces.values(), starts))

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.space.features)

    @property
    def field(self) -> str:
        """Its name in a stored record."""
        return f"from_{self.start}"

    @property
    def ranges(self) -> int:
        """Each of a few numbers has a meaning and a range of its own, and all else shares one."""
        is_vector = isinstance(self.space, Values) and len(self.space.shape) == 1
        return self.space.size if is_vector and self.space.size <= _MOST_RANGES else 1

    @property
    def part(self) -> "Part":
        counts = self.space.counts if isinstance(self.space, Categories) else ()
        return Part((self.name,), self.space.shape, (0,) * len(counts), counts)


@dataclass(frozen=True)
class Mixed:
    """A dictionary of parts. Each is stored in its own narrow form, side by side in one record."""

    pieces: tuple[Piece, ...]
    joined: (
        Values  # the parts end to end with codes one-hot, which is what a network's inputs scale
    )
    dtype = "int64"  # a row is copied word by word

    @staticmethod
    def of(spaces: Mapping[str, Values | Categories | Flags]) -> "Mixed":
        pieces = Piece.in_a_row(spaces)
        ends = np.full((2, pieces[-1].columns.stop), [[-1.0], [1.0]])
        for piece in pieces:
            if isinstance(piece.space, Values):
                ends[:, piece.columns] = piece.space.low, piece.space.high
        dtype = np.result_type(np.float32, *(space.dtype for space in spaces.values()))
        return Mixed(pieces, Values(ends.shape[1], ends[0], ends[1], dtype, pieces))

    @cached_property
    def record(self) -> np.dtype[Any]:
        formats = [np.dtype((piece.space.dtype, (piece.space.size,))) for piece in self.pieces]
        *offsets, size = itertools.accumulate((-(-f.itemsize // 8) * 8 for f in formats), initial=0)
        names = [piece.field for piece in self.pieces]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.joined.shape

    @property
    def size(self) -> int:
        return self.record.itemsize // 8

    @property
    def features(self) -> int:
        return self.joined.size


Observation: TypeAlias = Values | Categories | Flags | Mixed
_KINDS = {kind.__name__: kind for kind in (Values, Categories, Flags)}


def flat(observation: Observation) -> Values | Categories | Flags:
    """The one array that a network's inputs come from."""
    return observation.joined if isinstance(observation, Mixed) else observation


def pieces_of(observation: Observation) -> tuple[Piece, ...]:
    return getattr(observation, "pieces", ())


def described(observation: Observation) -> str:
    if isinstance(observation, Mixed):
        return ", ".join(f"{p.part.name} ({described(p.space)})" for p in observation.pieces)
    return f"{' x '.join(map(str, observation.shape))} {type(observation).__name__}"


def _to_json(observation: Observation) -> dict[str, Any]:
    pieces = {piece.name: _to_json(piece.space) for piece in pieces_of(observation)}
    fields = {k: v for k, v in vars(flat(observation)).items() if k not in ("has_range", "pieces")}
    return {"kind": type(observation).__name__, **fields} | (
        {"pieces": [*pieces.items()]} if pieces else {}
    )


def _from_json(stored: Mapping[str, Any]) -> Any:
    fields = dict(stored)
    if "pieces" in fields:
        fields["pieces"] = Piece.in_a_row({name: _from_json(x) for name, x in fields["pieces"]})
    if (kind := fields.pop("kind")) == Mixed.__name__:
        return Mixed(fields["pieces"], Values(**fields))
    return _KINDS[kind](**fields)


@dataclass(frozen=True)
class Part:
    """One array of an observation. If discrete, each code has a start and a count."""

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
    parts: tuple[Part, ...] = ()  # of a dictionary or of Gymnasium's, which `observation` joins
    first_action: int = 0
    action_parts: tuple[ActionPart, ...] = ()  # of a compound action
    players: int = field(default=1, compare=False)  # who take turns in a lane
    agents: int = field(default=1, compare=False)  # who act at once, each in a lane
    stacked: int = field(default=1, compare=False)  # steps that an observation shows, in turn
    action_scale: tuple[float, ...] = field(default=(), compare=False)  # as a policy has it
    action: ActionSpace = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        single = ActionPart((), (), "int64", (self.first_action,), (self.actions,))
        vars(self).update(action=ActionSpace(self.action_parts or [single], self.action_scale))

    @staticmethod
    def of(observation: Observation, action: ActionSpace, *more: Any, **named: Any) -> "Spaces":
        if action.is_single:
            named["first_action"] = action.parts[0].starts[0]
        else:
            named["action_parts"] = action.parts
        return Spaces(observation, action.options, *more, **named)

    def showing(self, observation: Observation) -> "Spaces":
        return replace(self, observation=observation)

    def with_action_scale(self, scales: tuple[float, ...]) -> "Spaces":
        if len(scales) not in (0, self.action.values, min(self.action.values, 1)):
            raise RaydqnError(
                f"network.action_scale has {len(scales)} numbers, "
                f"and an action has {self.action.values} continuous values"
            )
        return replace(self, action_scale=scales) if scales else self

    @property
    def mask_bytes(self) -> int:
        """The size of a mask that is stored apart from the observation."""
        return Flags(self.actions).size if self.masked and not self.observation_is_mask else 0

    def to_json(self) -> dict[str, Any]:
        stored = {k: v for k, v in vars(self).items() if k not in ("action", "action_scale")}
        return stored | {
            "observation": _to_json(self.observation),
            "parts": list(map(asdict, self.parts)),
            "action_parts": [part.to_json() for part in self.action_parts],
        }

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Spaces":
        observation = _from_json(stored["observation"])
        parts = tuple(map(Part.from_json, stored.get("parts", ())))
        action_parts = tuple(map(ActionPart.from_json, stored.get("action_parts", ())))
        return Spaces(
            **{**stored, "observation": observation, "parts": parts, "action_parts": action_parts}
        )


def rescaled(observation: Observation, options: Mapping[str, Any]) -> Observation:
    """`observation`, with the range that the options give it, if they do.

    For one in parts, they may be short, with as many numbers for each as `Piece.ranges` says.
    """
    given = [name for name in Values.OPTIONS if name in options]
    if not given:
        return observation
    if not isinstance(values := flat(observation), Values) or len(given) < 2:
        raise RaydqnError(f"{' and '.join(Values.OPTIONS)} go together, and only with Values")
    low, high = (coerce(f"options.{name}", options[name], tuple[float, ...]) for name in given)
    repeats = [p.space.features // p.ranges for p in values.pieces for _ in range(p.ranges)]
    ends = (np.repeat(end, repeats) if len(end) == len(repeats) else end for end in (low, high))
    try:
        values = Values(values.shape, next(ends), next(ends), values.dtype, values.pieces)
    except RaydqnError as error:
        raise RaydqnError(f"options.{' and options.'.join(given)} do not fit: {error}") from error
    return replace(observation, joined=values) if isinstance(observation, Mixed) else values


def index_dtype(count: int) -> str:
    """The narrowest type for `range(count)`."""
    return "uint8" if count <= 2**8 else "int16" if count <= 2**15 else "int32"


def get_flag(flags: Any, index: int) -> bool:
    return bool((flags[index >> 3] >> (index & 7)) & 1)


def set_flag(flags: Any, index: int, on: bool) -> None:
    bit = 1 << (index & 7)
    flags[index >> 3] = (flags[index >> 3] & (255 - bit)) | (bit if on else 0)
