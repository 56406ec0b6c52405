"""What DQN and SAC share: n-step returns, and learning from a prioritized replay."""

import torch
from torch import Tensor

from raydqn.actors.config import RolloutConfig
from raydqn.actors.records import FEEDBACK, n_step_insertion, n_step_sample, n_step_transition
from raydqn.actors.replay.base import Replay
from raydqn.actors.replay.prioritized import PrioritizedReplay
from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.base import Algorithm
from raydqn.kernels import warps
from raydqn.kernels.batch import Batch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import cut_graph
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.records import LARGE_ROW, Records, copy_array
from raydqn.kernels.spaces import Spaces
from raydqn.learner.base import GradientLearner
from raydqn.learner.config import OffPolicyConfig
from raydqn.learner.optimizer import Adam, anneal
from raydqn.learner.scales import RunningScales
from raydqn.learner.weights import Weights

# The host hands over an update some ten times as fast as a GPU makes it.
_CUTS, _LONG_BURST = (1, 11), 32


class NStepRollout(Rollout):
    learning: OffPolicyConfig

    def __init__(
        self,
        envs: Batch,
        weights: Weights,
        config: RolloutConfig,
        learning: OffPolicyConfig,
        identity: Identity,
    ) -> None:
        insertion = n_step_insertion(envs.spaces, learning.both_masks)
        super().__init__(envs, weights, insertion, config, learning, identity)
        self.records.error.fill_(-1)

    def play(self) -> None:
        super().play()
        if self.learning.n_step > 1:
            self._n_step_returns(self.envs.lanes)

    def complete(self, lane: int, row: int) -> None:
        if self.envs.spaces.mask_bytes:
            copy_array(self.records[row].next_mask, self.envs.next_mask[lane])

    def strays(self, row: int) -> bool:
        """Whether earlier returns must stop before this action. It runs inside a kernel."""
        return False

    @kernel
    @warps.by_warps(when=lambda self: self.records.dtype.itemsize >= LARGE_ROW)
    @float32
    def _n_step_returns(self, lane: int) -> None:
        """In place, earliest first. A return stops short at its episode's or its frame's end."""
        lanes = len(self._actions)
        for step in range(self.steps):
            record, row = self.records[step * lanes + lane], step * lanes + lane
            for _ in range(min(self.learning.n_step, self.steps - step) - 1):
                if self._last[row] or self.strays(row + lanes):
                    break
                row += lanes
                if warps.thread() == 0:
                    record.reward += record.discount * self.records[row].reward
                    record.discount *= self.records[row].discount
            copy_array(record.next_obs, self.records[row].next_obs)
            if self.packer is not None:
                self.packer.packed[step * lanes + lane].ahead = row // lanes - step + 1
            if self.envs.spaces.mask_bytes:
                copy_array(record.next_mask, self.records[row].next_mask)


class PrioritizedLearner(GradientLearner):
    """A burst takes `minibatches` in turn, and writes each sample's TD error beside it."""

    def __init__(self, config: OffPolicyConfig, spaces: Spaces, optimizer: Adam) -> None:
        self.weights, self.optimizer = optimizer.weights, optimizer
        self._learning, device, size = config, self.weights.device, config.batch_size
        self.samples_per_burst = config.burst * size
        self.batch = Records.zeros(
            n_step_sample(spaces, config.both_masks), self.samples_per_burst, device
        )
        self.batch.relative_probability.fill_(1)
        self.feedback = Records.zeros(FEEDBACK, self.samples_per_burst, device)
        self.minibatches = [
            (self.batch.part(start, start + size), self.feedback.part(start, start + size))
            for start in range(0, self.samples_per_burst, size)
        ]
        self.scales = RunningScales(self.weights, spaces, self.batch)
        self._beta = self._setting()

    def learn(self, batch: Records | None, progress: float) -> Records:
        config = self._learning
        self.optimizer.plan(self.updates, progress, config.target_tau, config.target_period)
        self._beta.fill_(anneal(config.beta, config.final_beta, progress))
        self.run_burst(batch)
        return self.feedback

    def finish_update(self, update: int) -> None:
        self.optimizer.step(update)
        if update in _CUTS and self.optimizer.burst >= _LONG_BURST:
            cut_graph()

    def importance_weights(self) -> Tensor:
        """A row for each minibatch. They undo the bias of priorities (Schaul et al. 2016)."""
        drawn = self.batch.relative_probability.unflatten(0, (len(self.minibatches), -1))
        return torch.pow(drawn.amin(1, keepdim=True) / drawn, self._beta)

    def metrics(self) -> dict[str, float]:
        return {"td_error": self.feedback.error.mean().item(), **super().metrics()}


class OffPolicyAlgorithm(Algorithm):
    samples_replay = data_parallel = shardable = True
    has_self_play = takes_agents = True

    def check(self, local: bool) -> None:
        both_masks = self.learning(self.config).both_masks
        self.check_ring(n_step_transition(self.spaces, both_masks), local)

    def replay(self, key: int) -> Replay:
        config, learning, device = self.config, self.learning(self.config), self.device("replay")
        shape = (config.frame_count, learning.batch_size, learning.burst)
        transition = n_step_transition(self.spaces, learning.both_masks)
        return PrioritizedReplay(
            config.replay, self.spaces, device, *shape, key, transition, self.segments
        )
