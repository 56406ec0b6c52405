"""The ranges of an observation in parts, each found in the way that suits it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from raydqn.envs.random_play import RandomPlay
from raydqn.kernels.spaces import Part, Piece, Spaces, Values, pieces_of
from raydqn.learner.networks.convolution import image_shape
from raydqn.runs.defaults.gym_defaults import narrowed

Range = Iterable[list[float]]  # the low ends, and then the high ones
Measure = Callable[[RandomPlay], Range]


def part_ranges(spaces: Spaces, sample: RandomPlay, measure: Measure, is_gym: bool) -> Range:
    """In the short form that `rescaled` takes."""
    lows, highs = list[float](), list[float]()
    for piece in pieces_of(spaces.observation):
        names = ("low", "high", "mean", "variance")
        own = replace(sample, **{name: getattr(sample, name)[:, piece.columns] for name in names})
        low, high = map(np.array, _range(piece, own, measure, is_gym))
        if piece.ranges == 1:
            low, high = low.min(), high.max()
        if image_shape(piece.space) and isinstance(piece.space, Values):
            low -= high - low  # the lowest value becomes 0, which is what pads a convolution
        lows += np.broadcast_to(low, piece.ranges).tolist()
        highs += np.broadcast_to(high, piece.ranges).tolist()
    return lows, highs


def _range(piece: Piece, sample: RandomPlay, measure: Measure, is_gym: bool) -> Range:
    if not isinstance(space := piece.space, Values):
        return [-1.0], [1.0]  # which leaves zeros and ones as they are
    if space.has_range:
        alone = Spaces(space, 0, parts=(Part((), space.shape),))
        return (narrowed(alone, sample) if is_gym else None) or ([*space.low], [*space.high])
    if image_shape(space) and (top := sample.high.max()) > (bottom := sample.low.min()):
        return [bottom], [top]
    return measure(sample)
