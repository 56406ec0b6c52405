"""PPO with `network.memory`, which learns from whole sequences.

A sequence is one lane's steps in a frame. Its records carry the state that the actor had before the
first of them (Kapturowski et al. 2019), and the learner computes all later states anew.
"""

import torch
from torch import Tensor

from raydqn.actors.records import masks_of
from raydqn.algorithms.ppo.learner import PPO
from raydqn.algorithms.ppo.rollout import PPORollout
from raydqn.kernels.compiler import kernel
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.random import derive, shuffled
from raydqn.kernels.spaces import Observation
from raydqn.learner.memory.sequences import Sequences


class RecurrentRollout(PPORollout):
    def _prepare_network(self, inputs: Observation) -> None:
        self.sequences = Sequences(self.weights, inputs)
        lanes, device = self.envs.lanes, self.envs.device
        self.state = torch.zeros((lanes, self.sequences.cell.size), device=device)
        self._starts = torch.ones(lanes, dtype=torch.bool, device=device)
        self._shares = self.records.state.unflatten(0, (self.steps, lanes)).transpose(0, 1)
        self._sent = self.state.new_zeros(self._shares.shape)

    def restart(self, seeds: Seeds) -> None:
        super().restart(seeds)
        self._starts.fill_(True)

    def restart_games(self, count: int) -> None:
        super().restart_games(count)
        self._starts[: count * self.envs.spaces.agents] = True

    def play(self) -> None:
        self.state.masked_fill_(self._starts[:, None], 0)
        self._sent.flatten(1)[:, : self.state.shape[1]] = self.state
        self._shares.copy_(self._sent)
        super().play()

    def scores_at(self, step: int) -> Tensor:
        return self.sequences(self.envs.obs, self.state, self._starts, last=self.state)[0]

    def complete(self, lane: int, row: int) -> None:
        self.records[row].last = self._starts[lane] = self._last[row]


class RecurrentPPO(PPO):
    """One network gives the scores and the value, so that actors keep one state for both."""

    def _minibatch_size(self) -> int:
        return self.rollouts * self.lanes // self.config.minibatches * self.steps

    def _prepare_networks(self) -> None:
        self.sequences = Sequences(self.weights, self.spaces.observation)
        device, size = self.weights.device, len(self.minibatch)
        self._score_gradient = torch.zeros((size, self.head.outputs + 1), device=device)
        self._value_gradient = self._score_gradient[:, -1:]
        self._chosen = torch.zeros(size // self.steps, dtype=torch.int64, device=device)
        columns = self.rollouts * self.lanes
        self._starts = torch.zeros((self.steps, columns), dtype=torch.bool, device=device)
        self._first = torch.zeros((columns, self.sequences.cell.size), device=device)

    def _judge_batch(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each `next_obs` is judged with the state that led to it, so time limits bootstrap."""
        batch, size = self.batch, self._first.shape[1]
        shares = batch.state.unflatten(0, (self.rollouts, self.steps, -1)).transpose(1, 2)
        self._first.copy_(shares.flatten(0, 1).flatten(1)[:, :size])
        self._starts[1:] = self._by_step(batch.last).view(self._starts.shape)[:-1]
        starts = self._starts.flatten()
        outputs, states = self.sequences(self._by_step(batch.obs), self._first, starts)
        ahead, _ = self.sequences(self._by_step(batch.next_obs), states, torch.zeros_like(starts))
        outputs, ahead = self._by_rollout(outputs), self._by_rollout(ahead)
        return outputs, outputs[:, -1:], ahead[:, -1:]

    def _differentiate(self, epoch: int, part: int) -> None:
        minibatch, chosen = self.minibatch, self._chosen
        self._choose(len(chosen), epoch, part)
        self._gather_sequences(len(minibatch) * self._words)
        first, starts = self._first[chosen], self._starts[:, chosen].flatten()
        outputs, backward = self.sequences.differentiate(minibatch.obs, first, starts)
        self._policy_loss(len(outputs), masks_of(minibatch, self.spaces), outputs)
        self._value_loss(len(outputs), outputs[:, -1:])
        backward(self._score_gradient)

    @kernel
    def _choose(self, index: int, epoch: int, part: int) -> None:
        key, place = derive(int(self._shuffle_key[0]), epoch), part * len(self._chosen) + index
        self._chosen[index] = shuffled(key, place, self.rollouts * self.lanes)

    @kernel
    def _gather_sequences(self, index: int) -> None:
        row, word = divmod(index, self._words)
        step, column = divmod(row, len(self._chosen))
        rollout, lane = divmod(int(self._chosen[column]), self.lanes)
        source = self.samples[(rollout * self.steps + step) * self.lanes + lane]
        self.minibatch[row].words[word] = source.words[word]

    def _by_step(self, rows: Tensor) -> Tensor:
        """From the batch's order, to that in which all rollouts' lanes lie side by side."""
        return rows.unflatten(0, (self.rollouts, self.steps, -1)).transpose(0, 1).flatten(0, 2)

    def _by_rollout(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (self.steps, self.rollouts, -1)).transpose(0, 1).flatten(0, 2)
