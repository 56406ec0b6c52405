"""Ordinary habits and slips in an environment are mended or named by `train`."""

import linecache
import sys
from types import ModuleType

import numpy as np
import pytest

import raydqn
from raydqn import Environment, RaydqnError, Values, state
from raydqn.envs.plain_play import check_observe, observation_of
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.episodes import Seeds

CELL = """\
class Typed(Lamp):
    def __init__(self, prize=1.0):
        self.prize = prize

    def step(self, action):
        return self.prize * sum(x for x in super().step(action)), False
"""


class Lamp(Environment):
    """Name the lit cell, ten times. `observe` counts on `out` being zero."""

    observation, actions, max_steps = Values(4, 0, 1), 4, 10
    tracked = {"progress": "cell", "return": "cell"}
    cell = state(int)

    def reset(self):
        self.cell = self.randint(0, 3)

    def step(self, action):
        right = action == self.cell
        self.reset()
        return float(right), False

    def observe(self, out):
        out[self.cell] = 1


class Counting(Lamp):
    def step(self, action):
        self.steps += 1
        return super().step(action)


class Rules:
    prize, fine = 1.0, np.random.default_rng().random()


def fine():
    return Rules.fine


class Fined(Lamp):
    def step(self, action):
        return Rules.prize - fine(), False


class Shuffled(Lamp):
    def __init__(self):
        self.answer, self.unused = np.random.permutation(4), np.random.rand()

    def step(self, action):
        return super().step(self.answer[action])


SALT = np.random.rand()


class Salted(Lamp):
    def step(self, action):
        return SALT, False


class Narrow(Lamp):
    stock = state("uint8", 2)

    def step(self, action):
        self.stock += 30
        return super().step(action)


class Hashing(Lamp):
    def step(self, action):
        return (self.seed + 3) ** 50 % 7, False


class Wordy(Lamp):
    def reset(self):
        self.words = []
        self.cell = int(str(self.randint(0, 3)))

    def step(self, action):
        self.words.append(f"chose {action}")
        return super().step(action)


def trained(env, folder, layout="inline", **settings):
    return raydqn.train(
        env, out=folder, layout=layout, device="cpu", threads=1, quiet=True, **settings
    )


def mean_return(run):
    return raydqn.evaluate(run.path, episodes=20, device="cpu")["return_mean"]


def test_out_starts_at_zero():
    batch = CompiledBatch(Lamp(), 50, "cpu")
    batch.reset(Seeds())
    for _ in range(5):
        batch.step(batch.obs.argmax(1))
        assert batch.reward.tolist() == batch.obs.sum(1).tolist() == [1] * 50


def test_a_tracked_name_does_not_replace_the_runs_own(tmp_path):
    records = []
    trained(Lamp, tmp_path / "run", steps=5000, callbacks=[records.append])
    assert records[-1]["progress"] == 1
    assert records[-1]["eval_tracked_progress"] == records[-1]["eval_tracked_return"]
    assert 1 < records[-1]["eval_tracked_progress"] < 2


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Counting, r"test_habits.py:\d+: self.steps is counted for you.*--options.compile false"),
        (Shuffled, "^self.answer would differ from actor to actor"),
        (Salted, "^SALT would differ from actor to actor"),
        (Fined, "^Rules.fine would differ from actor to actor"),
        (Narrow, r"test_habits.py:\d+: .*does not fit uint8 \(in seed 0, with the actions"),
        (Hashing, "the reward holds .* in plain Python, and .* when it is compiled"),
        (Wordy, r"(?s)3 lines do not compile.*--options.compile false.*\[self.words = \[\]\]"),
    ],
)
@pytest.mark.other_process
def test_a_slip_is_named_before_training_starts(tmp_path, env, message):
    with pytest.raises(RaydqnError, match=message):
        trained(env, tmp_path / "run", steps=1000)
    assert not (tmp_path / "run").exists()


def test_what_does_not_compile_trains_as_plain_python(tmp_path):
    run = trained(Wordy, tmp_path / "run", algo="ppo", steps=4000, options={"compile": False})
    assert mean_return(run) > 5


@pytest.mark.parametrize("layout", ["inline", "ray"])
@pytest.mark.other_process
def test_an_instance_of_a_class_from_a_notebook_cell_trains(tmp_path, layout, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))  # and not pytest's
    linecache.cache["<cell 1>"] = len(CELL), None, CELL.splitlines(True), "<cell 1>"
    exec(compile(CELL, "<cell 1>", "exec"), notebook := {"Lamp": Lamp, "__name__": "__main__"})
    run = trained(notebook["Typed"](prize=1000.0), tmp_path / "run", layout, steps=5000)
    assert 100 < mean_return(run) <= 10_000


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"actions": 10**12}, "actions must be a whole number from 2 to"),
        ({"max_steps": 10**30}, "max_steps must be a whole number"),
        ({"observation": Values((10**6, 10**6))}, "observation has more than"),
        ({"__init__": lambda self: setattr(self, "x", state(int, 10**12))}, "over the limit"),
        ({"__init__": lambda self: state(dict[str, int], 4)}, "a place for each key"),
        ({"__init__": lambda self: state(list[list[int]], 4)}, "in a helper object"),
        ({"__init__": lambda self: state(str)}, "Literal"),
        ({"__init__": lambda self: state(0.5)}, "takes a type"),
        ({"__init__": lambda self: state("float16")}, "and not float16"),
        ({"__init__": lambda self: setattr(self, "x", [state(int)])}, "inside a list"),
        ({"__init__": lambda self: self.random()}, "leave that to reset"),
        ({"__init__": lambda self: setattr(self, "x", state(list[int]))}, "the most items"),
        ({"x": state(int, 10**7)}, "GiB free; declare less state"),
    ],
)
def test_an_absurd_size_is_one_clear_error(members, message):
    with pytest.raises(RaydqnError, match=message):
        CompiledBatch(raydqn.kernels.envs.create(type("Huge", (Lamp,), members)), 10**6, "cpu")


class Returning(Lamp):
    def observe(self, out):
        return np.eye(4)[self.cell]


class Rebinding(Lamp):
    def observe(self, out):
        out = np.zeros(4)
        out[self.cell] = 1


class Reshaping(Lamp):
    def observe(self, out):
        out = out.reshape(2, 2)
        out[self.cell // 2, self.cell % 2] = 1
        return out


class Swapped(Lamp):
    def step(self, action):
        return False, float(action == self.cell)


class Mistyped(Lamp):
    def __init__(self):
        self.size = {}["size"]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Returning, r"Returning.observe returns its observation; .* out\[:\]"),
        (Rebinding, r"test_habits.py:\d+: this gives the name out to a new array"),
        (Swapped, r"Swapped.step must return \(reward, ended\)"),
        (Mistyped, r"test_habits.py:\d+: KeyError: 'size'"),
    ],
)
def test_a_broken_contract_is_not_trained_on(tmp_path, env, message, compiled):
    with pytest.raises(RaydqnError, match=message):
        raydqn.train(env, layout="inline", steps=1, out=tmp_path, options={"compile": compiled})


def test_a_view_of_out_may_take_its_name():
    check_observe(Reshaping())
    assert observation_of(raydqn.play(Reshaping(), 0)).sum() == 1
