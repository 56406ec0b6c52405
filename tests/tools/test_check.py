"""`raydqn check` finds each kind of mistake, and says where it is."""

import re

import pytest

from raydqn.cli import main

# One environment holds every mistake that shows at run time, behind a float option, so that all
# of those cases share one compiled kernel.
SOURCE = """\
import math
import random
from raydqn import Environment, Values, state

class Faulty(Environment):
    observation = Values(2, 0, 10)
    actions = 2
    max_steps = 8
    cells = state(int, 3)
    small = state("int8")

    def __init__(self, bug=0.0):
        self.bug = bug
        self.noise = random.random() if bug == 7 else 0.5

    def step(self, action):
        if self.bug == 1:
            self.cells[self.steps] = 1  # bounds
        if self.bug == 2:
            return math.sqrt(1 - self.steps), False  # root
        if self.bug == 3:
            self.small += 50
        return self.noise * action, False

    def legal(self, action):
        return self.bug != 4 or self.steps < 2

    def observe(self, out):
        out[0] = self.steps * (1000 if self.bug == 8 else 1)
        out[1] = math.inf if self.bug == 6 else 0

class Listing(Faulty):
    def step(self, action):
        return len(str(action)), False  # list

class Dice(Faulty):
    def step(self, action):
        return random.random(), False  # dice

class Forgetful(Faulty):
    def reset(self):
        self.total = 0  # undeclared

class Gymnastic(Faulty):
    def step(self, action):
        return 0.0, False, False

class Unfinished(Faulty):
    def step(self, action):
        if action:
            return 1.0, True

class Eager(Faulty):
    def __init__(self, bug=0.0):
        self.small = 3

class Silent(Environment):
    observation = Values(1)
    actions = 2

    def __init__(self, bug=0.0):
        pass

    def step(self, action):
        return 0.0, False
"""


def line_of(comment):
    return f"faulty.py:{SOURCE[: SOURCE.index(f'# {comment}')].count(chr(10)) + 1}: "


@pytest.fixture
def check(tmp_path, capsys):
    (tmp_path / "faulty.py").write_text(SOURCE)

    def run(name, bug=0):
        env = f"{tmp_path}/faulty.py:{name}"
        return main(["check", env, "--steps", "30", "--options.bug", str(bug)]), capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("name", "bug", "message"),
    [
        ("Listing", 0, line_of("list") + "text cannot be built"),
        ("Dice", 0, line_of("dice") + r"use self\.random\(\)"),
        ("Forgetful", 0, line_of("undeclared") + r".*declare it with state\(\)"),
        ("Gymnastic", 0, r"Gymnastic.step returns 3 values, and must return \(reward, ended\)"),
        ("Unfinished", 0, r"must return \(reward, ended\) on every path.*actions \[0\]"),
        ("Eager", 0, "small is state.*set it in reset"),
        ("Silent", 0, "needs an observe method"),
        ("Faulty", 1, line_of("bounds") + r"IndexError.*seed 0, with the actions \[., ., ., .\]"),
        ("Faulty", 2, line_of("root") + "ValueError"),
        ("Faulty", 3, "small holds 150, which does not fit int8"),
        ("Faulty", 4, "no action is legal"),
        ("Faulty", 6, r"observation\[1\] is inf \(at the start of seed 0\)"),
        ("Faulty", 7, "other games in another process"),
    ],
)
def test_a_mistake_is_one_line_that_locates_it(check, name, bug, message):
    status, shown = check(name, bug)
    assert status == 1
    assert re.fullmatch(f"raydqn: error: .*{message}.*\n", shown.err)


def test_a_sound_environment_passes_and_a_poor_range_is_a_warning(check):
    status, shown = check("Faulty", 8)
    assert status == 0
    assert "for a GPU (sm_90)" in shown.out
    assert re.search(r"random play returns (1\.9|2).* in 8 steps", shown.out)
    assert re.findall("warning +(.*?), far", shown.out) == ["observation[0] went from 0 to 8000"]


def test_gymnasium_environments_are_checked_too(capsys):
    assert main(["check", "gym:gym_toys:Corridor-v0"]) == 0
    assert "the same seeds play the same games" in capsys.readouterr().out
