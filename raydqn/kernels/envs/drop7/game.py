"""Drop7 in its five-drop mode: clear numbered discs before the rising rows fill the board."""

from typing import Any

from raydqn.base.seeds import TRAINING_SEEDS
from raydqn.kernels.envs.drop7.afterstate import CELL_BYTES, write_afterstate
from raydqn.kernels.envs.drop7.board import (
    CELLS,
    CRACKED,
    EVERY_CELL,
    SIZE,
    Board,
    board_in,
    canonical,
    code_at,
    from_codes,
    matching,
    mirrored,
    occupied,
    place_of,
    rows_used,
    to_codes,
)
from raydqn.kernels.envs.drop7.chance import dealt_disc, reveal_key, revealed_disc
from raydqn.kernels.envs.drop7.rules import (
    MOVES_PER_RISE,
    RISE_POINTS,
    Reveal,
    first_board,
    is_open,
    is_over,
    move,
)
from raydqn.kernels.envs.drop7.views import (
    VIEW_BYTES,
    VIEWS,
    read_position,
    upright,
    write_position,
    write_views,
)
from raydqn.kernels.fields import state
from raydqn.kernels.searchable import Searchable
from raydqn.kernels.spaces import Flags
from raydqn.kernels.starts import Restartable

_GLYPHS = "·1234567█▒"
_TIE_BREAK = 1e-9  # a search's cost for each column, so that mirror images break ties alike


class Drop7(Restartable, Searchable):
    """The reward is the points gained over 17,000, plus whichever of the bonuses are set."""

    observation = Flags(8 * VIEWS * VIEW_BYTES)
    afterstate = Flags(8 * CELLS * CELL_BYTES, axes=(SIZE, SIZE, 8 * CELL_BYTES))
    actions = deals = SIZE
    tracked = {"score_mean": "score", "clears_mean": "clears", "reveals_mean": "reveals"}
    snapshot_size = CELLS + 2

    planes = state(int, 4)
    disc = state(int)
    phase = state(int)  # moves until the rise
    score = state(int)
    clears = state(int)
    reveals = state(int)

    def __init__(
        self,
        max_steps: int = 1000,
        clear_reward: float = 0.0,
        reveal_reward: float = 0.0,
        survival_reward: float = 0.0,
        ending_reward: float = 0.0,
        starts: str = "",
        start_share: float = 0.5,
        starts_from_seed: int = TRAINING_SEEDS.start,
    ) -> None:
        if max_steps < 1:
            raise ValueError("max_steps must be at least 1")
        super().__init__(starts, start_share, starts_from_seed)
        self.max_steps = max_steps
        self.clear_reward = clear_reward
        self.reveal_reward = reveal_reward
        self.survival_reward = survival_reward
        self.ending_reward = ending_reward

    @property
    def board(self) -> Board:
        return board_in(self.planes)

    @property
    def filled(self) -> int:
        return occupied(self.board).bit_count()

    @property
    def peak(self) -> int:
        """The height of the tallest column."""
        return rows_used(occupied(self.board)).bit_length()

    def begin(self) -> None:
        self.planes[:] = first_board()
        self.disc, self.phase = dealt_disc(self.seed, 0), MOVES_PER_RISE

    def step(self, action: int) -> tuple[float, bool]:
        if not (0 <= action < SIZE and self.legal(action)):
            raise ValueError("that column is not open")
        reward, over = self._drop(int(action), revealed_disc, reveal_key(self.seed, self.steps))
        if not over:
            self.disc = dealt_disc(self.seed, self.steps + 1)
        return reward, over

    def _drop(self, column: int, reveal: Reveal, key: Any) -> tuple[float, bool]:
        board, phase, tally = move(self.board, self.disc, self.phase, column, reveal, key)
        points, clears, reveals, _ = tally
        over = is_over(board, phase)
        self.planes[:] = board
        self.phase = phase
        self.score += points
        self.clears += clears
        self.reveals += reveals
        reward = points / RISE_POINTS + self.clear_reward * clears + self.reveal_reward * reveals
        return reward + (self.ending_reward if over else self.survival_reward), over

    def legal(self, action: int) -> bool:
        return self.phase > 0 and is_open(self.board, int(action))

    def observe(self, out: Any) -> None:
        # A blocked rise leaves phase 0, from which no move can be simulated.
        if self.brief:
            write_position(out, self.board, self.disc, max(self.phase, 1))
        else:
            write_views(out, self.board, self.disc, max(self.phase, 1))

    def recall(self, observation: Any) -> None:
        board, self.disc, self.phase = read_position(observation)
        self.planes[:] = board

    def simulate(self, action: int) -> tuple[float, bool]:
        """Mirror images play the same move on the same board, and so meet the same luck."""
        board, flipped = upright(self.board)
        self.planes[:] = board
        column = SIZE - 1 - action if flipped else action
        reward, over = self._drop(column, _imagined_disc, self)
        if flipped:
            self.planes[:] = mirrored(self.board)
        return reward - _TIE_BREAK * column, over

    def deal(self, index: int) -> None:
        self.disc = index + 1

    def dealt(self) -> int:
        return self.disc - 1

    def observe_afterstate(self, out: Any) -> None:
        write_afterstate(out, self.board, self.phase)

    def snapshot(self, out: Any) -> None:
        """The 49 cell codes, the disc and the phase. Mirror images give the same snapshot."""
        board = canonical(self.board)[0]
        for index in range(CELLS):
            out[index] = code_at(board, place_of(index))
        out[CELLS], out[CELLS + 1] = self.disc, self.phase

    def restore(self, stored: Any) -> None:
        self.planes[:] = from_codes(stored)
        self.disc, self.phase = int(stored[CELLS]), int(stored[CELLS + 1])

    def objection(self, stored: list[int]) -> str:
        *codes, disc, phase = stored
        if not (min(codes) >= 0 and max(codes) <= CRACKED):
            return "has a cell code outside 0 to 9"
        if not (1 <= disc <= SIZE and 1 <= phase <= MOVES_PER_RISE):
            return "needs a disc from 1 to 7 and a phase from 1 to 5"
        board = from_codes(codes)
        if occupied(board) >> 1 & ~occupied(board) & EVERY_CELL:
            return "has a cell in mid-air"
        if matching(board):
            return "has a disc that already matches"
        return "has no open column" if is_over(board, phase) else ""

    def info(self) -> dict[str, Any]:
        """What Gymnasium's `info` holds. Plain Python."""
        return {
            "score": int(self.score),
            "board": to_codes(self.board),
            "disc": int(self.disc),
            "phase": int(self.phase),
        }

    def render(self) -> str:
        cells = [_GLYPHS[code] for code in to_codes(self.board)]
        rows = (" ".join(cells[start : start + SIZE]) for start in range(0, CELLS, SIZE))
        return "\n".join(
            [f"score {self.score:,}", f"next {self.disc}, rise in {self.phase}", *rows]
        )


def _imagined_disc(game: Drop7, opened: int) -> int:
    return game.randint(1, SIZE)
