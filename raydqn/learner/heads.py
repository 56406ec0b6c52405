"""What a network's outputs mean for an action space. Most of this runs inside kernels.

The outputs are a score for each option of each choice, then a mean for each continuous value, and
then a spread for each. An action is an integer, or else a row in unit scale (`kernels/actions.py`).
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raydqn.kernels.actions import ActionSpace
from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import float32
from raydqn.kernels.random import normal32, uniform, uniform32
from raydqn.kernels.warps import by_warps
from raydqn.learner.distributions import Choice, Gaussian, Summary, gaussian
from raydqn.learner.runners.summaries import FEWEST_SCORES, Question


class Head:
    """Each choice and each value is independent of the others, given the observation."""

    is_squashed = False  # whether values go through tanh; if not, the batch clips them

    def __init__(self, space: ActionSpace) -> None:
        self.space = space
        self.outputs = space.options + 2 * space.values

    def modes(self, scores: Tensor) -> Tensor:
        """Each row's `mode`, in the environment's units. Masked scores must be -inf."""
        space = self.space
        if space.is_single:
            return scores.argmax(1)
        columns = [scores[:, span].argmax(1, keepdim=True) for span in space.spans]
        if not space.values:
            return torch.cat(columns, 1)
        means = scores[:, space.options : space.options + space.values]
        centre, radius = (scores.new_tensor(x.tolist()) for x in (space.centre, space.radius))
        values = centre + radius * (means.tanh() if self.is_squashed else means)
        return torch.cat([*(codes.to(values.dtype) for codes in columns), values], 1)

    @kernel
    @by_warps(when=lambda self: self.space.is_wide)
    def write_modes(self, row: int, scores: Tensor, masks: Tensor | None, actions: Tensor) -> None:
        """The same, as a batch takes them, and by its packed masks."""
        actions[row] = self.space.scaled(self.mode(scores, masks, row))

    def question(self, masks: Tensor | None, **wanted: Any) -> Question | None:
        """For a runner's `answer`. The methods below take what that gives as their scores."""
        has_many = self.space.is_single and self.space.options >= FEWEST_SCORES
        return Question(masks, **wanted) if has_many else None

    def __reduce__(self) -> Any:
        """Compiled code cannot be copied or sent."""
        return type(self), (self.space,)

    # The methods below run inside kernels.

    def choice(self, scores: Any, masks: Any, row: int, index: int) -> Choice | Summary:
        first, stop = self.space.span(index)
        if scores.ndim == 3:
            return Summary(scores[row])
        return Choice(scores, masks, row, first, stop)

    def value(self, scores: Any, row: int, index: int) -> Gaussian:
        column = self.space.options + index
        return gaussian(scores[row, column], scores[row, column + self.space.values])

    def blank(self) -> Any:
        return np.zeros(self.space.size, np.float32 if self.space.values else np.int64)

    def finished(self, action: Any) -> Any:
        return action[0] if self.space.is_single else action

    @float32
    def mode(self, scores: Any, masks: Any, row: int) -> Any:
        """The greedy action. A choice with no legal option gets -1."""
        space, action = self.space, self.blank()
        for index in range(space.choices):
            action[index] = self.choice(scores, masks, row, index).best()
        for index in range(space.values):
            mean = scores[row, space.options + index]
            action[space.choices + index] = math.tanh(mean) if self.is_squashed else mean
        return self.finished(action)

    @float32
    def at(self, scores: Any, masks: Any, row: int) -> "Distribution":
        partitions = np.zeros(max(self.space.choices, 1), np.float32)
        for index in range(self.space.choices):
            partitions[index] = self.choice(scores, masks, row, index).log_partition()
        return Distribution(self, scores, masks, row, partitions)


class Distribution(NamedTuple):
    """A softmax for each choice and a Gaussian for each value, at one row of scores."""

    head: Head
    scores: Any
    masks: Any
    row: int
    partitions: Any

    def choice(self, index: int) -> Choice | Summary:
        return self.head.choice(self.scores, self.masks, self.row, index)

    @float32
    def sample(self, key: int, noise_key: int) -> Any:
        """`key` draws the choices, and `noise_key` the values."""
        space, action = self.head.space, self.head.blank()
        for index in range(space.choices):
            action[index] = self.choice(index).sample(self.partitions[index], uniform32(key, index))
        for index in range(space.values):
            noise = normal32(noise_key, space.choices + 2 * index)
            action[space.choices + index] = self.head.value(self.scores, self.row, index).at(noise)
        return self.head.finished(action)

    @float32
    def log_prob(self, action: Any) -> float:
        space, total = self.head.space, 0.0
        for index in range(space.choices):
            logit = self.choice(index).score(max(space.code(action, index), 0))
            total += float(logit - self.partitions[index])
        for index in range(space.values):
            value = self.head.value(self.scores, self.row, index)
            total += value.log_density(value.noise_of(action[space.choices + index]))
        return total

    @float32
    def gradient(self, action: Any, by_log_prob: float, by_entropy: Any, out: Any) -> float:
        """Write the gradient of that sum of log-probability and entropy, and return the entropy."""
        space, entropy = self.head.space, 0.0
        for index in range(space.choices):
            partition, code = self.partitions[index], space.code(action, index)
            entropy += self.choice(index).gradient(partition, code, by_log_prob, by_entropy, out)
        for index in range(space.values):
            value, column = self.head.value(self.scores, self.row, index), space.options + index
            taken = action[space.choices + index]
            out[column], out[column + space.values] = value.gradient(taken, by_log_prob, by_entropy)
            entropy += value.entropy()
        return entropy


class SquashedHead(Head):
    """The tanh of a Gaussian for each value, with the gradient through its noise (SAC's policy)."""

    is_squashed = True

    @float32
    def sample(self, scores: Any, row: int, key: int, action: Any) -> float:
        """Write an action, and return its log-probability."""
        log_prob = 0.0
        for index in range(self.space.values):
            value, noise = self.value(scores, row, index), normal32(key, 2 * index)
            size = abs(unsquashed := value.at(noise))
            action[index] = math.tanh(unsquashed)
            log_slope = 2 * (math.log(2) - size - math.log1p(math.exp(-2 * size)))  # of tanh
            log_prob += value.log_density(noise) - log_slope
        return log_prob

    @float32
    def gradient(
        self, scores: Any, row: int, key: int, by_action: Any, by_log_prob: float, out: Any
    ) -> None:
        """From a loss's gradients by what `sample` gave for this key, write that by the scores."""
        for index in range(self.space.values):
            value, noise = self.value(scores, row, index), normal32(key, 2 * index)
            action = math.tanh(value.at(noise))
            by_mean = by_action[index] * (1 - action * action) + by_log_prob * 2 * action
            by_log_deviation = by_mean * noise * math.exp(value.log_deviation) - by_log_prob
            out[index], out[index + self.space.values] = by_mean, by_log_deviation * value.slope


class QHead(Head):
    """Scores are Q-values, with a branch for each choice (Seyde et al. 2023).

    An action's value is the mean over its branches, so the best one is the best of each.
    """

    @float32
    def q(self, scores: Any, row: int, action: Any) -> float:
        total = 0.0
        for index in range(self.space.choices):
            code = max(self.space.code(action, index), 0)
            total += float(self.choice(scores, None, row, index).score(code))
        return total / self.space.choices

    @float32
    def put(self, out: Any, action: Any, by_q: Any) -> None:
        """Write a gradient by `q` into the action's columns, and leave the others as they are."""
        for index in range(self.space.choices):
            column = self.space.span(index)[0] + self.space.code(action, index)
            out[column] = by_q / self.space.choices

    @float32
    def explore(self, scores: Any, masks: Any, row: int, epsilon: Any, key: int) -> Any:
        """Each choice is a uniform legal one with chance `epsilon`, and otherwise the best."""
        action = self.blank()
        for index in range(self.space.choices):
            action[index] = self.choice(scores, masks, row, index).best()
            if uniform32(key, 2 * index) < epsilon:
                action[index] = self.random_option(masks, row, index, key)
        return self.finished(action)

    def random_option(self, masks: Any, row: int, index: int, key: int) -> int:
        first, stop = self.space.span(index)
        return Choice(None, masks, row, first, stop).uniform(uniform(key, 2 * index + 1))


def best_action(scores: Any, masks: Any, row: int) -> int:
    """The first legal action with the highest score, or -1 if none is legal."""
    return Choice(scores, masks, row, 0, len(scores[row])).best()


@float32
def epsilon_greedy(greedy: int, epsilon: Any, actions: int, masks: Any, row: int, key: int) -> int:
    """With chance `epsilon` a uniform legal action, and otherwise `greedy`."""
    if uniform32(key, 0) < epsilon:
        return Choice(None, masks, row, 0, actions).uniform(uniform(key, 1))
    return greedy
