import sys

import raydqn
from raydqn.kernels.compiler import launch

GAME = """\
{top}
from raydqn import Environment, Values

class Game(Environment):
    observation, actions = Values(1), 2
    def __init__(self, bonus: float = 0.0):
        self.bonuses = [bonus]
    def reset(self):
        pass
    def step(self, action):
        return {pay} + self.bonuses[0], True
    def observe(self, out):
        out[0] = 0
"""


def score(path, **options):
    return raydqn.evaluate("random", 4, env=f"{path}:Game", options=options)["return_mean"]


def test_a_second_evaluation_compiles_no_game_and_a_changed_one_is_compiled(tmp_path, monkeypatch):
    (path := tmp_path / "game.py").write_text(GAME.format(top="", pay=1))
    compiled, build = [], launch.Launcher.__init__

    def noting(self, function, *rest):
        compiled.append(function.__name__)
        build(self, function, *rest)

    monkeypatch.setattr(launch.Launcher, "__init__", noting)
    assert [score(path), score(path)] == [1, 1]
    assert compiled.count("_step") == 1
    assert score(path, bonus=2) == 3
    path.write_text(GAME.format(top="", pay=5))
    assert score(path, bonus=2) == 7


def test_a_constant_that_the_caller_changes_in_a_neighbour_counts(tmp_path):
    (tmp_path / "wages.py").write_text("PAY = 1\n")
    (path := tmp_path / "game.py").write_text(GAME.format(top="import wages", pay="wages.PAY"))
    assert score(path) == 1
    sys.modules["wages"].PAY = 4
    assert score(path) == 4
