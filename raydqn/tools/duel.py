"""A person plays a game for two against a policy, in the terminal."""

import textwrap
from collections.abc import Iterator

import numpy as np
import torch

from raydqn.base.errors import RaydqnError
from raydqn.kernels.batch import Batch
from raydqn.kernels.episodes import Seeds
from raydqn.learner.play import Player, until_played

_LONGEST_LIST = 400  # characters


def duel(envs: Batch, policy: Player, side: int, seeds: Seeds) -> Iterator[str]:
    """What to print. The person is player `side`, and is asked for moves on standard input."""
    if envs.spaces.players != 2:
        raise RaydqnError("--play needs a game with players = 2")
    if not (space := envs.spaces.action).is_single:
        raise RaydqnError(f"--play asks for one number, and a move here is {space.describe()}")
    for _ in until_played(envs, seeds, 1):
        if envs.turns.mover[0] != side:
            actions = policy()
            yield f"The policy plays {actions[0].tolist()}."
        else:
            yield f"\n{envs.render(0)}\n"
            if (action := _asked(np.flatnonzero(envs.legal_actions()[0]).tolist())) is None:
                yield "You left the game."
                return
            actions = torch.tensor([action])
        envs.step(actions)
    earned = 0 - envs.episodes.returns.item() if side else envs.episodes.returns.item()
    outcome = "You win" if earned > 0 else "You lose" if earned < 0 else "It is a draw"
    ending = " at the time limit" if envs.truncated[0] else ""
    yield f"\n{envs.render(0)}\n\n{outcome}{ending}, with a return of {earned:.7g}."


def _asked(legal: list[int]) -> int | None:
    """None if the person has had enough."""
    answers = {str(action): action for action in legal}
    listed = textwrap.shorten(" ".join(answers), _LONGEST_LIST, placeholder=" ...")
    while True:
        try:
            answer = input(f"Your move ({listed}, or q to quit): ").strip().lower()
        except EOFError:
            return None
        if answer in answers or answer in ("q", "quit"):
            return answers.get(answer)
        print(f"{answer[:20]!r} is not a legal move.")
