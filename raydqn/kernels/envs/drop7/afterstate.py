"""What a value network sees of a board: four bytes of flags for each cell, column by column.

They describe the board as it stands and simulate no move. Mirror images look the same.
"""

from typing import Any

from raydqn.kernels.envs.drop7.board import (
    CRACKED,
    SIZE,
    SOLID,
    Board,
    beside,
    code_at,
    covers,
    height,
    occupied,
    row_runs,
)
from raydqn.kernels.envs.drop7.views import about_to_match, upright

CELL_BYTES = 4


def write_afterstate(out: Any, board: Board, phase: int) -> None:
    board = upright(board)[0]
    cells, by_a_cover = occupied(board), beside(covers(board))[0]
    ones, twos, fours = row_runs(cells)
    by_a_drop, by_the_rise = about_to_match(board)
    for column in range(SIZE):
        tall = height(cells, column)
        for row in range(SIZE):
            place, at = 8 * column + row, (SIZE * column + row) * CELL_BYTES
            code = code_at(board, place)
            kind = (code == SOLID) | (code == CRACKED) << 1 | (row == tall) << 2
            number = vertical = horizontal = 0
            if 0 < code < SOLID:
                number = 1 << code
                vertical = _gap(code - tall, 4) | (by_a_cover >> place & 1) << 7
                horizontal = _gap(code - code_at((ones, twos, fours, 0), place), 3)
                horizontal |= (by_a_drop >> place & 1) << 6 | (by_the_rise >> place & 1) << 7
            out[at] = number | (code > 0)
            out[at + 1] = kind | 4 << max(phase, 1)
            out[at + 2], out[at + 3] = vertical, horizontal


def _gap(gap: int, most: int) -> int:
    """One flag for a disc's number less its run, from -3 to `most`. At rest it is never 0."""
    return 1 << min(max(gap, -3), most) + 3 - (gap > 0)
