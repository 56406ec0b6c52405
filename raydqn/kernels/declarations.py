"""Reads and checks what an environment declares as its spaces, and asks its `legal`."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from raydqn.base.errors import RaydqnError
from raydqn.kernels.actions import ActionPart, ActionSpace, PlacedPart
from raydqn.kernels.nests import Path
from raydqn.kernels.spaces import Categories, Flags, Mixed, Observation, Values, set_flag

MOST_OPTIONS, MOST_IN_A_ROW = 2**20, 2**12


def observation_space(owner: str, declared: Any) -> Observation:
    if isinstance(declared, Observation):
        return declared
    kinds = "a Values, a Categories or a Flags"
    if not _has_names(declared):
        raise RaydqnError(
            f"{owner}.observation must be {kinds}, or a dictionary from names to these"
        )
    for name, part in declared.items():
        if not isinstance(part, Values | Categories | Flags):
            raise RaydqnError(f"{owner}.observation[{name!r}] must be {kinds}")
        if isinstance(part, Flags) and math.prod(part.axes or [part.count]) != part.count:
            raise RaydqnError(f"{owner}.observation[{name!r}] has axes that do not hold its flags")
    return Mixed.of(declared)


def _has_names(declared: Any) -> bool:
    return isinstance(declared, Mapping) and {type(key) for key in declared} == {str}


def action_space(owner: str, declared: Any) -> ActionSpace:
    if isinstance(declared, ActionSpace):
        return declared
    if _has_names(declared):
        named = {(key,): item for key, item in declared.items()}
    else:
        named = {(): declared}
    return checked_size(owner, [_part(owner, path, item) for path, item in named.items()])


def checked_size(owner: str, parts: list[ActionPart]) -> ActionSpace:
    options = sum(sum(part.counts) for part in parts)
    if sum(part.size for part in parts) > MOST_IN_A_ROW or options > MOST_OPTIONS:
        raise RaydqnError(
            f"an action of {owner} may have {MOST_IN_A_ROW:,} choices and values, with "
            f"{MOST_OPTIONS:,} options in all"
        )
    space = ActionSpace(parts)
    if not space.values and space.options == space.choices:
        raise RaydqnError(f"{owner} has only one action, so there is nothing to learn")
    return space


def _part(owner: str, path: Path, declared: Any) -> ActionPart:
    if isinstance(declared, int | np.integer) and 2 <= declared <= MOST_OPTIONS:
        return ActionPart(path, (), "int64", (0,), (int(declared),))
    if isinstance(declared, Categories):
        return ActionPart(path, declared.shape, "int64", (0,) * declared.size, declared.counts)
    if isinstance(declared, Values):
        low, high = np.broadcast_to((declared.low, declared.high), (2, declared.size))
        is_whole = np.dtype(declared.dtype).kind != "f"
        if is_whole:
            low, high = np.ceil(low), np.floor(high)
        if (low > high).any():
            raise RaydqnError(f"{owner}.actions has bounds with no whole number between them")
        dtype = "int64" if is_whole else "float64"
        return ActionPart(path, declared.shape, dtype, (), (), (*low.tolist(),), (*high.tolist(),))
    kinds = f"a whole number from 2 to {MOST_OPTIONS:,}, a Values or a Categories"
    if path:
        raise RaydqnError(f"{owner}.actions[{path[0]!r}] must be {kinds}")
    raise RaydqnError(f"{owner}.actions must be {kinds}, or a dictionary from names to these")


def check_legal(
    owner: str, legal: Callable[..., bool], space: ActionSpace, first: list[str]
) -> None:
    if not space.choices:
        raise RaydqnError(
            f"{owner}.legal has no choice to rule on, since its actions are all Values; "
            "limit them in step"
        )
    names = ["action"] if space.is_single else ["choice", "option"]
    names = [*first, "name", *names] if space.parts[0].path else [*first, *names]
    if not accepts(legal, *names):
        raise RaydqnError(f"for its actions, {owner} needs legal(self, {', '.join(names)})")


def accepts(method: Any, *arguments: str) -> bool:
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return False
    return True


def write_mask(game: Any, placed_parts: tuple[PlacedPart, ...], mask: Any) -> None:
    """The packed flags of a compound action. This also runs inside kernels."""
    placed = placed_parts[0]
    if placed.has_codes:
        for choice in range(placed.stop - placed.start):
            for option in range(placed.counts[choice]):
                is_legal = game.legal(*placed.part.path, choice, option)
                set_flag(mask, placed.flags[choice] + option, bool(is_legal))
    if len(placed_parts) > 1:
        write_mask(game, placed_parts[1:], mask)
