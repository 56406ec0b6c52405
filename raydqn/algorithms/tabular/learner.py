"""Q-learning in which many agents share one table, with no replay."""

import math
from dataclasses import replace
from typing import Any

import torch

from raydqn.algorithms.tabular.config import TabularConfig
from raydqn.algorithms.tabular.table import QTable
from raydqn.kernels.batch import Batch, is_legal
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import captured
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.intrinsics import atomic_add, atomic_exchange
from raydqn.kernels.random import derive, uniform
from raydqn.kernels.records import Records
from raydqn.learner.base import Learner
from raydqn.learner.config import NetworkConfig
from raydqn.learner.heads import epsilon_greedy
from raydqn.learner.optimizer import anneal
from raydqn.learner.weights import Weights


class Tabular(Learner):
    """Each lane of `envs` is an agent. In a step, all of them read the table before any writes."""

    def __init__(
        self, config: TabularConfig, envs: Batch, steps: int, seeds: Seeds, key: int
    ) -> None:
        self.config = config
        self.envs = envs
        self.steps = steps
        self.samples_per_burst = steps * envs.lanes
        table = QTable(envs.spaces.observation, envs.spaces.actions)
        self.weights = Weights({"scores": table}, NetworkConfig(), envs.device)
        self.q = table.q.detach()
        self._strides = table.strides
        self._seeds, self._stream = seeds, key
        self._has_played = False
        self._rows = torch.zeros(envs.lanes, dtype=torch.int64, device=envs.device)
        self._actions = torch.zeros_like(self._rows)
        self._key = self._rows.new_zeros(1)  # of this burst's draws
        self._epsilon = self.q.new_zeros(1)
        # For each entry: how many agents tried it in this step, and the sum of their targets.
        self._visits = torch.zeros_like(self.q, dtype=torch.int32)
        self._targets = torch.zeros_like(self.q, dtype=torch.float64)

    def prepare(self) -> None:
        self.envs.reset(self._seeds)
        self._captured = captured(self._burst, self.envs.device)
        self.envs.reset(self._seeds)
        self.q.zero_()

    def learn(self, batch: Records | None, progress: float) -> None:
        if self.updates and not self._has_played:  # a resumed run goes on to other games
            start = derive(self._stream, -1 - self.updates) % self._seeds.count
            self.envs.reset(replace(self._seeds, start=start))
        self._has_played = True
        self._epsilon.fill_(anneal(self.config.epsilon, self.config.final_epsilon, progress))
        self._key.fill_(derive(self._stream, self.updates))
        self._captured()
        self.updates += self.steps

    def take_totals(self) -> dict[str, float]:
        episodes = {f"episode_{name}": total for name, total in self.envs.take_totals().items()}
        return {"env_steps": self.samples_per_burst, **episodes}

    def metrics(self) -> dict[str, float]:
        return {"epsilon": self._epsilon.item()}

    def _burst(self) -> None:
        lanes = self.envs.lanes
        for step in range(self.steps):
            self._act(lanes, step)
            self.envs.step(self._actions)
            self._propose(lanes)
            self._update(lanes)

    @kernel
    def _act(self, lane: int, step: int) -> None:
        key = derive(int(self._key[0]), step * len(self._rows) + lane)
        row = self._rows[lane] = self._row(self.envs.obs[lane])
        actions, masks = self.envs.spaces.actions, self.envs.mask
        greedy = _any_best(self.q[row], masks, lane, key)
        self._actions[lane] = epsilon_greedy(greedy, self._epsilon[0], actions, masks, lane, key)

    @kernel
    def _propose(self, lane: int) -> None:
        envs, row, action = self.envs, self._rows[lane], self._actions[lane]
        target = float(envs.reward[lane])
        if not envs.terminated[lane]:
            ahead = self.q[self._row(envs.next_obs[lane])]
            best = _any_best(ahead, envs.next_mask, lane, 0)
            target += self.config.gamma * float(ahead[best]) if best >= 0 else 0.0
        if not math.isfinite(target):
            raise FloatingPointError("a reward is not finite")
        atomic_add(self._targets[row], action, target)
        atomic_add(self._visits[row], action, 1)

    @kernel
    def _update(self, lane: int) -> None:
        """One visitor moves the entry as far as all would in turn, towards their mean target."""
        row, action = self._rows[lane], self._actions[lane]
        visits = atomic_exchange(self._visits[row], action, 0)
        if visits:
            error = self._targets[row, action] / visits - self.q[row, action]
            self.q[row, action] += (1 - (1 - self.config.alpha) ** visits) * error
            self._targets[row, action] = 0

    def _row(self, observation: Any) -> int:
        row = 0
        for code, stride in zip(observation, self._strides):  # noqa: B905
            row += code * stride
        if not 0 <= row < len(self.q):
            raise ValueError("an observation holds a code outside its category")
        return row


def _any_best(values: Any, masks: Any, lane: int, key: int) -> int:
    """A uniform choice among the legal actions with the highest value, or -1 if none is legal."""
    best, ties = -1, 0
    for action, value in enumerate(values):
        if is_legal(masks, lane, action) and (best < 0 or value >= values[best]):
            ties = ties + 1 if best >= 0 and value == values[best] else 1
            if ties == 1 or uniform(key, 2 + action) * ties < 1:
                best = action
    return best
