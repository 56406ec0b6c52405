"""A warp that shows a game, against one thread."""

import numpy as np
import pytest
import torch

from raydqn import Categories, Environment, Flags, Values, set_flag, state
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import cuda, launch
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.large import LargeBatch

CELLS, KINDS, LANES = 203, 3, 37


class Board(Environment):
    observation = Values(CELLS * KINDS)
    actions = 2
    max_steps = 3
    cells = state(int, CELLS)

    def reset(self):
        for cell in range(CELLS):
            self.cells[cell] = self.randint(0, KINDS - 1)

    def step(self, action):
        self.cells[self.randint(0, CELLS - 1)] = action
        return 1.0, self.random() < 0.2


class Planes(Board):
    def place(self, kind, cell):
        return kind * CELLS + cell

    def observe(self, out):
        for cell in range(CELLS):
            for kind in range(KINDS):
                out[self.place(kind, cell)] = self.cells[cell] * kind


class Arrays(Board):
    def observe(self, out):
        out.reshape(CELLS, KINDS)[:, 1] = self.cells / 3
        out[0] += self.random()  # all threads of the warp draw it, and it counts once


class OneHot(Board):
    def observe(self, out):
        for cell in range(CELLS - 1, -1, -1):
            out[KINDS * cell + self.cells[cell]] = 1


class Cursor(Board):
    def observe(self, out):
        place = 1
        for half in range(2):
            for cell in range(half, CELLS, 2):
                out[place], out[place + 1] = self.cells[cell], cell
                place += 2
        out[place] = place


class Joined(Board):
    def observe(self, out):
        thirds = self.cells / 3
        thirds[5] += 1
        out[:] = np.concatenate([thirds[::-1], thirds * thirds.max(), self.cells])


class Bits(Board):
    observation = Flags(5 * CELLS + 1)

    def observe(self, out):
        out[:] = 255
        for cell in range(3 * CELLS):
            set_flag(out, 3 + cell, self.cells[cell // 3] == cell % 3)
        for cell in range(CELLS):
            if self.cells[cell]:
                set_flag(out, 4 * CELLS + cell, False)
        for cell in range(0, CELLS, 2):
            set_flag(out, 3 * CELLS + 3 + cell, self.cells[cell] == 1)


class Parts(Board):
    observation = {"sizes": Values(CELLS), "kinds": Categories([KINDS] * CELLS), "ends": Flags(9)}
    actions = 2 * CELLS

    def legal(self, action):
        return action < 2 or self.cells[action // 2] == action % 2

    def observe(self, out):
        for cell, kind in enumerate(self.cells):
            out["sizes"][cell], out["kinds"][cell] = kind / 2, kind
        set_flag(out["ends"], self.cells[0], True)


class Overwriting(Board):
    def observe(self, out):
        for cell in range(CELLS):
            out[self.cells[cell]] = cell


class Overlapping(Board):
    def observe(self, out):
        for cell in range(CELLS):
            out[2 * cell], out[2 * cell + 2] = self.cells[cell], -1


class Counting(Board):
    def observe(self, out):
        for cell in range(CELLS):
            out[self.cells[cell]] += 1


class Running(Board):
    def observe(self, out):
        total = 0
        for cell in range(CELLS):
            total += self.cells[cell]
            out[cell] = total


class Smoothing(Board):
    def observe(self, out):
        for cell in range(1, CELLS):
            out[cell] = 0.5 * out[cell - 1] + self.cells[cell]


class Noisy(Board):
    def observe(self, out):
        for cell in range(CELLS):
            out[cell] = self.random()


class Stopping(Board):
    def observe(self, out):
        for cell in range(CELLS):
            if cell > 9 and self.cells[cell] == 0:
                break
            out[cell] = 1


class Scratch(Board):
    def observe(self, out):
        seen = np.zeros(KINDS)
        for cell in range(CELLS):
            seen[self.cells[cell]] += 1
            out[cell] = seen[0]


SHARED = [Planes, Arrays, OneHot, Cursor, Joined, Bits, Parts]
DEPENDENT = [Overwriting, Overlapping, Counting, Running, Smoothing, Noisy, Stopping, Scratch]


def shared_loops(game, monkeypatch):
    """In `observe` and `legal`, with every loop shared that may be."""
    from raydqn.kernels.compiler.sharing import rewrite

    monkeypatch.setattr(rewrite, "_LEAST_GAIN", 0)
    with launch.recorded_cuda_sources() as sources:
        LargeBatch(game(), LANES, "meta")._show_due(LANES)
    (source,) = sources
    return source.count("threadIdx.x % 32"), source


class Blank(Board):
    def observe(self, out):
        pass


@pytest.mark.parametrize("game", SHARED[:5] + DEPENDENT)
def test_only_loops_with_independent_turns_are_shared(game, monkeypatch):
    own = shared_loops(game, monkeypatch)[0] - shared_loops(Blank, monkeypatch)[0]
    assert own > 0 if game in SHARED else own == 0


def test_the_shared_forms_compile_without_a_gpu(monkeypatch):
    pytest.importorskip("cupy")
    assert b"shfl.sync" in cuda.compile_for("compute_90", shared_loops(Cursor, monkeypatch)[1])
    assert cuda.compile_for("compute_90", shared_loops(Joined, monkeypatch)[1])
    code = cuda.compile_for("compute_90", shared_loops(Bits, monkeypatch)[1])
    assert b".or.b32" in code and b"bar.warp.sync" in code


@pytest.mark.parametrize("game", SHARED + DEPENDENT)
def test_it_plays_as_a_batch_with_one_launch(game, device, monkeypatch):
    if device.type == "cpu" and game is not Parts:
        pytest.skip("a CPU shares no loops, so one game shows the order of its launches")
    monkeypatch.setattr("raydqn.kernels.compiler.sharing.rewrite._LEAST_GAIN", 0)
    large, plain = LargeBatch(game(), LANES, device), CompiledBatch(game(), LANES, "cpu")
    for batch in (large, plain):
        batch.reset(Seeds(), episodes=2 * LANES)
    for step in range(8):
        for batch in (large, plain):
            batch.step(batch.new_actions() + step % 2)
        for name in ("obs", "next_obs", "mask", "next_mask", "reward", "truncated"):
            if (wanted := getattr(plain, name)) is not None:
                assert torch.equal(getattr(large, name).cpu(), wanted), (name, step)
    assert large.take_totals() == plain.take_totals()
