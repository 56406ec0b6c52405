"""One move of Drop7, as a pure function that kernels and plain Python can both call."""

import math
from collections.abc import Callable
from typing import Any

from raydqn.kernels.envs.drop7.board import (
    FLOOR,
    TOP,
    Board,
    beside,
    covers,
    first_in_reading_order,
    landing,
    matching,
    occupied,
    put,
    without,
)

Tally = tuple[int, int, int, int]  # points, discs cleared, covers opened, waves
Reveal = Callable[[Any, int], int]

MOVES_PER_RISE = 5
RISE_POINTS = 17_000
EMPTY_BOARD_POINTS = 70_000
# A wave clears a disc or more, and a move has at most 49 + 7 of them.
_WAVE_POINTS = tuple(math.isqrt(49 * wave**5) for wave in range(57))


def move(
    board: Board, disc: int, phase: int, column: int, reveal: Reveal, key: Any
) -> tuple[Board, int, Tally]:
    """Drop `disc` into an open column, `phase` moves before the rise.

    A cover that opens after `n` others gets the code `reveal(key, n)`, so a search can bring its
    own random numbers. Gives the new board, the new phase and the move's tally.
    """
    board = put(board, landing(occupied(board), column), disc)
    phase -= 1
    points = clears = reveals = waves = 0
    # Both cascades share one loop, which keeps the threads of a GPU warp together.
    while True:
        matched = matching(board)
        if matched:
            board, reveals = _hit_covers(board, matched, reveals, reveal, key)
            board = without(board, matched)
            waves += 1
            clears += matched.bit_count()
            points += matched.bit_count() * _WAVE_POINTS[waves]
            continue
        if not occupied(board):
            points += EMPTY_BOARD_POINTS
        if phase or occupied(board) & TOP:
            return board, phase, (points, clears, reveals, waves)
        board = risen(board)
        phase = MOVES_PER_RISE
        points += RISE_POINTS


def first_board() -> Board:
    return 0, 0, 0, FLOOR


def risen(board: Board) -> Board:
    """The top row must be empty."""
    return board[0] << 1, board[1] << 1, board[2] << 1, board[3] << 1 | FLOOR


def is_over(board: Board, phase: int) -> bool:
    """After a move: its rise was blocked, or no column is open."""
    return phase == 0 or occupied(board) & TOP == TOP


def is_open(board: Board, column: int) -> bool:
    return landing(occupied(board), column) != 0


def _hit_covers(
    board: Board, matched: int, reveals: int, reveal: Reveal, key: Any
) -> tuple[Board, int]:
    once, twice = beside(matched)
    hit = covers(board) & once
    opening = hit & (twice | board[0])
    board = (board[0] | hit) & ~opening, board[1], board[2], board[3] & ~opening
    while opening:
        cell = first_in_reading_order(opening)
        board = put(board, cell, reveal(key, reveals))
        opening ^= cell
        reveals += 1
    return board, reveals
