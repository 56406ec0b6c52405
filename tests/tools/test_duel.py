import io

import torch

from raydqn import Categories, Environment, Values
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.episodes import Seeds
from raydqn.tools.duel import duel


class Bids(Environment):
    """Each player makes one move, which pays its digits."""

    players = 2
    observation = Values(1)
    actions = {"stake": Values(1, 0, 0.5), "cards": Categories([3, 4])}

    def player(self):
        return self.steps

    def legal(self, name, choice, option):
        return option != choice

    def step(self, action):
        return 10 * action["cards"][0] + action["cards"][1] + action["stake"][0], self.steps == 1

    def observe(self, out):
        out[0] = self.steps

    def render(self):
        return "table"


def test_a_person_is_asked_for_each_part_of_a_move(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("nan\nsome\n0.25\n0\n2\n3\n"))
    reply = torch.tensor([[1, 0, 0.0]], dtype=torch.float64)
    said = list(duel(CompiledBatch(Bids(), 1, "cpu"), lambda: reply, 0, Seeds()))
    assert said[1] == "The policy plays {'stake': [0.0], 'cards': [1, 0]}."
    assert said[2].endswith("You win, with a return of 13.25.")
    asked = capsys.readouterr().out
    assert "Your action.cards[1] (0 2 3, or q to quit)" in asked
    assert asked.count("is not a") == 3
