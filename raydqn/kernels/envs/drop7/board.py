"""A board as four bit planes, so that one operation works on all 49 cells.

Plane `i` holds bit `i` of each cell's code. In a plane, byte `c` is column `c`, with the floor in
its lowest bit. The highest bit of each byte stays clear, and stops carries between columns.
"""

from typing import Any

Board = tuple[int, int, int, int]

SIZE = 7
CELLS = SIZE * SIZE
SOLID, CRACKED, BLANK = 8, 9, 10  # a blank is an opened cover whose number was not drawn
FLOOR = 0x01010101010101
TOP = FLOOR << 6
EVERY_CELL = FLOOR * 127


def occupied(board: Board) -> int:
    return board[0] | board[1] | board[2] | board[3]


def numbered(board: Board) -> int:
    return occupied(board) & ~board[3]


def covers(board: Board) -> int:
    return board[3] & ~board[1]


def holding(board: Board, code: int) -> int:
    """The cells with this code, which is not 0."""
    return (
        (board[0] ^ ((code & 1) - 1))
        & (board[1] ^ ((code >> 1 & 1) - 1))
        & (board[2] ^ ((code >> 2 & 1) - 1))
        & (board[3] ^ ((code >> 3) - 1))
    )


def code_at(board: Board, place: int) -> int:
    """`place` is the cell's bit: 8 * column + the number of cells below it."""
    return (
        (board[0] >> place & 1)
        | (board[1] >> place & 1) << 1
        | (board[2] >> place & 1) << 2
        | (board[3] >> place & 1) << 3
    )


def put(board: Board, cells: int, code: int) -> Board:
    """Write `code` into cells that are empty."""
    return (
        board[0] | cells & -(code & 1),
        board[1] | cells & -(code >> 1 & 1),
        board[2] | cells & -(code >> 2 & 1),
        board[3] | cells & -(code >> 3),
    )


def place_of(index: int) -> int:
    """The bit of the cell with this index in reading order, where the top row comes first."""
    return 8 * (index % SIZE) + SIZE - 1 - index // SIZE


def from_codes(codes: Any) -> Board:
    board = 0, 0, 0, 0
    for index in range(CELLS):
        board = put(board, 1 << place_of(index), int(codes[index]))
    return board


def to_codes(board: Board) -> list[int]:
    """Plain Python."""
    return [code_at(board, place_of(index)) for index in range(CELLS)]


def height(cells: int, column: int) -> int:
    return (cells >> 8 * column & 127).bit_count()


def rows_used(cells: int) -> int:
    """One column's worth of bits: the rows in which any of `cells` lie."""
    cells |= cells >> 32
    cells |= cells >> 16
    return (cells | cells >> 8) & 127


def landing(cells: int, column: int) -> int:
    """The lowest empty cell of a column, or 0 if it is full."""
    return (cells + FLOOR) & (127 << 8 * column)


def first_in_reading_order(cells: int) -> int:
    row = cells & (FLOOR << (rows_used(cells).bit_length() - 1))
    return row & -row


def mirrored(board: Board) -> Board:
    return _flip(board[0]), _flip(board[1]), _flip(board[2]), _flip(board[3])


def _flip(plane: int) -> int:
    flipped = 0
    for column in range(SIZE):
        flipped |= (plane >> 8 * column & 127) << 8 * (SIZE - 1 - column)
    return flipped


def differences(a: Board, b: Board) -> int:
    return (a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]) | (a[3] ^ b[3])


def precedes(a: Board, b: Board) -> bool:
    """Whether `a` has the lower code in the first cell where the two differ."""
    if not differences(a, b):
        return False
    place = first_in_reading_order(differences(a, b)).bit_length() - 1
    return code_at(a, place) < code_at(b, place)


def canonical(board: Board) -> tuple[Board, bool]:
    """The earlier of a board and its mirror image, and whether that is the image."""
    image = mirrored(board)
    flipped = precedes(image, board)
    return (image if flipped else board), flipped


def board_in(planes: Any) -> Board:
    return int(planes[0]), int(planes[1]), int(planes[2]), int(planes[3])


def column_runs(cells: int) -> tuple[int, int, int]:
    """The height of each cell's column, as three bit planes. Columns must have no gaps."""
    parity = cells ^ cells >> 4
    parity ^= parity >> 2
    ones, twos, fours = parity ^ parity >> 1, parity >> 1, cells >> 3
    return (ones & FLOOR) * 127, (twos & FLOOR) * 127, (fours & FLOOR) * 127


def row_runs(cells: int) -> tuple[int, int, int]:
    """The length of the run along each cell's row, as three bit planes."""
    # The left ends of the runs of at least 1, 2, ... 7 cells.
    from1 = cells & ~(cells << 8 & EVERY_CELL)
    from2 = from1 & cells >> 8
    from3 = from2 & cells >> 16
    from4 = from3 & cells >> 24
    from5 = from4 & cells >> 32
    from6 = from5 & cells >> 40
    from7 = from6 & cells >> 48
    # Multiplying a left end copies it along its run.
    run2, run3 = (from2 ^ from3) * 0x0101, (from3 ^ from4) * 0x010101
    run4, run5 = (from4 ^ from5) * 0x01010101, (from5 ^ from6) * 0x0101010101
    run6, run7 = (from6 ^ from7) * 0x010101010101, from7 * FLOOR
    return cells ^ (run2 | run4 | run6), run2 | run3 | run6 | run7, run4 | run5 | run6 | run7


def matching(board: Board) -> int:
    """The discs whose number is the length of their row's run or of their column."""
    cells = occupied(board)
    unmatched = _differs(board, row_runs(cells)) & _differs(board, column_runs(cells))
    return cells & ~(unmatched | board[3])


def _differs(board: Board, runs: tuple[int, int, int]) -> int:
    return (board[0] ^ runs[0]) | (board[1] ^ runs[1]) | (board[2] ^ runs[2])


def exceeding(board: Board, runs: tuple[int, int, int]) -> int:
    """The discs whose number is above their length in `runs`."""
    above = board[0] & ~runs[0]
    above = board[1] & ~runs[1] | above & ~(board[1] ^ runs[1])
    above = board[2] & ~runs[2] | above & ~(board[2] ^ runs[2])
    return above & ~board[3]


def beside(cells: int) -> tuple[int, int]:
    """The cells that touch at least one of `cells`, and those that touch at least two."""
    up, down, left, right = cells << 1, cells >> 1, cells >> 8, cells << 8 & EVERY_CELL
    return up | down | left | right, up & down | left & right | (up | down) & (left | right)


def without(board: Board, gone: int) -> Board:
    """Remove cells and let the rest fall: in each pass, the lowest one of every column."""
    while gone:
        resting = ((gone | FLOOR << 7) - FLOOR) & ~gone & EVERY_CELL
        falling = EVERY_CELL ^ resting
        board = (
            board[0] & resting | board[0] >> 1 & falling,
            board[1] & resting | board[1] >> 1 & falling,
            board[2] & resting | board[2] >> 1 & falling,
            board[3] & resting | board[3] >> 1 & falling,
        )
        gone = gone >> 1 & falling
    return board
