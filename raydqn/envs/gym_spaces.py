"""A Gymnasium environment's spaces, in the form that policies and records use."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as gym_spaces

from raydqn.base.errors import RaydqnError, unknown
from raydqn.envs.gym_atari import stacked_screens
from raydqn.kernels.actions import ActionPart, ActionSpace
from raydqn.kernels.declarations import checked_size
from raydqn.kernels.nests import Path
from raydqn.kernels.spaces import Categories, Flags, Observation, Part, Piece, Spaces, Values

_FEW_INTEGERS = 32  # in a Box of actions are choices, and more are rounded values
_WIDEST_BOUNDS = 1e4  # wider ones stand for "unbounded", and say nothing about the scale
_MOST_FEATURES = 2**22
_NARROW = {"bool": "uint8", "uint8": "uint8", "int8": "int8", "int16": "int16"}
_CODES = gym_spaces.Discrete | gym_spaces.MultiDiscrete
_NUMBERS = gym_spaces.Box | gym_spaces.MultiBinary
ARRAYS = _CODES | _NUMBERS


def spaces_of(env: gymnasium.Env[Any, Any], leave_out: Sequence[str] = ()) -> Spaces:
    """Without masks, which only play can show."""
    observation, parts = observation_of(env, leave_out)
    return Spaces.of(observation, action_of(env), parts=parts, stacked=stacked_screens(env))


def action_of(env: gymnasium.Env[Any, Any]) -> ActionSpace:
    parts = [_action_part(*leaf) for leaf in _walk(declared(env, "action_space"), ())]
    return checked_size(type(env.unwrapped).__name__, parts)


def observation_of(
    env: gymnasium.Env[Any, Any], leave_out: Sequence[str] = ()
) -> tuple[Observation, tuple[Part, ...]]:
    parts: dict[Part, Any] = {}
    for path, space in leaves(env, leave_out).items():
        if isinstance(space, _CODES):
            parts[_codes(path, space)] = space
        elif isinstance(space, _NUMBERS):
            parts[Part(path, space.shape)] = space
        elif not (path and is_text(space)):
            advice = f", or leave it out with --options.leave-out {dotted(path)}" if path else ""
            raise RaydqnError(
                f"the space of {Part(path, ()).name} is {type(space).__name__}, which is not "
                "supported; use Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or "
                f"a Tuple{advice}"
            )
    if not parts:
        raise RaydqnError("the observations hold no numbers for a policy to read")
    pieces: tuple[Piece, ...] = ()
    if len(parts) > 1 and any(len(part.shape) > 1 for part in parts):  # which may be a grid
        pieces = Piece.in_a_row({dotted(p.path): _alone(p, space) for p, space in parts.items()})
    return _joined(parts, pieces), tuple(parts)


def _alone(part: Part, space: Any) -> Any:
    if isinstance(space, gym_spaces.MultiBinary):
        return Flags(part.size, axes=part.shape)
    return _joined({part: space})


def declared(env: gymnasium.Env[Any, Any], name: str) -> Any:
    if not isinstance(space := getattr(env, name, None), gymnasium.Space):
        raise RaydqnError(f"{type(env.unwrapped).__name__}.{name} must be a gymnasium.Space")
    return space


def leaves(env: gymnasium.Env[Any, Any], leave_out: Sequence[str] = ()) -> dict[Path, Any]:
    """The innermost spaces of the observation, by the keys and indices that lead to each."""
    found = dict(_walk(declared(env, "observation_space"), ()))
    names = {path: {dotted(path[: end + 1]) for end in range(len(path))} for path in found}
    for name in leave_out:
        if name not in (valid := sorted(set().union(*names.values()))):
            raise unknown("key in options.leave_out:", name, valid)
    return {path: space for path, space in found.items() if names[path].isdisjoint(leave_out)}


def is_text(space: Any) -> bool:
    return space.dtype is not None and space.dtype.kind == "U"


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _walk(space: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, gym_spaces.Dict | gym_spaces.Tuple):
        items = space.items() if isinstance(space, gym_spaces.Dict) else enumerate(space)
        for key, inner in items:
            yield from _walk(inner, (*path, key))
    else:
        yield path, space


def _codes(path: Path, space: Any) -> Part:
    counts = space.n if isinstance(space, gym_spaces.Discrete) else space.nvec
    starts, counts = (tuple(np.ravel(numbers).tolist()) for numbers in (space.start, counts))
    return Part(path, space.shape or (), starts, counts)


def _action_part(path: Path, space: Any) -> ActionPart:
    if not isinstance(space, ARRAYS):
        raise RaydqnError(
            f"the action space {space!s:.100} is not supported; use Box, Discrete, MultiDiscrete "
            "or MultiBinary, alone or in a Dict or a Tuple"
        )
    assert space.dtype is not None
    shape, dtype = space.shape or (), space.dtype.name
    if isinstance(space, _CODES):
        codes = _codes(path, space)
        return ActionPart(path, shape, dtype, codes.starts, codes.counts)
    box: Any = gym_spaces.flatten_space(space)
    low, high = box.low.astype(float), box.high.astype(float)
    if space.dtype.kind != "f" and (high - low).max() < _FEW_INTEGERS:
        starts, counts = ((*x.astype(int).tolist(),) for x in (low, high - low + 1))
        return ActionPart(path, shape, dtype, starts, counts)
    return ActionPart(path, shape, dtype, (), (), (*low.tolist(),), (*high.tolist(),))


def _joined(parts: Mapping[Part, Any], pieces: Sequence[Piece] = ()) -> Observation:
    features = sum(sum(part.counts) or part.size for part in parts)
    if features > _MOST_FEATURES:
        raise RaydqnError(
            f"the observations have {features} features; the most is {_MOST_FEATURES}"
        )
    if all(part.counts for part in parts):
        return Categories([count for part in parts for count in part.counts])
    boxes: list[Any] = [gym_spaces.flatten_space(space) for space in parts.values()]
    low = np.concatenate([box.low for box in boxes]).astype(float)
    high = np.concatenate([box.high for box in boxes]).astype(float)
    shape: tuple[int, ...] = (features,)
    dtype = "float32"
    if len(parts) == 1:
        [(part, space)] = parts.items()
        shape, dtype = part.shape or shape, _NARROW.get(space.dtype.name, dtype)
    if not np.all(high <= low + _WIDEST_BOUNDS) or not np.isfinite(low).all():
        return Values(shape, dtype=dtype, pieces=pieces)
    high = np.where(high > low, high, low + 1)
    if np.ptp(low) == np.ptp(high) == 0:
        low, high = low[0], high[0]
    return Values(shape, low, high, dtype, pieces)
