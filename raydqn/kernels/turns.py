"""Whose move it is in each lane of a game for two players."""

from typing import Any

import torch


class Turns:
    def __init__(self, lanes: int, device: torch.device) -> None:
        self.mover: Any = torch.zeros(lanes, dtype=torch.int64, device=device)  # 0 or 1
        self.moves: Any = torch.zeros_like(self.mover)  # made in this episode
        self.passed: Any = torch.zeros_like(self.mover, dtype=torch.bool)  # by the last move

    # The methods below run inside kernels, or as plain Python.

    def begin(self, lane: int, game: Any) -> None:
        self.mover[lane], self.moves[lane] = mover_of(game), 0

    def advance(self, lane: int, game: Any, reward: float, terminated: bool) -> float:
        """Follow a move, and give its reward as player 0 sees it."""
        moved = int(self.mover[lane])
        mover = moved if terminated else mover_of(game)
        self.mover[lane], self.passed[lane] = mover, mover != moved
        self.moves[lane] += 1
        return -float(reward) if moved else float(reward)


def mover_of(game: Any) -> int:
    player = game.player()
    if player != 0 and player != 1:
        raise ValueError("player() must return 0 or 1")
    return int(player)
