"""Who takes part in a game: one player, or two in turns."""

from typing import Any

import numpy as np

from raydqn.base.errors import RaydqnError


def players_of(env: Any) -> int:
    """A game for one may use the names `players` and `player` for things of its own."""
    name, count = type(env).__name__, getattr(env, "players", None)
    takes_turns = callable(getattr(env, "player", None))
    if not isinstance(count, int | np.integer) or count == 1 or not (count == 2 or takes_turns):
        return 1
    if count != 2:
        raise RaydqnError(f"{name}.players must be 1 or 2, not {count}")
    if not takes_turns:
        raise RaydqnError(
            f"{name} has players = 2, so it needs a method player(self) that returns who moves "
            "now, 0 or 1"
        )
    return 2
