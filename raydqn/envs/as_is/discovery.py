"""Finds out what a Gymnasium environment keeps from step to step."""

from typing import Any

import numpy as np

from raydqn.base.errors import CompileError
from raydqn.envs.as_is.adapter import Adapter
from raydqn.envs.as_is.contents import place_of
from raydqn.envs.as_is.guest import Guest
from raydqn.kernels.compiler.lowering.entry import TooLarge, lower
from raydqn.kernels.compiler.program import Program
from raydqn.kernels.named import Named
from raydqn.kernels.spaces import Spaces
from raydqn.kernels.states import GameStates

_MOST_WORDS = 2**15  # of one game's state
_MOST_ROUNDS = 16  # of lowering, until the state is known


def learn_state(guest: Guest, spaces: Spaces) -> None:
    """Lower `reset` and `step` until the guest knows all that they keep."""
    for _ in range(_MOST_ROUNDS):
        lessons, errors = (guest.pool.lessons, bool(guest.doubts)), []
        games = GameStates(Adapter(guest, spaces, 1), 1, "meta")
        for function in (_try_reset, _try_step):
            try:
                program = Program()
                lower(program, function, [], [program.lift(games, "games")])
            except CompileError as error:
                errors.append(error)
        if (guest.pool.lessons, bool(guest.doubts)) == lessons or guest.words() > _MOST_WORDS:
            break
    else:
        raise CompileError("its state takes ever new forms")
    if guest.words() > _MOST_WORDS:
        largest = max(guest.variables.values(), key=lambda variable: variable.slot.words())
        raise TooLarge(
            f"{place_of(guest.env)}: one game's state takes {8 * guest.words():,} bytes, mostly "
            f"for {largest.name}, and {8 * _MOST_WORDS:,} is the most"
        )
    if errors:
        raise errors[0]


def _try_reset(lane: int, games: Any) -> None:
    games[lane].reset()


def _try_step(lane: int, games: Any) -> None:
    space = games[lane].actions
    games[lane].step(space.given(lane if space.is_single else np.full(space.size, lane), Named))
