"""The distributions that a network's outputs stand for. All of this runs inside kernels."""

import math
from typing import Any, NamedTuple

from raydqn.kernels import warps
from raydqn.kernels.batch import is_legal
from raydqn.kernels.intrinsics import float32
from raydqn.learner.runners import summaries

# An output is squeezed between these logs of a deviation, in unit scale, and 0 gives the third.
LEAST_LOG_DEVIATION, MOST_LOG_DEVIATION, FIRST_LOG_DEVIATION = -5.0, 1.0, -0.5
_RANGE = MOST_LOG_DEVIATION - LEAST_LOG_DEVIATION
_OFFSET = math.atanh(2 * (FIRST_LOG_DEVIATION - LEAST_LOG_DEVIATION) / _RANGE - 1)
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
UNIT_ENTROPY = 0.5 + _LOG_ROOT_TAU  # of a Gaussian with a deviation of 1


class Choice(NamedTuple):
    """The options of one choice: columns `first` to `stop` of a row of scores and of its mask."""

    scores: Any
    masks: Any
    row: int
    first: int
    stop: int

    def options(self) -> range:
        """Those that this thread looks at. Where they are many, a warp shares them."""
        return warps.share(self.stop - self.first)

    def allows(self, option: int) -> bool:
        return is_legal(self.masks, self.row, self.first + option)

    def score(self, option: int) -> Any:
        return self.scores[self.row, self.first + option]

    @float32
    def best(self) -> int:
        """The first legal option with the highest score, or -1 if none is legal."""
        best, highest = -1, -math.inf
        for option in self.options():
            score = self.score(option)  # with no branch around them, loads overlap
            if self.allows(option) & ((best < 0) | (score > highest)):
                best, highest = option, score
        for round_ in warps.rounds():
            partner = warps.partner(round_)
            other, score = warps.read(best, partner), warps.read(highest, partner)
            if other >= 0 and (best < 0 or score > highest or (score == highest and other < best)):
                best, highest = other, score
        return warps.read(best, 0)  # a NaN could make the threads disagree

    def uniform(self, draw: float) -> int:
        """Any legal option, for a `draw` in [0, 1), or -1 if none is legal."""
        if self.masks is None:
            return int(draw * (self.stop - self.first))
        legal = 0
        for option in self.options():
            legal += self.allows(option)
        chosen, to_skip = -1, int(draw * warps.total(legal)) - warps.total_before(legal)
        for option in self.options():
            if to_skip >= 0 and self.allows(option):
                chosen, to_skip = option, to_skip - 1
        return warps.last_found(chosen)

    # As logits, the scores are a softmax over the legal options.

    @float32
    def log_partition(self) -> float:
        """What to subtract from a legal option's logit to get its log-probability."""
        highest = self.score(max(self.best(), 0))
        return float(highest + math.log(warps.total(self.mass(highest))))

    @float32
    def chance(self, option: int, partition: float) -> float:
        return math.exp(self.score(option) - partition) if self.allows(option) else 0.0

    @float32
    def mass(self, origin: float) -> float:
        """Of this thread's options, if `origin` were the partition."""
        total = 0.0
        for option in self.options():
            total += self.chance(option, origin)
        return total

    @float32
    def sample(self, partition: float, draw: float) -> int:
        chosen, left = -1, draw
        if warps.size() > 1:
            left -= warps.total_before(self.mass(partition))
        for option in self.options():
            if left >= 0 and self.allows(option):
                chosen = option
                left -= math.exp(self.score(option) - partition)
        return warps.last_found(chosen)

    @float32
    def gradient(
        self, partition: float, chosen: int, by_log_prob: float, by_entropy: float, out: Any
    ) -> float:
        """Write the gradient of that sum of log-probability and entropy, and return the entropy."""
        entropy = 0.0
        for option in self.options():
            entropy -= float(self.chance(option, partition) * (self.score(option) - partition))
        entropy = warps.total(entropy)
        for option in self.options():
            chance = self.chance(option, partition)
            of_entropy = -chance * (self.score(option) - partition + entropy)
            of_log_prob = (option == chosen) - chance
            out[self.first + option] = by_log_prob * of_log_prob + by_entropy * of_entropy
        return entropy


class Summary(NamedTuple):
    """A `Choice`, from a runner's summary of its scores. It knows only what was asked for."""

    fields: Any  # of one row

    def parts(self, field: int) -> Choice:
        return Choice(self.fields, None, field, 0, len(self.fields[0]))

    @float32
    def shift(self) -> float:
        total = 0.0
        for part in warps.share(len(self.fields[0])):
            total += float(self.fields[summaries.SHIFT, part])
        return float(warps.total(total))

    @float32
    def score(self, option: int) -> Any:
        """Of the best option, the drawn one or the given one."""
        known, field = self.fields[:, option // summaries.PART], summaries.GIVEN_SCORE
        if option == known[summaries.BEST]:
            field = summaries.BEST_SCORE
        elif option == known[summaries.DRAWN]:
            field = summaries.DRAWN_SCORE
        return known[field] + self.shift()

    def best(self) -> int:
        return int(self.fields[summaries.BEST, self.parts(summaries.BEST_SCORE).best()])

    def sample(self, partition: float, draw: float) -> int:
        """The runner has made the draw."""
        return int(self.fields[summaries.DRAWN, self.parts(summaries.DRAWN_KEY).best()])

    @float32
    def log_partition(self) -> float:
        return self.parts(summaries.LOG_MASS).log_partition() + self.shift()

    @float32
    def gradient(
        self, partition: float, _: int, by_log_prob: float, by_entropy: float, out: Any
    ) -> float:
        parts, unshifted, mean = self.parts(summaries.LOG_MASS), partition - self.shift(), 0.0
        for part in parts.options():
            mean += float(parts.chance(part, unshifted) * self.fields[summaries.MEAN, part])
        entropy = unshifted - warps.total(mean)
        out[summaries.BY_GIVEN], out[summaries.BY_ENTROPY] = by_log_prob, by_entropy
        out[summaries.PARTITION], out[summaries.ENTROPY] = unshifted, entropy
        return float(entropy)


class Gaussian(NamedTuple):
    mean: float
    log_deviation: float
    slope: float  # of `log_deviation`, by the output that it comes from

    @float32
    def at(self, noise: float) -> float:
        """The value that lies so many deviations from the mean."""
        return self.mean + math.exp(self.log_deviation) * noise

    @float32
    def noise_of(self, value: float) -> float:
        return (value - self.mean) * math.exp(-self.log_deviation)

    @float32
    def log_density(self, noise: float) -> float:
        return -0.5 * noise * noise - self.log_deviation - _LOG_ROOT_TAU

    @float32
    def entropy(self) -> float:
        return self.log_deviation + UNIT_ENTROPY

    @float32
    def gradient(self, value: float, by_log_prob: float, by_entropy: float) -> tuple[float, float]:
        """Of that sum of log-density and entropy, by each of its two outputs."""
        noise = self.noise_of(value)
        by_log_deviation = by_log_prob * (noise * noise - 1) + by_entropy
        return by_log_prob * noise * math.exp(-self.log_deviation), by_log_deviation * self.slope


@float32
def gaussian(mean: Any, spread: Any) -> Gaussian:
    """From two outputs. Unlike a clamp, the squeeze leaves a gradient at both ends."""
    squeezed = math.tanh(0.5 * spread + _OFFSET)
    log_deviation = LEAST_LOG_DEVIATION + 0.5 * _RANGE * (squeezed + 1)
    return Gaussian(float(mean), log_deviation, 0.25 * _RANGE * (1 - squeezed * squeezed))
