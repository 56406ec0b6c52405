"""What a policy sees: the board that each column leads to, and then the present one.

Each of these eight views is `PLANES` planes of seven bytes, one for each column, and then notes
on the move that led there and on the move that can follow. All are drawn from the side that
makes a position and its mirror image look the same. Counts are written in unary.
"""

from typing import Any

from raydqn.kernels.envs.drop7.board import (
    BLANK,
    CRACKED,
    SIZE,
    TOP,
    Board,
    canonical,
    column_runs,
    covers,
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
from raydqn.kernels.envs.drop7.rules import (
    EMPTY_BOARD_POINTS,
    MOVES_PER_RISE,
    is_open,
    is_over,
    move,
    risen,
)

PLANES = BLANK + 4
VIEWS = SIZE + 1
_MOVE_NOTES, _CHANCE_NOTES, _PROSPECT_NOTES = 6, 5, 2 * SIZE + 5
VIEW_BYTES = PLANES * SIZE + _MOVE_NOTES + _CHANCE_NOTES + _PROSPECT_NOTES
_PRESENT = SIZE * VIEW_BYTES
_FIRST_COLUMN = PLANES * SIZE + 1  # the first view's column, which tells whether all are mirrored
_NO_NUMBERS = -1  # in place of a sample: covers open as blanks


def write_views(out: Any, board: Board, disc: int, phase: int) -> None:
    board, flipped = upright(board)
    for view in range(VIEWS):
        column = SIZE - 1 - view if flipped else view
        shown, left, clears, hits, points = board, phase, 0, 0, 0
        played = view < SIZE and is_open(board, column)
        if played:
            shown, left, clears, hits, points = _try(board, disc, phase, column, _NO_NUMBERS)
        elif view < SIZE:
            left = 0  # a full column looks like a lost game
        at = _write_planes(out, view * VIEW_BYTES, shown)
        out[at] = 1 << left | is_over(shown, left) << 6 | (points >= EMPTY_BOARD_POINTS) << 7
        # Its column tells a view from an equal one, so that no tie favours the left.
        out[at + 1] = 1 << (column if view < SIZE else disc - 1)
        at = _write_count(out, at + 2, 2, clears)
        at = _write_count(out, at, 2, hits)

        # What the numbers under the opened covers add, summed over seven samples of them.
        more_clears = more_hits = losses = 0
        for sample in range(SIZE if played and holding(shown, BLANK) else 0):
            outcome = _try(board, disc, phase, column, sample)
            more_clears += outcome[2] - clears
            more_hits += outcome[3] - hits
            losses += is_over(outcome[0], outcome[1])
        at = _write_count(out, at, 2, (more_clears + 1) // 2)
        at = _write_count(out, at, 2, (more_hits + 1) // 2)
        at = _write_count(out, at, 1, losses)
        _write_prospects(out, at, shown, left)


def write_position(out: Any, board: Board, disc: int, phase: int) -> None:
    """Only those flags of `write_views` that `read_position` needs. The rest are zero."""
    board, flipped = upright(board)
    out[:] = 0
    at = _write_planes(out, _PRESENT, board)
    out[at], out[at + 1], out[_FIRST_COLUMN] = 1 << phase, 1 << disc - 1, 1 << (SIZE - 1) * flipped


def read_position(flags: Any) -> tuple[Board, int, int]:
    """The board, the disc and the phase."""
    board = 0, 0, 0, 0
    for plane in range(CRACKED):
        for column in range(SIZE):
            cells = int(flags[_PRESENT + plane * SIZE + column]) & 127
            board = put(board, cells << 8 * column, plane + 1)
    at = _PRESENT + PLANES * SIZE
    disc, phase = int(flags[at + 1]).bit_length(), (int(flags[at]) & 63).bit_length() - 1
    if not (1 <= disc <= SIZE and phase >= 1):
        raise ValueError("these flags are not an observation of Drop7")
    return (board if flags[_FIRST_COLUMN] == 1 else mirrored(board)), disc, phase


def upright(board: Board) -> tuple[Board, bool]:
    """The one of a board and its mirror image that leans left, and whether that is the image."""
    moment = 0
    for column in range(SIZE):
        moment += (column - SIZE // 2) * height(occupied(board), column)
    flipped = moment > 0 or (moment == 0 and canonical(board)[1])
    return (mirrored(board) if flipped else board), flipped


def about_to_match(board: Board) -> tuple[int, int]:
    """The discs that a drop into some column would match, and those that the rise would."""
    by_a_drop = 0
    for column in range(SIZE):
        by_a_drop |= matching(put(board, landing(occupied(board), column), BLANK))
    return by_a_drop, matching(risen(_without_top_row(board))) >> 1


def _try(
    board: Board, disc: int, phase: int, column: int, sample: int
) -> tuple[Board, int, int, int, int]:
    """A move's board and phase, its clears, its hits on covers and its points."""
    after, left, tally = move(board, disc, phase, column, _sampled_disc, sample)
    hits = _hits_needed(board) - _hits_needed(after) + 2 * SIZE * (left == MOVES_PER_RISE)
    return after, left, tally[1], hits, tally[0]


def _sampled_disc(sample: int, opened: int) -> int:
    """Over the seven samples, each cover shows each number once. None is the game's own."""
    return BLANK if sample < 0 else 1 + (sample * (1 + opened % 6) + opened) % SIZE


def _hits_needed(board: Board) -> int:
    return covers(board).bit_count() + (covers(board) & ~board[0]).bit_count()


def _write_planes(out: Any, at: int, board: Board) -> int:
    """A plane for each code, and four for discs: above their runs, and about to match."""
    cells, (by_a_drop, by_the_rise) = occupied(board), about_to_match(board)
    above = exceeding(board, column_runs(cells)), exceeding(board, row_runs(cells))
    for plane in range(PLANES):
        if plane < BLANK:
            bits = holding(board, plane + 1)
        else:
            bits = (above[0], above[1], by_a_drop, by_the_rise)[plane - BLANK]
        for column in range(SIZE):
            out[at + plane * SIZE + column] = bits >> 8 * column & 127
    return at + PLANES * SIZE


def _without_top_row(board: Board) -> Board:
    return board[0] & ~TOP, board[1] & ~TOP, board[2] & ~TOP, board[3] & ~TOP


def _write_prospects(out: Any, at: int, board: Board, phase: int) -> None:
    """For each disc that may come, the clears and hits of its strongest move that survives."""
    all_clears = all_hits = fatal_discs = useful_moves = 0
    for disc in range(1, SIZE + 1):
        best_clears, best_hits = -1, 0
        for column in range(SIZE):
            if phase and is_open(board, column):
                after, left, clears, hits, _ = _try(board, disc, phase, column, _NO_NUMBERS)
                if not is_over(after, left):
                    useful_moves += hits > 0
                    if clears + 2 * hits > best_clears + 2 * best_hits:
                        best_clears, best_hits = clears, hits
        at = _write_count(out, at, 1, best_clears)
        at = _write_count(out, at, 1, best_hits)
        all_clears += max(best_clears, 0)
        all_hits += best_hits
        fatal_discs += best_clears < 0
    at = _write_count(out, at, 1, all_clears // 6)
    at = _write_count(out, at, 2, (all_hits + 2) // 3)
    at = _write_count(out, at, 1, fatal_discs)
    _write_count(out, at, 1, useful_moves // 4)


def _write_count(out: Any, at: int, size: int, count: int) -> int:
    """Set the first `count` flags of `size` bytes, and give the place that follows them."""
    for byte in range(size):
        out[at + byte] = (1 << min(max(count - 8 * byte, 0), 8)) - 1
    return at + size
