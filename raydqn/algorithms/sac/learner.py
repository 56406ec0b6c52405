"""SAC's three losses. Each update takes all of their gradients at the same weights.

1. Each critic fits `reward + discount * (min target Q(next_obs, a) + temperature * surplus(a))`,
   for an action `a` that the policy draws.
2. The policy raises `min Q(obs, a) - temperature * log_prob(a)`, through its own draw of `a`.
3. The temperature falls while the policy's entropy is above its target, and otherwise rises, though
   never past its first value. A higher one would pull actions from a bound to the middle.

An action's `surplus` is `-log_prob` less the target entropy, which averages zero. With `-log_prob`
alone, every step would carry a bonus or a toll, and so change when episodes end.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from raydqn.actors.held_noise import exploration_left
from raydqn.algorithms.off_policy import PrioritizedLearner
from raydqn.algorithms.sac.config import SACConfig
from raydqn.algorithms.sac.networks import CRITICS, Twins, critic_inputs, sac_weights
from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.random import derive
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces
from raydqn.learner.config import NetworkConfig
from raydqn.learner.distributions import UNIT_ENTROPY
from raydqn.learner.heads import SquashedHead
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.optimizer import Adam, Group, anneal
from raydqn.learner.widening import Widening

_FIRST_DOUBT, _FADING = 0.25, 6  # see `learn`
_MOST_ENCODED = 2**24  # numbers in the critics' inputs that are prepared at once


class SAC(PrioritizedLearner):
    acting_networks = ("scores",)

    def __init__(
        self, config: SACConfig, network: NetworkConfig, spaces: Spaces, device: torch.device
    ) -> None:
        self.config = config
        self.head = SquashedHead(spaces.action)
        weights = sac_weights(network, spaces, config.temperature, device)
        inputs = critic_inputs(spaces)
        self.policy = weights.runner("scores", spaces.observation, branches=2)
        online, target = (
            [weights.runner(name, inputs, is_target, branches=2) for name in CRITICS]
            for is_target in (False, True)
        )
        self.critics, self.judges = Twins(weights, online), Twins(weights, online)
        self.targets = Twins(weights, target)
        self._both_losses, self._both_values = weights.branches(2), weights.branches(2)
        self._both_gradients = weights.branches(2)
        groups = (
            Group(("scores",), config.policy_rate),
            Group(CRITICS),
            Group(("temperature", "actions"), config.temperature_rate),
        )
        super().__init__(config, spaces, Adam(weights, config, config.burst, groups))
        self.log_temperature = weights.online()["temperature.log"]
        self._temperature_gradient = weights.named(weights.gradient)["temperature.log"]
        self._spread: Any = weights.networks[0]["actions"]
        self._mean: Any = self._spread.mean
        self._deviation: Any = self._spread.deviation
        self._target_entropy, self._trust = self._setting(), self._setting()
        self._widening = Widening(self.head, device)
        self._key = torch.zeros(1, dtype=torch.int64, device=device)  # of this burst's noise
        self._seed: Any = torch.randint(2**53, ()).item()

        size, self._features = config.batch_size, spaces.observation.features
        self._encoder = Encoder(spaces.observation, weights.networks[0]["scores"]).to(device)
        at_once = min(max(_MOST_ENCODED // (size * inputs.size), 1), config.burst)
        # For each minibatch: obs with its action, obs with a new one, and next_obs with a new one.
        self._rows = torch.zeros((3, at_once, size, inputs.size), device=device)
        self._surplus, self._next_surplus = torch.zeros((2, size), device=device)
        self._ones = torch.ones((size, 1), device=device)
        self._q_gradients = torch.zeros((2, size, 1), device=device)
        self._score_gradient = torch.zeros((size, self.head.outputs), device=device)

    def learn(self, batch: Records | None, progress: float) -> Records:
        config, left = self.config, exploration_left(self.config.exploration, progress)
        entropy = anneal(config.final_entropy, config.entropy, left**0.5)
        self._target_entropy.fill_(entropy * self.head.space.values)
        self._widening.plan(entropy - UNIT_ENTROPY)
        # A young critic's errors outweigh the rewards, and the policy would chase them. So at
        # first only a share of each next value counts, which shortens the horizon.
        self._trust.fill_(1 - _FIRST_DOUBT * left**_FADING)
        self._key.fill_(derive(self._seed, self.updates))
        return super().learn(batch, progress)

    def burst(self) -> None:
        self._spread.follow(self.batch.action, self.optimizer.average)
        importance, at_once = self.importance_weights(), self._rows.shape[1]
        for update, (batch, _) in enumerate(self.minibatches):
            if update % at_once == 0:
                self._encode(update, min(at_once, self.config.burst - update))
            taken, proposed, following = self._rows[:, update % at_once]
            self._both_losses(
                partial(self._differentiate_critics, update, taken, following, importance[update]),
                partial(self._differentiate_policy, update, batch, proposed),
            )
            self.finish_update(update)
        self.log_temperature.clamp_(max=math.log(self.config.temperature))

    def _encode(self, first: int, count: int) -> None:
        size, features = self.config.batch_size, self._features
        batch = self.batch.part(first * size, (first + count) * size)
        rows = self._rows[:, :count].flatten(1, 2)
        rows[:2, :, :features] = self._encoder(batch.obs)
        rows[2, :, :features] = self._encoder(batch.next_obs)
        rows[0, :, features:] = (batch.action - self._mean) / self._deviation

    def _differentiate_critics(
        self, update: int, taken: Tensor, following: Tensor, importance: Tensor
    ) -> None:
        batch, feedback = self.minibatches[update]

        def next_values() -> list[Tensor]:
            scores = self.policy(batch.next_obs)
            self._sample(len(batch), 2 * update, scores, following, self._next_surplus)
            return self.targets(following)

        next_q, (q, backward) = self._both_values(
            next_values, partial(self.critics.differentiate, taken)
        )
        self._critic_loss(len(batch), batch, importance, *q, *next_q, feedback)
        backward(self._q_gradients)

    def _differentiate_policy(self, update: int, batch: Records, proposed: Tensor) -> None:
        scores, backward = self.policy.differentiate(batch.obs)
        self._sample(len(batch), 2 * update + 1, scores, proposed, self._surplus)
        first, second = self.judges.with_slopes(proposed, self._ones)
        self._policy_loss(len(batch), 2 * update + 1, scores, *first, *second)
        self._both_gradients(
            partial(torch.mean, self._surplus, 0, keepdim=True, out=self._temperature_gradient),
            partial(backward, self._score_gradient),
        )

    def noise_key(self, draw: int, row: int) -> int:
        return derive(derive(int(self._key[0]), draw), row)

    @kernel
    @float32
    def _sample(self, row: int, draw: int, scores: Tensor, rows: Tensor, surplus: Tensor) -> None:
        action = rows[row, self._features :]
        log_prob = self.head.sample(scores, row, self.noise_key(draw, row), action)
        for index in range(len(action)):
            action[index] = (action[index] - self._mean[index]) / self._deviation[index]
        surplus[row] = -log_prob - self._target_entropy[0]

    @kernel
    @float32
    def _critic_loss(
        self,
        row: int,
        batch: Records,
        importance: Tensor,
        q_1: Tensor,
        q_2: Tensor,
        next_q_1: Tensor,
        next_q_2: Tensor,
        feedback: Records,
    ) -> None:
        """The gradient, by each Q, of the weighted mean of half its squared error."""
        record, bonus = batch[row], math.exp(self.log_temperature[0]) * self._next_surplus[row]
        discount = self._trust[0] * record.discount  # it is negative before an opponent's turn
        ahead = min(discount * next_q_1[row, 0], discount * next_q_2[row, 0]) + discount * bonus
        target = record.reward + ahead
        first, second = q_1[row, 0] - target, q_2[row, 0] - target
        if not math.isfinite(first + second):
            raise FloatingPointError("the loss is not finite")
        self._q_gradients[0, row, 0] = importance[row] * first / len(q_1)
        self._q_gradients[1, row, 0] = importance[row] * second / len(q_1)
        feedback[row].ticket = record.ticket
        feedback[row].error = (abs(first) + abs(second)) / 2

    @kernel
    @float32
    def _policy_loss(
        self, row: int, draw: int, scores: Any, q_1: Any, slopes_1: Any, q_2: Any, slopes_2: Any
    ) -> None:
        """The gradient, by the scores, of the mean of `temperature * log_prob - min Q`."""
        by_action, share = self.head.blank(), 1 / len(scores)
        for index in range(len(by_action)):
            column = self._features + index
            slope = slopes_1[row, column] if q_1[row, 0] <= q_2[row, 0] else slopes_2[row, column]
            by_action[index] = -share * slope / self._deviation[index]
        by_log_prob = share * math.exp(self.log_temperature[0])
        key = self.noise_key(draw, row)
        self.head.gradient(scores, row, key, by_action, by_log_prob, self._score_gradient[row])
        self._widening.add_gradient(scores, row, share, self._score_gradient[row])

    def metrics(self) -> dict[str, float]:
        entropy = self._target_entropy + self._surplus.mean()
        return {
            "entropy": entropy.item() / self.head.space.values,
            "temperature": self.log_temperature.exp().item(),
            **super().metrics(),
        }
