"""The board evaluation of drop7-bench, which its fair player and its oracle both use.

A disc's *readiness* is 1 if one drop would clear it, and halves with each further drop.
"""

from typing import Any

from raydqn.kernels.envs.drop7.board import (
    CELLS,
    CRACKED,
    EVERY_CELL,
    SIZE,
    SOLID,
    TOP,
    Board,
    beside,
    code_at,
    height,
    holding,
    numbered,
    occupied,
    place_of,
)

# The caller lends an array of this shape: for each cell, its readiness by drops alone, and then
# along its row and along its column once other discs' clearing counts too.
SCRATCH_SHAPE = (3, 8 * SIZE)
_DIRECT, _ROW, _COLUMN = range(3)
_RIGHT, _UP = 8, 1  # steps between the bits of two cells
_NO_WINDOW = 60  # more drops than any row needs
_LOWER_FOUR_ROWS = 0x0F0F0F0F0F0F0F


def oracle_value(board: Board, scratch: Any) -> float:
    return _shared_terms(board, scratch, -10, 140, 360)


def fair_value(board: Board, disc: int, phase: int, scratch: Any) -> float:
    cover_risk, low_risk = 0.0, 0
    for index in range(CELLS):
        code, elevation = code_at(board, place_of(index)), SIZE - index // SIZE
        if code >= SOLID:
            edge = 1.65 if index % SIZE in (0, SIZE - 1) else 1.0
            cover_risk += elevation**2 * edge * (0.72 if code == CRACKED else 1.0)
        elif 1 <= code <= 2:
            low_risk += max(0, elevation - 2) ** 2
    peak, pressure, options = 0, 0.0, 0
    for column in range(SIZE):
        tall = height(occupied(board), column)
        peak = max(peak, tall)
        pressure += tall**3 / phase
        options += tall + 1 == disc
    value = _shared_terms(board, scratch, -20, 1600, 700) - 95 * cover_risk - 85 * low_risk
    return value - 1250 * max(0, peak - 4) ** 2 - 35 * pressure + 220 * options


def _shared_terms(board: Board, scratch: Any, load: int, direct: int, latent: int) -> float:
    """The three arguments are the weights on which the two players differ."""
    cells, discs = occupied(board), numbered(board)
    ones, twos = holding(board, 1), holding(board, 2)
    value = 180.0 * (SIZE - (cells & TOP).bit_count())
    for column in range(SIZE):
        tall = height(cells, column)
        value += load * (tall * (tall + 1) * (2 * tall + 1) // 6)  # the sum of squared elevations
    value -= 620 * holding(board, SOLID).bit_count() + 220 * holding(board, CRACKED).bit_count()
    value -= 18 * discs.bit_count() + 90 * ((ones | twos) & ~_LOWER_FOUR_ROWS).bit_count()
    value += direct * _ready_by_drops(board, scratch)
    released, dead_lows = _ready_by_clearing(board, scratch)
    cracked, solid = _exposure(board, scratch)
    value = value + latent * released + 100 * cracked + 40 * solid
    paired_ones, lined_twos = _clogs(ones, twos, scratch)
    return value - 550 * paired_ones - 750 * lined_twos - 120 * dead_lows


def _ready_by_drops(board: Board, scratch: Any) -> float:
    cells, left, total = occupied(board), numbered(board), 0.0
    while left:
        place, left = _pop(left)
        number = code_at(board, place)
        scratch[_ROW, place] = _readiness(_drops_to_fill_row(cells, place, number))
        scratch[_COLUMN, place] = _readiness(number - height(cells, place >> 3))
        scratch[_DIRECT, place] = _either(scratch[_ROW, place], scratch[_COLUMN, place])
        total += scratch[_DIRECT, place]
    return total


def _drops_to_fill_row(cells: int, place: int, number: int) -> int:
    """The fewest that make the disc's row run exactly `number` long, or 0 if none do."""
    start, length = _run(cells, place, _RIGHT)
    if number <= length:
        return 0
    elevation, fewest = (place & 7) + 1, _NO_WINDOW
    for first in range(max(0, (start >> 3) + length - number), min(start >> 3, SIZE - number) + 1):
        blocked_left = first > 0 and height(cells, first - 1) >= elevation
        if not blocked_left and height(cells, first + number) < elevation:
            drops = 0
            for column in range(first, first + number):
                drops += max(0, elevation - height(cells, column))
            fewest = min(fewest, drops)
    return fewest % _NO_WINDOW


def _ready_by_clearing(board: Board, scratch: Any) -> tuple[float, float]:
    """The sum of readiness through other discs, and of unreadiness among buried 1s and 2s."""
    cells, left, total, dead_lows = occupied(board), numbered(board), 0.0, 0.0
    while left:
        place, left = _pop(left)
        number, released, buried = code_at(board, place), 0.0, True
        for axis, step in zip((_ROW, _COLUMN), (_RIGHT, _UP)):  # noqa: B905
            start, length = _run(cells, place, step)
            others = numbered(board) & ~(1 << place)
            along = _release(others, start, length, step, length - number, scratch)
            scratch[axis, place] = _either(scratch[axis, place], along)
            released, buried = _either(released, along), buried and length > number
        total += released
        if buried and number <= 2:
            dead_lows += 1 - _live(scratch, place)
    return total, dead_lows


def _release(others: int, start: int, length: int, step: int, surplus: int, scratch: Any) -> float:
    """How ready a run is to lose `surplus` discs: it takes the least ready of the best of them."""
    if surplus <= 0:
        return 0.0
    limit = 0.0
    for index in range(length):
        if others >> start + index * step & 1:
            ready, as_ready = scratch[_DIRECT, start + index * step], 0
            for rival in range(length):
                place = start + rival * step
                as_ready += (others >> place & 1) and scratch[_DIRECT, place] >= ready
            if as_ready >= surplus:
                limit = max(limit, ready)
    return limit * _readiness(surplus)


def _exposure(board: Board, scratch: Any) -> tuple[float, float]:
    """How ready the discs around cracked covers are to clear, and those around solid ones."""
    cracked = solid = 0.0
    for index in range(CELLS):
        place = place_of(index)
        if code_at(board, place) < SOLID:
            continue
        around, any_one, best, second = beside(1 << place)[0] & numbered(board), 0.0, 0.0, 0.0
        while around:
            neighbour, around = _pop(around)
            live = _live(scratch, neighbour)
            any_one = _either(any_one, live)
            best, second = max(best, live), max(second, min(best, live))
        if code_at(board, place) == CRACKED:
            cracked += any_one
        else:
            solid += 0.35 * best + 0.65 * second
    return cracked, solid


def _clogs(ones: int, twos: int, scratch: Any) -> tuple[float, float]:
    """Touching 1s and lines of three or more 2s, less their readiness to clear crosswise."""
    paired = lined = 0.0
    for crosswise, step in zip((_COLUMN, _ROW), (_RIGHT, _UP)):  # noqa: B905
        left = ones & ones >> step
        while left:
            start, left = _pop(left)
            paired += 1 - max(scratch[crosswise, start], scratch[crosswise, start + step])
        left = twos & twos >> step & twos >> 2 * step & ~(twos << step & EVERY_CELL)
        while left:
            start, left = _pop(left)
            length, escape = _run(twos, start, step)[1], 0.0
            for index in range(length):
                escape = max(escape, scratch[crosswise, start + index * step])
            lined += (length - 2) ** 2 * (1 - escape)
    return paired, lined


def _run(cells: int, place: int, step: int) -> tuple[int, int]:
    """The first cell and the length of the unbroken line through `place`."""
    while place >= step and cells >> place - step & 1:
        place -= step
    length = 1
    while cells >> place + length * step & 1:
        length += 1
    return place, length


def _pop(cells: int) -> tuple[int, int]:
    """The place of one cell, and the others."""
    place = cells.bit_length() - 1
    return place, cells ^ 1 << place


def _live(scratch: Any, place: int) -> float:
    return _either(scratch[_ROW, place], scratch[_COLUMN, place])


def _readiness(drops: int) -> float:
    return 2 / (1 << drops) if drops >= 1 else 0.0


def _either(a: float, b: float) -> float:
    return 1 - (1 - a) * (1 - b)
