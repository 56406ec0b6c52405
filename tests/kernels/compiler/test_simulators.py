"""Whole simulators play the same games compiled, on either device, as in plain Python."""

import re
from pathlib import Path

import numpy as np
import pytest
import simulators
import torch

from raydqn.base.errors import KernelFault, RaydqnError
from raydqn.envs.audit import Audit, request_for_bound
from raydqn.envs.plain_batch import PlainBatch
from raydqn.envs.random_play import random_actions
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler.launch import recorded_unbounded_lines
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.plain import clone
from raydqn.kernels.states import Viewer
from raydqn.tools.check import check


@pytest.mark.parametrize("name", ["Tetris", "Tower", "Epidemic", "Blackjack", "Workshop"])
def test_a_simulator_plays_the_same_games_compiled(device, name):
    env, generator = getattr(simulators, name)(), np.random.default_rng(0)
    plain, compiled = PlainBatch(env, 4), CompiledBatch(env, 4, device)
    for batch in (plain, compiled):
        batch.reset(Seeds())
    for _ in range(130):
        actions = random_actions(plain, generator)
        plain.step(actions)
        compiled.step(actions.to(device))
        for array in ("obs", "next_obs", "mask", "reward", "terminated", "truncated"):
            pair = getattr(compiled, array), getattr(plain, array)
            torch.testing.assert_close(*pair, check_device=False)
    assert compiled.take_totals() == pytest.approx(totals := plain.take_totals())
    assert totals["episodes"] >= 4


def test_the_manuals_port_of_snake_passes_the_check(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "python.md").read_text()
    original, changes = re.findall(r"```\w+\n(.*?)```", page, re.S)[:2]
    lines = changes.splitlines(True)
    before, after = ("".join(x[1:] or x for x in lines if x[0] != sign) for sign in "+-")
    assert before in original
    (tmp_path / "snake.py").write_text(original.replace(before, after))
    findings = check(f"{tmp_path}/snake.py:Snake", {}, steps=100)
    assert {level for level, _ in findings} == {"ok"}


def test_an_object_in_two_places_is_one_in_a_view_of_a_game_and_in_a_clone():
    batch = CompiledBatch(simulators.Workshop(), 1, "cpu")
    batch.reset(Seeds())
    seen = Viewer(batch.games)(batch.games._words[0].numpy())
    twin = clone(seen)
    for game in (seen, twin):
        assert game.stations[0].order is game.queue[0] and game.stations[1] is game.spare
    assert twin.queue == seen.queue and twin.queue[0] is not seen.queue[0]


def test_a_constant_in_state_does_not_change_as_if_it_were_a_copy():
    first = simulators.Order(3, 9)

    class Sharing(simulators.Workshop):
        def reset(self):
            self.stations = [simulators.Station(first)]

    batch = CompiledBatch(Sharing(), 1, "cpu")
    batch.reset(Seeds())
    with pytest.raises(KernelFault, match="this Order is a constant that all games share"):
        batch.step(batch.new_actions())


class Walk(simulators.Environment):
    observation, actions = simulators.Values(1), 2

    def step(self, action):
        path = [0]
        while self.random() < 0.5:
            path.append(action)
        return len(path), False

    def observe(self, out):
        out[0] = 0


def test_a_bound_that_cannot_be_inferred_is_asked_for_until_it_is_stated():
    with recorded_unbounded_lines() as lines:
        batch = CompiledBatch(Walk(), 1, "meta")
        batch.step(batch.new_actions())
    line = Walk.step.__code__.co_firstlineno + 3
    assert re.match(rf".*py:{line}: .* item 257 .*`max_items`", request_for_bound(Walk(), lines))
    assert request_for_bound(type("Stated", (Walk,), {"max_items": 256})(), lines) == ""


class Arrivals(Walk):
    queue = simulators.state(list[simulators.Order], 40)

    def step(self, action):
        while self.random() < 0.5:
            self.queue.append(simulators.Order(action, 1))
        return 0.0, False


def test_a_list_that_state_bounds_needs_no_other_bound():
    with recorded_unbounded_lines() as lines:
        batch = CompiledBatch(Arrivals(), 1, "meta")
        batch.step(batch.new_actions())
    assert not lines


class Ranking(Walk):
    def step(self, action):
        scores = np.full(3, action)
        first = np.argsort(scores, kind="stable")[0] + np.lexsort((scores,))[0]
        return first + np.argsort(scores)[0], False


def test_a_difference_names_the_sort_that_leaves_ties_open(monkeypatch):
    audit = Audit(Ranking(), 1)
    # Whether NumPy's own sort is stable depends on the processor.
    monkeypatch.setattr(Audit, "_advance", lambda *_: (2.0, False, np.zeros(1), np.ones(2)))
    line = Ranking.step.__code__.co_firstlineno + 3
    with pytest.raises(RaydqnError, match=rf'may be [^ ]*py:{line}: [^:]* kind="stable" [^:]*$'):
        audit.step()
