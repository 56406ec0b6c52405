"""Decoupled PPO (Hilton et al. 2021) with masks, for rollouts that may be a few updates old.

The ratio is clipped around the *proximal* policy, which is the learner's when a batch arrives. Each
sample is weighed by that policy's probability over the *behaviour* policy's, which is the one that
acted. With no lag the two are the same, and this is ordinary PPO (Schulman et al. 2017).
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from raydqn.actors.records import is_absent, masks_of
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.algorithms.ppo.inputs import sample_inputs
from raydqn.algorithms.ppo.records import ppo_transition, state_share
from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.random import derive, shuffled
from raydqn.kernels.records import WORD, Records, copy_array, schema
from raydqn.kernels.spaces import Spaces
from raydqn.kernels.warps import by_warps
from raydqn.learner.base import GradientLearner
from raydqn.learner.config import NetworkConfig
from raydqn.learner.distributions import FIRST_LOG_DEVIATION
from raydqn.learner.heads import Head
from raydqn.learner.memory.cell import Recurrent
from raydqn.learner.networks.build import build_network
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.networks.mlp import MLP
from raydqn.learner.networks.parts import PartsNet
from raydqn.learner.optimizer import Adam, anneal
from raydqn.learner.scales import RunningScales
from raydqn.learner.weights import Weights
from raydqn.learner.widening import Widening

MAX_LAG_WEIGHT = 2.0
MAX_RATIO = 10.0  # a narrow Gaussian's can overflow, and the clip has no bound on that side
_KEPT = ("mask", "action", "absent")  # from a transition, in its sample
_FIGURES = ("kl", "clip_fraction", "entropy")


def ppo_weights(network: NetworkConfig, spaces: Spaces, device: torch.device) -> Weights:
    observation, scores = spaces.observation, Head(spaces.action).outputs
    towers: dict[str, nn.Module] = {}
    if network.memory:
        towers["scores"] = recurrent = Recurrent(network, observation, scores)
        _initialize(recurrent.trunk, 2**0.5)
        _initialize(recurrent.tail, 0.01)
    else:
        for name, outputs, gain in (("scores", scores, 0.01), ("value", 1, 1.0)):
            towers[name] = build_network(network, observation, outputs)
            _initialize(towers[name], gain)
    # The ratio compares two passes over one sample, so only the weights may differ between them.
    return Weights(towers, network, device, steady=True)


def _initialize(tower: nn.Module, last_gain: float) -> None:
    """A small last layer makes the first policy nearly uniform."""
    tower = tower.head if isinstance(tower, PartsNet) else tower
    for layer in tower.layers if isinstance(tower, MLP) else ():
        assert isinstance(layer, nn.Linear) and isinstance(tower, MLP)
        nn.init.orthogonal_(layer.weight, last_gain if layer is tower.layers[-1] else 2**0.5)
        nn.init.zeros_(layer.bias)
        if layer is tower.layers[0] and tower.config.hidden and tower.config.follow_observations:
            nn.init.normal_(layer.bias, std=0.3)  # or every unit would bend at the centre


class PPO(GradientLearner):
    """A batch is `shape` = (rollouts, steps, environments) transitions, in that order."""

    def __init__(
        self,
        config: PPOConfig,
        network: NetworkConfig,
        spaces: Spaces,
        device: torch.device,
        shape: tuple[int, int, int],
    ) -> None:
        self.config = config
        self.spaces = spaces
        self.head = Head(spaces.action)
        self.rollouts, self.steps, self.lanes = shape
        self.weights = ppo_weights(network, spaces, device)
        self._encoder = Encoder(spaces.observation, self.weights.networks[0]["scores"])
        self._encoder.to(device)
        self.optimizer = Adam(self.weights, config, config.epochs * config.minibatches)

        count, size = math.prod(shape), self._minibatch_size()
        self.samples_per_burst = size * self.optimizer.burst
        transition = ppo_transition(spaces, state_share(network, self.steps))
        self.batch = Records.zeros(transition, count, device)
        if (masks := masks_of(self.batch, spaces)) is not None:
            masks.fill_(255)
        self.scales = RunningScales(self.weights, spaces, self.batch)
        kept = {name: self.batch.dtype[name] for name in _KEPT if hasattr(self.batch, name)}
        estimates = dict.fromkeys(("log_prob", "advantage", "target"), "float32")
        self._inputs = sample_inputs(self._encoder, network, self.weights.bf16)
        fields = {"obs": self._inputs.field, **kept, **estimates}
        self.samples = Records.zeros(schema(fields, None, self._inputs.multiple), count, device)
        self.minibatch = Records.zeros(self.samples.dtype, size, device)
        self._words = self.samples.dtype.itemsize // WORD
        self._prepare_networks()
        self._figures = torch.zeros((len(_FIGURES), size), device=device)
        self._advantages = torch.zeros(count, device=device)
        # With agents: the advantage and a 1 for each that is in its game, and zeros for the rest.
        self._present: Any = torch.zeros((2, count * (spaces.agents > 1)), device=device)
        self._moments = torch.zeros(2, device=device)  # the advantages' deviation and mean
        self._widening = Widening(self.head, device)
        self._entropy_weight = self._setting()
        self._shuffle_key = torch.zeros(1, dtype=torch.int64, device=device)
        self._seed: Any = torch.randint(2**53, ()).item()

    def _minibatch_size(self) -> int:
        return self.rollouts * self.steps * self.lanes // self.config.minibatches

    def _prepare_networks(self) -> None:
        device, size = self.weights.device, len(self.minibatch)
        self.policy = self.weights.runner("scores", self._inputs.space)
        self.value = self.weights.runner("value", self._inputs.space)
        self._side_by_side = self.weights.branches(2)
        self._score_gradient = torch.zeros((size, self.head.outputs), device=device)
        self._value_gradient = torch.zeros((size, 1), device=device)

    def learn(self, batch: Records | None, progress: float) -> None:
        self.optimizer.plan(self.updates, progress)
        left = anneal(1, self.config.final_entropy, progress)
        self._entropy_weight.fill_(self.config.entropy * left)
        if self.head.space.values:
            final = math.log(self.config.final_deviation)
            faded = math.sqrt(self.config.narrowing(progress))
            self._widening.plan(anneal(FIRST_LOG_DEVIATION, final, faded))
        self._shuffle_key.fill_(derive(self._seed, self.updates))
        self.run_burst(batch)

    def burst(self) -> None:
        self.estimate()
        for update in range(self.optimizer.burst):
            self._differentiate(*divmod(update, self.config.minibatches))
            self.optimizer.step(update)

    def _differentiate(self, epoch: int, part: int) -> None:
        self._gather(len(self.minibatch) * self._words, epoch, part)
        self._side_by_side(self._differentiate_policy, self._differentiate_value)

    def _differentiate_policy(self) -> None:
        scores, backward = self._scores_of(
            self.minibatch, self._inputs.read(self.minibatch.obs), True
        )
        self._policy_loss(len(scores), masks_of(self.minibatch, self.spaces), scores)
        backward(self._score_gradient)

    def _differentiate_value(self) -> None:
        values, backward = self.value.differentiate(self._inputs.read(self.minibatch.obs))
        self._value_loss(len(values), values)
        backward(self._value_gradient)

    def estimate(self) -> None:
        """Fill `samples` with advantages, value targets and the present log-probabilities."""
        batch = self.batch
        if self.weights.has_statistics:
            self.weights.update_statistics(self._encoder(batch.obs[: len(self.minibatch)]))
        self._inputs.write(batch.obs, self.samples.obs)
        scores, values, next_values = self._judge_batch()
        self._gae(self.rollouts * self.lanes, values, next_values)
        self._measure_advantages()
        self._apply_proximal_policy(len(batch), masks_of(batch, self.spaces), scores)

    def _judge_batch(self) -> tuple[Tensor, Tensor, Tensor]:
        """The scores and the values of `obs`, and the values of `next_obs`."""
        obs, next_obs = (
            self._inputs.read(self.samples.obs),
            self._inputs.of_stored(self.batch.next_obs),
        )
        return self._scores_of(self.batch, obs)[0], self.value(obs), self.value(next_obs)

    def _scores_of(self, records: Records, obs: Tensor, learns: bool = False) -> tuple[Tensor, Any]:
        masks = masks_of(records, self.spaces)
        question = self.head.question(masks, given=records.action, softmax=True)
        return self.policy.answer(obs, question, learns)

    def _measure_advantages(self) -> None:
        """Their deviation and their mean, without those of agents that have left."""
        if self.spaces.agents == 1:
            torch.stack(torch.std_mean(self._advantages, correction=0), out=self._moments)
        else:
            self._moments_of_the_present(1, *torch.var_mean(self._present, 1, correction=0))

    @kernel
    def _moments_of_the_present(self, _: int, variances: Tensor, means: Tensor) -> None:
        """From those of the two rows of `_present`."""
        share = means[1]
        mean = means[0] / share if share else 0.0
        variance = variances[0] / share - (1 - share) * mean**2 if share else 0.0
        self._moments[0], self._moments[1] = math.sqrt(max(variance, 0.0)), mean

    @float32
    def _share(self, sample: Any, count: int) -> float:
        """In a kernel: the sample's weight in the mean over a minibatch."""
        return 0.0 if is_absent(sample, self.spaces) else 1 / count

    @kernel
    @float32
    def _gae(self, column: int, values: Tensor, next_values: Tensor) -> None:
        """Generalised advantage estimation (Schulman et al. 2016) down one environment's steps.

        A time limit ends the sum, but still bootstraps.
        """
        rollout, lane = divmod(column, self.lanes)
        advantage = 0.0
        for step in range(self.steps - 1, -1, -1):
            row = (rollout * self.steps + step) * self.lanes + lane
            record = self.batch[row]
            carried = 0.0 if record.last else self.config.gae_lambda * advantage
            ahead = record.discount * (next_values[row, 0] + carried)
            advantage = record.reward + ahead - values[row, 0]
            self._advantages[row] = advantage
            if self.spaces.agents > 1:
                self._present[:, row] = (0.0, 0.0) if record.absent else (advantage, 1.0)
            self.samples[row].target = advantage + values[row, 0]

    @kernel
    @by_warps(when=lambda self: self.spaces.action.is_wide)
    @float32
    def _apply_proximal_policy(self, row: int, masks: Tensor | None, scores: Tensor) -> None:
        """Keep its log-probability, and correct the normalised advantage for the lag."""
        record, sample = self.batch[row], self.samples[row]
        if self.spaces.mask_bytes:
            copy_array(sample.mask, record.mask)
        if self.spaces.agents > 1:
            sample.absent = record.absent
        sample.action = record.action
        sample.log_prob = self.head.at(scores, masks, row).log_prob(record.action)
        weight = min(math.exp(sample.log_prob - record.log_prob), MAX_LAG_WEIGHT)
        deviation, mean = self._moments[0], self._moments[1]
        sample.advantage = weight * (self._advantages[row] - mean) / (deviation + 1e-8)

    @kernel
    def _gather(self, index: int, epoch: int, part: int) -> None:
        row, word = divmod(index, self._words)
        key = derive(int(self._shuffle_key[0]), epoch)
        place = part * len(self.minibatch.block) + row
        source = self.samples[shuffled(key, place, len(self.batch.block))]
        self.minibatch[row].words[word] = source.words[word]

    @kernel
    @by_warps(when=lambda self: self.spaces.action.is_wide)
    @float32
    def _policy_loss(self, row: int, masks: Any, scores: Tensor) -> None:
        """The gradient of the mean clipped gain and entropy bonus, negated."""
        sample = self.minibatch[row]
        share = self._share(sample, len(scores))
        policy = self.head.at(scores, masks, row)
        log_ratio = policy.log_prob(sample.action) - sample.log_prob
        ratio = min(math.exp(log_ratio), MAX_RATIO)
        clipped = (ratio - 1 if sample.advantage > 0 else 1 - ratio) > self.config.clip
        gain = 0.0 if clipped else ratio * sample.advantage
        by_log_prob, by_entropy = -share * gain, -share * self._entropy_weight[0]
        entropy = policy.gradient(sample.action, by_log_prob, by_entropy, self._score_gradient[row])
        self._widening.add_gradient(scores, row, share, self._score_gradient[row])

        self._figures[0, row] = ratio - 1 - min(log_ratio, math.log(MAX_RATIO))
        self._figures[1, row] = abs(ratio - 1) > self.config.clip
        self._figures[2, row] = entropy

    @kernel
    @float32
    def _value_loss(self, row: int, values: Tensor) -> None:
        """The gradient of the mean squared error."""
        sample = self.minibatch[row]
        error, share = values[row, 0] - sample.target, self._share(sample, len(values))
        self._value_gradient[row, 0] = share * 2 * self.config.value_weight * error

    def metrics(self) -> dict[str, float]:
        unexplained = self._advantages.var() / self.samples.target.var().clamp(min=1e-12)
        return {
            **dict(zip(_FIGURES, self._figures.mean(1).tolist(), strict=True)),
            "explained_variance": 1 - unexplained.item(),
            **super().metrics(),
        }
