"""Agents that observe side by side must play the games of plain Python."""

import numpy as np
import pytest
import torch
from fleets import Leavers, MaskedAimers, Ring, Shifts

from raydqn import state
from raydqn.envs.plain_batch import PlainAgentBatch
from raydqn.envs.random_play import random_actions
from raydqn.kernels.agents import AgentBatch
from raydqn.kernels.compiler.cuda import compile_for
from raydqn.kernels.compiler.launch import recorded_cuda_sources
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
def test_it_plays_as_plain_python_does(device, env, only_looks):
    batch, plain = AgentBatch(env(), 3, device), PlainAgentBatch(env(), 3)
    assert batch.observing_only_looks() == only_looks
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


@pytest.mark.gpu
@pytest.mark.parametrize(("agents", "games"), [(5, 700), (33, 40), (300, 3)])
def test_crews_play_as_one_thread_does(agents, games):
    on_cpu, on_gpu = (AgentBatch(Ring(agents), games, device) for device in ("cpu", "cuda"))
    generator = np.random.default_rng(0)
    for each in (on_cpu, on_gpu):
        each.reset(Seeds(), 3 * games)
    while len(on_cpu.playing()):
        actions = random_actions(on_cpu, generator)
        on_cpu.step(actions)
        on_gpu.step(actions.cuda())
        for name in ("obs", "mask", "next_obs", "reward", "terminated", "truncated", "absent"):
            assert torch.equal(getattr(on_gpu, name).cpu(), getattr(on_cpu, name)), name
    assert on_gpu.take_totals() == pytest.approx(on_cpu.take_totals())


def test_the_kernel_of_a_crew_compiles_with_its_barriers():
    with recorded_cuda_sources() as sources:
        batch = AgentBatch(Ring(33), 2, "meta")
        batch.step(batch.new_actions())
    assert batch.threads == 2 * 64
    (source,) = sources
    assert compile_for("compute_90", source).count(b"barrier.sync") == 4
