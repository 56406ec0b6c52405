"""Agents that observe side by side must play the games of plain Python."""

import numpy as np
import pytest
import torch
from fleets import Leavers, MaskedAimers, Shifts

from raydqn import state
from raydqn.envs.plain_batch import PlainAgentBatch
from raydqn.envs.random_play import random_actions
from raydqn.kernels.agents import AgentBatch
from raydqn.kernels.episodes import Seeds


class Noisy(Leavers):
    def observe(self, agent, out):
        out[0] = self.randint(0, 1)


class Forgets(Leavers):
    """It changes state through a list that holds a view of it."""

    def observe(self, agent, out):
        out[0] = self.offers[agent - 1]
        rows = [np.zeros(4, int)]
        if agent:
            rows.append(self.offers)
        rows[-1][agent] = 0


class CountsQuestions(Leavers):
    asked = state(int)

    def legal(self, agent, action):
        self.asked += 1
        return action == self.asked // 7 % 2 or action == 0


class Ranks(Leavers):
    """It changes only copies."""

    def observe(self, agent, out):
        offers = self.offers.copy()
        offers[agent] = 0
        out[0] = sorted(offers)[-2]


@pytest.mark.parametrize(
    ("env", "only_looks"),
    [
        *[(env, True) for env in (Shifts, Ranks, MaskedAimers)],
        *[(env, False) for env in (Noisy, Forgets, CountsQuestions)],
    ],
)
def test_it_plays_as_plain_python_does(device, env, only_looks, monkeypatch):
    monkeypatch.setattr("raydqn.kernels.agents._SIDE_BY_SIDE", (device.type,))
    batch, plain = AgentBatch(env(), 3, device), PlainAgentBatch(env(), 3)
    assert (batch._ended is not None) == only_looks
    generator = np.random.default_rng(0)
    for each in (batch, plain):
        each.reset(Seeds(), 10)
    while len(lanes := plain.playing()):
        assert batch.playing().tolist() == lanes.tolist()
        assert (batch.legal_actions() == plain.legal_actions()).all(1)[lanes].all()
        torch.testing.assert_close(batch.obs.cpu()[lanes], plain.obs[lanes])
        actions = random_actions(plain, generator)
        batch.step(actions.to(device))
        plain.step(actions)
        for name in ("next_obs", "reward", "terminated", "truncated", "absent"):
            found, wanted = getattr(batch, name).cpu(), getattr(plain, name)
            torch.testing.assert_close(found[lanes], wanted[lanes])
    assert batch.take_totals() == pytest.approx(plain.take_totals())
