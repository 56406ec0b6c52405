"""What a policy sees: the board that each column leads to, and then the present one.

Each of these eight views is `PLANES` planes of seven bytes, one for each column, and then the
notes. All are drawn from the side that makes a position and its mirror image look the same.
"""

from typing import Any

from raydqn.kernels.envs.drop7.board import (
    BLANK,
    SIZE,
    Board,
    canonical,
    code_at,
    column_runs,
    exceeding,
    height,
    holding,
    landing,
    matching,
    mirrored,
    occupied,
    put,
    row_runs,
)
from raydqn.kernels.envs.drop7.rules import EMPTY_BOARD_POINTS, Tally, is_open, is_over, move

PLANES = BLANK + 4
VIEWS = SIZE + 1
VIEW_BYTES = PLANES * SIZE + 6


def write_views(out: Any, board: Board, disc: int, phase: int) -> None:
    flipped = _leans_right(board)
    if flipped:
        board = mirrored(board)
    for view in range(VIEWS):
        column = SIZE - 1 - view if flipped else view
        shown, left, tally = board, phase, (0, 0, 0, 0)
        if view < SIZE and is_open(board, column):
            shown, left, tally = move(board, disc, phase, column, _blank, 0)
        elif view < SIZE:
            left = 0  # a full column looks like a lost game
        start = view * VIEW_BYTES
        _write_planes(out, start, shown)
        # Its column tells a view from an equal one, so that no tie favours the left.
        choice = column if view < SIZE else disc - 1
        _write_notes(out, start + PLANES * SIZE, left, is_over(shown, left), choice, tally)


def _blank(key: int, opened: int) -> int:
    return BLANK


def _leans_right(board: Board) -> bool:
    moment = 0
    for column in range(SIZE):
        moment += (column - SIZE // 2) * height(occupied(board), column)
    return moment > 0 or (moment == 0 and canonical(board)[1])


def _write_planes(out: Any, start: int, board: Board) -> None:
    cells = occupied(board)
    ready, triggers = _one_drop_away(board)
    derived = exceeding(board, column_runs(cells)), exceeding(board, row_runs(cells))
    for plane in range(PLANES):
        if plane < BLANK:
            bits = holding(board, plane + 1)
        else:
            bits = (derived[0], derived[1], ready, triggers)[plane - BLANK]
        for column in range(SIZE):
            out[start + plane * SIZE + column] = bits >> 8 * column & 255


def _one_drop_away(board: Board) -> tuple[int, int]:
    """The discs that some drop would clear, and for each column a byte of what would match.

    Bit `n - 1` of that byte says that a dropped `n` would, and bit 7 that another disc would.
    """
    ready = triggers = 0
    for column in range(SIZE):
        cell = landing(occupied(board), column)
        if cell:
            dropped = put(board, cell, BLANK)
            cleared, runs = matching(dropped), row_runs(occupied(dropped))
            run = code_at((runs[0], runs[1], runs[2], 0), cell.bit_length() - 1)
            ready |= cleared
            triggers |= cell | (1 << run - 1 | (cleared != 0) << 7) << 8 * column
    return ready, triggers


def _write_notes(out: Any, start: int, phase: int, over: bool, choice: int, tally: Tally) -> None:
    points, clears, reveals, waves = tally
    out[start] = 1 << phase | over << 6 | (points >= EMPTY_BOARD_POINTS) << 7
    out[start + 1] = 1 << choice
    out[start + 2] = _unary(clears)
    out[start + 3] = _unary(clears - 8)
    out[start + 4] = _unary(reveals)
    out[start + 5] = _unary(waves)


def _unary(count: int) -> int:
    return (1 << min(max(count, 0), 8)) - 1
