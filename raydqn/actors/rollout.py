"""The rollout role: plays a batch of environments, and packs what happened into frames."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.actors.config import RolloutConfig
from raydqn.actors.frames import Frame, Header, pack
from raydqn.kernels.batch import Batch, CompiledBatch, Seeds, is_legal
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import LateReader, captured, transfer
from raydqn.kernels.random import derive, uniform
from raydqn.kernels.records import Records, copy_array
from raydqn.kernels.spaces import Observation
from raydqn.learner.config import DQNConfig, LearningConfig, NetworkConfig, PPOConfig
from raydqn.learner.dqn import dqn_weights, td_target
from raydqn.learner.optimizer import anneal
from raydqn.learner.ppo import ppo_weights
from raydqn.learner.transitions import (
    best_action,
    dqn_insertion,
    log_partition,
    masks_of,
    ppo_transition,
    random_action,
)
from raydqn.learner.weights import Weights


@dataclass(frozen=True)
class Identity:
    """An actor's place among its peers. A new `key` gives it new games and new exploration."""

    index: int = 0
    actors: int = 1
    key: int = 0


class Rollout:
    """Record `step * lanes + lane` of a frame is that environment's transition at that step."""

    capturable = True  # false when `play` reads from the device, which no graph can

    def __init__(
        self,
        envs: Batch,
        weights: Weights,
        dtype: np.dtype[Any],
        config: RolloutConfig,
        learning: LearningConfig,
        identity: Identity,
        inputs: Observation | None = None,  # of the network, if not the observation
    ) -> None:
        self.envs = envs
        self.weights = weights
        self.learning = learning
        self.steps = config.steps
        self.sender = f"{identity.index}:{identity.key:x}"
        self.version = 0
        self.records = Records.zeros(dtype, config.steps * envs.lanes, envs.device)
        self.scores = weights.runner("scores", inputs or envs.spaces.observation)
        self._actions = torch.zeros(envs.lanes, dtype=torch.int64, device=envs.device)
        self._last = torch.zeros(len(self.records), dtype=torch.bool, device=envs.device)
        self._key = torch.zeros(1, dtype=torch.int64, device=envs.device)  # of this frame's draws
        self._stream = derive(identity.key, identity.index)
        self._sequence = 0
        self._totals_reader = LateReader(envs.totals.sum(0))
        # On a CPU, launches cost less than compiling the environment once more.
        self.one_launch = envs.device.type == "cuda" and isinstance(envs, CompiledBatch)
        start = derive(identity.key, -1) % config.seed_count + identity.index * envs.lanes
        self._seeds = Seeds(
            config.first_seed, config.seed_count, start, identity.actors * envs.lanes
        )

    def prepare(self) -> None:
        """Compile, and capture a whole rollout as one CUDA graph."""
        self.envs.reset(self._seeds)
        self._captured = captured(self.play, self.envs.device, self.capturable)
        self.envs.reset(self._seeds)

    def receive(self, values: Tensor, version: int, progress: float) -> None:
        transfer(self.weights.values, values)
        self.weights.changed()
        self.version = version

    def collect(self) -> Frame:
        """Start a rollout. On a GPU, the block is complete once the queued work is."""
        self._sequence += 1
        self._key.fill_(derive(self._stream, self._sequence))
        self._captured()
        totals = self.envs.take_totals(self._totals_reader.swap)
        return pack(Header(self.sender, self._sequence, self.version, totals), self.records)

    def play(self) -> None:
        for step in range(self.steps):
            scores = self.scores(self.envs.obs)
            if self.one_launch:
                self._turn(self.envs.lanes, step, scores)
            else:
                self._act(self.envs.lanes, step, scores)
                self.envs.step(self._actions)
                self._record(self.envs.lanes, step)

    @kernel
    def _turn(self, lane: int, step: int, scores: Tensor) -> None:
        self.act(lane, step, scores)
        self.envs.move(lane, self._actions[lane])  # type: ignore[attr-defined]
        self.record(lane, step)

    def act(self, lane: int, step: int, scores: Tensor) -> None:
        row = step * len(scores) + lane
        copy_array(self.records[row].obs, self.envs.obs[lane])
        action = self.choose(lane, row, scores, derive(int(self._key[0]), row))
        self._actions[lane] = self.records[row].action = action

    def record(self, lane: int, step: int) -> None:
        envs, row = self.envs, step * len(self._actions) + lane
        record = self.records[row]
        copy_array(record.next_obs, envs.next_obs[lane])
        record.reward = envs.reward[lane] * self.learning.reward_scale
        record.discount = 0.0 if envs.terminated[lane] else self.learning.gamma
        self._last[row] = envs.terminated[lane] or envs.truncated[lane]
        self.complete(lane, row)

    _act, _record = kernel(act), kernel(record)

    # Subclasses write these two, which run inside the kernels above.

    def choose(self, lane: int, row: int, scores: Any, key: int) -> int:
        raise NotImplementedError

    def complete(self, lane: int, row: int) -> None:
        raise NotImplementedError


class DQNRollout(Rollout):
    """Epsilon-greedy play, n-step returns, and each transition's first TD error."""

    def __init__(
        self,
        envs: Batch,
        config: RolloutConfig,
        dqn: DQNConfig,
        network: NetworkConfig,
        identity: Identity,
    ) -> None:
        weights = dqn_weights(network, envs.spaces, envs.device)
        super().__init__(envs, weights, dqn_insertion(envs.spaces), config, dqn, identity)
        self.dqn = dqn
        self.target = weights.runner("scores", envs.spaces.observation, target=True)
        self.records.error.fill_(-1)
        self._taken_q = torch.zeros(len(self.records), device=envs.device)
        # Actors take alternate rungs, so that each of them spans the whole ladder.
        rungs = torch.arange(envs.lanes) * identity.actors + identity.index
        exponents = 1 + dqn.ladder_alpha * rungs / (envs.lanes * identity.actors)
        self.epsilon = (dqn.epsilon**exponents).to(envs.device)

    def receive(self, values: Tensor, version: int, progress: float) -> None:
        super().receive(values, version, progress)
        if self.dqn.epsilon_schedule != "ladder":
            self.epsilon.fill_(decayed_epsilon(self.dqn, progress))

    def play(self) -> None:
        super().play()
        if self.dqn.n_step > 1:
            self._sum_returns(self.envs.lanes)
        if self.dqn.first_priority == "td":
            for start in range(0, len(self.records), self.envs.lanes):
                part = self.records.part(start, start + self.envs.lanes)
                masks = masks_of(part, self.envs.spaces, "next_")
                next_q, next_target_q = self.scores(part.next_obs), self.target(part.next_obs)
                self._first_error(len(part), start, part, masks, next_q, next_target_q)

    def choose(self, lane: int, row: int, scores: Any, key: int) -> int:
        if uniform(key, 0) < self.epsilon[lane]:
            action = random_action(self.envs.spaces.actions, self.envs.mask, lane, uniform(key, 1))
        else:
            action = best_action(scores, self.envs.mask, lane)
        self._taken_q[row] = scores[lane, max(action, 0)]
        return action

    def complete(self, lane: int, row: int) -> None:
        if self.envs.spaces.mask_bytes:
            copy_array(self.records[row].next_mask, self.envs.next_mask[lane])

    @kernel
    def _sum_returns(self, lane: int) -> None:
        """In place, earliest first. A return stops short at its episode's or its frame's end."""
        lanes = len(self._actions)
        for step in range(self.steps):
            record, row = self.records[step * lanes + lane], step * lanes + lane
            for _ in range(min(self.dqn.n_step, self.steps - step) - 1):
                if self._last[row]:
                    break
                row += lanes
                record.reward += record.discount * self.records[row].reward
                record.discount *= self.records[row].discount
            copy_array(record.next_obs, self.records[row].next_obs)
            if self.envs.spaces.mask_bytes:
                copy_array(record.next_mask, self.records[row].next_mask)

    @kernel
    def _first_error(
        self, row: int, start: int, part: Records, masks: Any, next_q: Tensor, next_target_q: Tensor
    ) -> None:
        target = td_target(part, masks, row, next_q, next_target_q)
        part[row].error = abs(self._taken_q[start + row] - target)


def decayed_epsilon(dqn: DQNConfig, progress: float) -> float:
    share = min(progress / dqn.epsilon_decay, 1.0)
    if dqn.epsilon_schedule == "linear":
        return anneal(dqn.epsilon, dqn.final_epsilon, share)
    return float(dqn.epsilon ** (1 - share) * dqn.final_epsilon**share)


class PPORollout(Rollout):
    """Samples from the masked softmax, and keeps each action's log-probability."""

    def __init__(
        self,
        envs: Batch,
        config: RolloutConfig,
        ppo: PPOConfig,
        network: NetworkConfig,
        identity: Identity,
    ) -> None:
        weights = ppo_weights(network, envs.spaces, envs.device)
        super().__init__(envs, weights, ppo_transition(envs.spaces), config, ppo, identity)

    def choose(self, lane: int, row: int, scores: Any, key: int) -> int:
        partition = log_partition(scores, self.envs.mask, lane)
        chosen, left = -1, uniform(key, 0)
        for action in range(self.envs.spaces.actions):
            if left >= 0 and is_legal(self.envs.mask, lane, action):
                chosen = action
                left -= math.exp(scores[lane, action] - partition)
        self.records[row].log_prob = scores[lane, max(chosen, 0)] - partition
        if self.envs.spaces.mask_bytes:
            copy_array(self.records[row].mask, self.envs.mask[lane])
        return chosen

    def complete(self, lane: int, row: int) -> None:
        self.records[row].last = self._last[row]
