"""What state starts with, and which arrays it takes, compiled and in plain Python."""

import enum
from collections import namedtuple
from dataclasses import astuple, dataclass, field, make_dataclass
from typing import NamedTuple

import numpy as np
import pytest

import raydqn
from raydqn import Environment, Values, state
from raydqn.base.errors import KernelFault
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import check_faults
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.states import GameStates, Viewer


class Valve(enum.Enum):
    SHUT, OPEN = range(2)


class Place(NamedTuple):
    x: int
    y: int = -3


@dataclass
class Tank:
    place: Place
    level: float = 99.5
    valve: Valve = Valve.OPEN
    drain: Place | None = field(default_factory=lambda: Place(7, 8))
    spare: Place | None = None
    range: tuple[int, float] = (1, 2)


class Farm(Environment):
    observation, actions, max_steps = Values(8), 2, 2
    before, tank = state("uint8", 3), state(Tank)

    def step(self, action):
        self.tank.level -= 1
        return 0.0, False

    def observe(self, out):
        tank = self.tank
        drain = tank.drain.x if tank.drain else 0
        out[:] = *tank.place, tank.level, tank.valve.value, drain, tank.spare is None, *tank.range


def test_every_episode_starts_with_the_fields_defaults(device):
    batch = CompiledBatch(Farm(), 3, device)
    batch.reset(Seeds())
    for level in (99.5, 98.5, 99.5):
        assert batch.obs.tolist() == [[0, -3, level, 1, 7, 1, 1, 2]] * 3
        batch.step(batch.new_actions().zero_())
    fresh = GameStates(Farm(), 1, device)  # as a search makes them
    recalled = Viewer(fresh)(fresh._words[0].cpu().numpy())
    assert recalled.tank == raydqn.play(Farm()).tank == Tank(Place(0))


@pytest.mark.parametrize(
    ("kind", "refusal"),
    [
        (make_dataclass("Car", [("seats", int, 4.5)]), "the default of Car.seats, 4.5"),
        (make_dataclass("Car", [("seats", int, 10**20)]), "the default of Car.seats"),
        (make_dataclass("Car", [("at", Place, (1,))]), r"the default of Car.at, \(1,\)"),
        (make_dataclass("Car", [("riders", list[int])]), "list in Car.riders; .*helper object"),
        (list[namedtuple("Rider", "origin target")], "Rider there; give each of its fields a type"),
    ],
)
def test_a_field_that_state_cannot_hold_is_named(kind, refusal):
    with pytest.raises(ValueError, match=refusal):
        state(kind, *[4] * ("Rider" in refusal))


def test_a_default_may_be_written_as_another_type():
    class Road(Environment):
        car = state(make_dataclass("Car", [("at", Place, (1, 2.0)), ("is_on", bool, np.True_)]))

    assert astuple(raydqn.play(Road()).car) == ((1, 2), True)


class Scaled(Environment):
    observation, actions = Values(2), 2

    def __init__(self, kind, factor):
        self.stock, self.factor = state(kind, 2), factor

    def reset(self):
        self.stock = np.array([0, 10]) * self.factor

    def observe(self, out):
        out[:] = self.stock


@pytest.mark.parametrize(
    ("kind", "factor", "stored"),
    [(int, 0.5, 5), (int, 0.95, None), ("uint8", 0.25, None), (bool, 0.1, 1), (bool, 2, None)],
)
def test_an_array_that_is_assigned_to_state_keeps_its_values(device, kind, factor, stored):
    env = Scaled(kind, factor)
    batch = CompiledBatch(env, 1, device)
    if stored:
        batch.reset(Seeds())
        assert batch.obs.tolist() == [raydqn.play(env).stock.tolist()] == [[0, stored]]
        return
    with pytest.raises(ValueError, match="stock is declared as"):
        raydqn.play(env)
    with pytest.raises(KernelFault, match=r"test_fields.py:\d+: .*stock is declared as"):
        batch.reset(Seeds())
        batch.obs.cpu()
        check_faults()
