"""A grid with mines and one flag. Every game of a batch is played on the same map."""

from collections import deque
from typing import Any

import numpy as np

from raydqn.kernels.environment import Act, Environment
from raydqn.kernels.fields import state
from raydqn.kernels.random import derive, shuffled
from raydqn.kernels.spaces import Categories

MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))  # right, down, left, up
MINE, FLAG = -1, 1  # in the grid, and as rewards
MAX_SIZE = 256
_DENSITY = 96 / 32**2


class Minefield(Environment):
    actions = len(MOVES)
    tracked = {"win_rate": "won"}

    x = state(int)
    y = state(int)
    won = state(bool)

    def __init__(self, size: int = 32, mines: int | None = None, map_seed: int = 0) -> None:
        if not 2 <= size <= MAX_SIZE:
            raise ValueError(f"size must be from 2 to {MAX_SIZE}, not {size}")
        mines = round(_DENSITY * size**2) if mines is None else mines
        if not 0 <= mines <= size**2 - 2:
            raise ValueError(f"mines must be from 0 to {size**2 - 2}, not {mines}")
        if not 0 <= map_seed < 2**63:
            raise ValueError(f"map_seed must be from 0 to 2**63 - 1, not {map_seed}")
        self.size = size
        self.observation = Categories((size, size))
        self.max_steps = 8 * size
        self.grid = self._draw_map(mines, derive(map_seed, 0))  # indexed [y, x]
        self.distance = self._search()  # moves to the flag; -1 where it cannot be reached

    def reset(self) -> None:
        while True:
            self.x, self.y = self.randint(0, self.size - 1), self.randint(0, self.size - 1)
            if self.distance[self.y, self.x] > 0:
                return

    def step(self, action: int) -> tuple[float, bool]:
        self.x, self.y = self.moved(self.x, self.y, action)
        found = self.grid[self.y, self.x]
        self.won = found == FLAG
        return float(found), found != 0

    def moved(self, x: int, y: int, action: int) -> tuple[int, int]:
        right, down = MOVES[action]
        return min(max(x + right, 0), self.size - 1), min(max(y + down, 0), self.size - 1)

    def observe(self, out: Any) -> None:
        out[:] = self.x, self.y

    def render(self) -> str:
        cells = np.array(["*", ".", "F"])[self.grid - MINE]
        cells[self.y, self.x] = "@"
        return "\n".join(" ".join(row) for row in cells)

    def report(self, act: Act) -> dict[str, float]:
        """The share of all starting cells from which the policy walks a shortest path."""
        cells = np.argwhere(self.distance.T > 0)
        moves = zip(cells.tolist(), act(cells).tolist(), strict=True)
        shortest = self.grid == FLAG
        for (x, y), action in sorted(moves, key=lambda move: self.distance.T[*move[0]]):
            to = self.moved(x, y, action)[::-1]
            shortest[y, x] = shortest[to] and self.distance[to] < self.distance[y, x]
        return {"shortest_path_fraction": float(shortest[self.distance > 0].mean())}

    def _draw_map(self, mines: int, key: int) -> np.ndarray:
        """One neighbour of the flag is kept clear, so that there is always a cell to start on."""
        cells = self.size**2
        order = (divmod(shuffled(key, place, cells), self.size) for place in range(cells))
        flag = next(order)
        around = {self.moved(*flag, action) for action in range(self.actions)} - {flag}
        free = list(order)
        free.remove(next(cell for cell in reversed(free) if cell in around))
        grid = np.zeros((self.size, self.size), np.int8)
        grid[flag] = FLAG
        for cell in free[:mines]:
            grid[cell] = MINE
        return grid

    def _search(self) -> np.ndarray:
        """Breadth first, from the flag."""
        distance = np.where(self.grid == FLAG, 0, -1)
        queue: deque[Any] = deque(np.argwhere(self.grid.T == FLAG).tolist())
        while queue:
            x, y = queue.popleft()
            for action in range(self.actions):
                to = self.moved(x, y, action)
                if self.grid.T[to] != MINE and distance.T[to] < 0:
                    distance.T[to] = distance[y, x] + 1
                    queue.append(to)
        return distance
