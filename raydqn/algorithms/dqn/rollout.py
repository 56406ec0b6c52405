"""How DQN's actors play."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.actors.config import RolloutConfig
from raydqn.actors.records import masks_of
from raydqn.actors.rollout import Identity
from raydqn.algorithms.dqn.config import DQNConfig
from raydqn.algorithms.dqn.learner import dqn_weights, next_scores, td_target
from raydqn.algorithms.off_policy import NStepRollout
from raydqn.kernels.batch import Batch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.random import derive
from raydqn.kernels.records import Records, copy_array
from raydqn.kernels.warps import by_warps
from raydqn.learner.config import NetworkConfig
from raydqn.learner.heads import QHead
from raydqn.learner.optimizer import anneal
from raydqn.learner.scales import scaled_reward


class DQNRollout(NStepRollout):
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
        super().__init__(envs, weights, config, dqn, identity)
        self.dqn = dqn
        self.head = QHead(envs.spaces.action)
        self.target = weights.runner("scores", envs.spaces.observation, target=True)
        self._taken_q = torch.zeros(len(self.records), device=envs.device)
        self._explored = torch.zeros_like(self._last)
        self._reward_scales = getattr(weights.networks[0]["scores"], "reward_scales", None)
        # Ape-X's ladder gives each environment an epsilon of its own, from high to nearly zero.
        # Actors take alternate rungs, so that each of them spans the whole ladder.
        rungs = torch.arange(envs.lanes) * identity.actors + identity.index
        exponents = 1 + dqn.ladder_alpha * rungs / (envs.lanes * identity.actors)
        self._ladder = (dqn.epsilon**exponents).to(envs.device)
        self.epsilon = self._ladder.clone()

    def receive(self, values: Tensor, version: int, progress: float) -> None:
        super().receive(values, version, progress)
        if self.dqn.epsilon_schedule != "ladder":
            self.epsilon.fill_(decayed_epsilon(self.dqn, progress))
        elif opening := self.dqn.ladder_opening:
            torch.pow(self._ladder, min(progress / opening, 1.0), out=self.epsilon)

    def scores_at(self, step: int) -> Tensor:
        question = self.head.question(self.envs.mask, best=True)
        if question is None or type(self).explore is not DQNRollout.explore:  # may read any score
            return super().scores_at(step)
        if self.dqn.first_priority == "td":
            self._foresee(self.envs.lanes, step)
            question = question._replace(given=self._actions)
        return self.scores.answer(self.envs.obs, question)[0]

    @kernel
    @by_warps(when=lambda _: True)
    def _foresee(self, lane: int, step: int) -> None:
        """What the lane will play if it explores, so that the summary has that Q-value."""
        key = derive(int(self._key[0]), step * len(self._actions) + lane)
        self._actions[lane] = self.head.random_option(self.envs.mask, lane, 0, key)

    def play(self) -> None:
        super().play()
        if self.dqn.first_priority == "td":
            for start in range(0, len(self.records), self.envs.lanes):
                part = self.records.part(start, start + self.envs.lanes)
                masks = masks_of(part, self.envs.spaces, "next_")
                ahead = next_scores(
                    self.scores, self.target, part.next_obs, self.head.question(masks, best=True)
                )
                self._initial_priority(len(part), start, part, masks, *ahead)

    def choose(self, lane: int, row: int, scores: Any, key: int) -> Any:
        action = self.explore(lane, scores, key)
        self._taken_q[row] = self.head.q(scores, lane, action)
        if self.dqn.both_masks and self.envs.spaces.mask_bytes:
            copy_array(self.records[row].mask, self.envs.mask[lane])
        if self.dqn.greedy_returns:
            greedy = self.head.mode(scores, self.envs.mask, lane)
            self._explored[row] = bool(np.any(action != greedy))
        return action

    def strays(self, row: int) -> bool:
        return bool(self._explored[row]) if self.dqn.greedy_returns else False

    def explore(self, lane: int, scores: Any, key: int) -> Any:
        return self.head.explore(scores, self.envs.mask, lane, self.epsilon[lane], key)

    @kernel
    @by_warps(when=lambda self: self.envs.spaces.action.is_wide)
    @float32
    def _initial_priority(
        self, row: int, start: int, part: Records, masks: Any, next_q: Tensor, next_target_q: Tensor
    ) -> None:
        target = td_target(self.head, part, masks, row, next_q, next_target_q)
        if self._reward_scales is not None:  # the learner will scale the reward
            record = part[row]
            target += scaled_reward(record.reward, record.discount, self._reward_scales)
            target -= record.reward
        part[row].error = abs(self._taken_q[start + row] - target)


def decayed_epsilon(dqn: DQNConfig, progress: float) -> float:
    share = min(progress / dqn.epsilon_decay, 1.0)
    if dqn.epsilon_schedule == "linear":
        return anneal(dqn.epsilon, dqn.final_epsilon, share)
    return float(dqn.epsilon ** (1 - share) * dqn.final_epsilon**share)
