import numpy as np
import pytest
import torch

import raydqn
from raydqn import Categories, Environment, RaydqnError
from raydqn.algorithms.tabular.config import TabularConfig
from raydqn.algorithms.tabular.learner import Tabular
from raydqn.algorithms.tabular.table import QTable
from raydqn.checkpoints import Checkpoint
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.envs.minefield import MOVES, Minefield
from raydqn.kernels.episodes import Seeds


class Crowd(Environment):
    """One state, in which every step is cut off. Odd seeds earn 3, and even ones 1."""

    observation = Categories([1])
    actions = 3
    max_steps = 1

    def step(self, action):
        return 1.0 + 2 * (self.seed % 2), False

    def observe(self, out):
        out[0] = 0

    def legal(self, action):
        return action != 2


def learner(env, agents, device, steps=1, **config):
    envs = CompiledBatch(env, agents, device)
    tabular = Tabular(TabularConfig(**config), envs, steps, Seeds(), key=1)
    tabular.prepare()
    return tabular


@pytest.mark.parametrize("agents", [2, 10, 4096])
def test_agents_on_one_entry_neither_lose_updates_nor_overshoot(device, agents):
    tabular = learner(Crowd(), agents, device, epsilon=0.0)
    tabular.q[0] = torch.tensor([1.0, 0.0, 50.0])
    tabular.learn(None, 0)
    # The target bootstraps through the time limit, and from legal actions only.
    expected, target = 1.0, 2 + 0.9 * 1.0
    for _ in range(agents):
        expected += 0.1 * (target - expected)
    assert tabular.q[0].tolist() == pytest.approx([expected, 0, 50])


@pytest.mark.parametrize(
    ("epsilon", "first"), [(0.0, 0.0), (1.0, 5.0)], ids=["ties", "exploration"]
)
def test_random_choices_are_uniform_over_legal_actions(device, epsilon, first):
    tabular = learner(Crowd(), 4096, device, epsilon=epsilon)
    tabular.q[0, 0] = first
    tabular.learn(None, 0)
    chosen = tabular._actions.bincount(minlength=3).tolist()
    assert chosen == pytest.approx([2048, 2048, 0], rel=0.05)


def trained(device):
    tabular = learner(Minefield(8, 8), 128, device, steps=256)
    for burst in range(20):
        tabular.learn(None, burst / 40)
    return tabular


def test_the_table_converges_to_discounted_distances(device):
    tabular = trained(device)
    env, q = tabular.envs.env, tabular.q.cpu().view(8, 8, len(MOVES))
    starts = env.distance.T > 0
    assert np.allclose(q.amax(2)[starts], 0.9 ** (env.distance.T[starts] - 1), rtol=1e-3)
    assert tabular.take_totals()["env_steps"] == 128 * 256


@pytest.mark.gpu
def test_both_devices_learn_the_same_table():
    on_cpu, on_gpu = (trained(torch.device(name)).q.cpu() for name in ("cpu", "cuda:0"))
    assert torch.allclose(on_cpu, on_gpu, atol=1e-6)


def test_a_resumed_run_keeps_its_table(tmp_path):
    def table():
        return Checkpoint.read(run.checkpoint("latest")).tensors["online.scores.q"]

    settings = {"algo": "tabular", "layout": "inline", "device": "cpu", "quiet": True}
    small = {"size": 8, "mines": 8}
    run = raydqn.train("minefield", out=tmp_path / "run", steps=50_000, options=small, **settings)
    before = table()
    raydqn.resume(run.path, steps=1, tabular={"alpha": 0.0}, quiet=True)
    assert before.any() and np.array_equal(table(), before)


def test_what_a_table_cannot_hold_is_refused(tmp_path):
    with pytest.raises(RaydqnError, match="needs Categories as the observation, not Values"):
        raydqn.train("cartpole", algo="tabular", out=tmp_path / "run")
    with pytest.raises(RaydqnError, match="holds at most"):
        QTable(Categories([10] * 49), 7)
    with pytest.raises(RaydqnError, match="has one actor"):
        raydqn.train("minefield", algo="tabular", actors=2, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_resumed_run_plays_other_seeds(device):
    def first_rewards(updates):
        envs = CompiledBatch(Seeded(), 8, device)
        tabular = Tabular(TabularConfig(), envs, 1, Seeds(), 0)
        tabular.prepare()
        tabular.updates = updates
        tabular.learn(None, 0.0)
        return set(envs.reward.tolist())

    assert first_rewards(0) == set(range(8))
    assert len(first_rewards(0) | first_rewards(5) | first_rewards(6)) == 24


class Seeded(Crowd):
    def step(self, action):
        return self.seed % 2**20, False
