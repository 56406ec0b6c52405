"""A person plays a game for two against a policy, in the terminal."""

import textwrap
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch

from raydqn.base.errors import RaydqnError
from raydqn.envs.parts import shown_action
from raydqn.kernels.actions import ActionSpace
from raydqn.kernels.batch import Batch
from raydqn.kernels.episodes import Seeds
from raydqn.learner.play import Player, until_played

_LONGEST_LIST = 400  # characters


def duel(envs: Batch, policy: Player, side: int, seeds: Seeds) -> Iterator[str]:
    """What to print. The person is player `side`, and is asked for moves on standard input."""
    if envs.spaces.players != 2:
        raise RaydqnError("--play needs a game with players = 2")
    space = envs.spaces.action
    for _ in until_played(envs, seeds, 1):
        if envs.turns.mover[0] != side:
            actions = policy()
            yield f"The policy plays {shown_action(space, actions[0])}."
        else:
            yield f"\n{envs.render(0)}\n"
            try:
                actions = torch.from_numpy(_asked_move(space, envs.legal_actions()[0])[None])
            except EOFError:
                yield "You left the game."
                return
        envs.step(actions)
    earned = 0 - envs.episodes.returns.item() if side else envs.episodes.returns.item()
    outcome = "You win" if earned > 0 else "You lose" if earned < 0 else "It is a draw"
    ending = " at the time limit" if envs.truncated[0] else ""
    yield f"\n{envs.render(0)}\n\n{outcome}{ending}, with a return of {earned:.7g}."


def _asked_move(space: ActionSpace, legal: np.ndarray) -> np.ndarray:
    """Each choice and each value is a question of its own."""
    row = np.zeros(space.size, space.dtype)
    for placed in space.placed_parts:
        part = placed.part
        for index in range(part.size):
            name = "move" if space.is_single else part.name + f"[{index}]" * (part.size > 1)
            if placed.has_codes:
                flags = legal[placed.flags[index] : placed.flags[index + 1]]
                row[placed.start + index] = _asked_option(name, np.flatnonzero(flags).tolist())
            else:
                row[placed.start + index] = _asked_value(name, part.low[index], part.high[index])
    return row.reshape(space.shape)


def _asked_option(name: str, legal: list[int]) -> int:
    answers = {str(option): option for option in legal}
    listed = textwrap.shorten(" ".join(answers), _LONGEST_LIST, placeholder=" ...")
    while (answer := _answer(name, listed)) not in answers:
        print(f"{answer[:20]!r} is not a legal move.")
    return answers[answer]


def _asked_value(name: str, low: float, high: float) -> float:
    while True:
        answer = _answer(name, f"from {low:g} to {high:g}")
        with suppress(ValueError):
            if low <= float(answer) <= high:
                return float(answer)
        print(f"{answer[:20]!r} is not a number within those bounds.")


def _answer(name: str, allowed: str) -> str:
    """It raises `EOFError` if the person has had enough."""
    answer = input(f"Your {name} ({allowed}, or q to quit): ").strip().lower()
    if answer in ("q", "quit"):
        raise EOFError
    return answer
