"""A convolution as a matrix product, whose rows are an image's patches and never lie in memory.

The gradient by its inputs is such a product too. Its patches are of the gradient by the outputs,
and each of its rows holds all the pixels that one stride passes over.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from raydqn.learner.runners.layers import Convolution, Image

Pair = tuple[int, int]  # down and across


@dataclass(frozen=True)
class Window:
    """Each position of `grid` has a patch. Its elements, the *taps*, are in the image's order."""

    image: Image
    size: Pair
    grid: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    run: int = 1  # so many taps lie side by side, aligned, and are all inside the image or all not

    @property
    def positions(self) -> int:
        return math.prod(self.grid)

    @property
    def taps(self) -> int:
        return self.image.shape[0] * math.prod(self.size)

    @property
    def periods(self) -> tuple[int, ...]:
        """The taps from one channel to the next, from one row, and from one column."""
        counts, pitches = (self.image.shape[0], *self.size), self.image.pitches
        inner = sorted(range(3), key=pitches.__getitem__)
        return tuple(math.prod(counts[i] for i in inner[: inner.index(axis)]) for axis in range(3))

    @property
    def overhangs(self) -> bool:
        axes = zip(self.grid, self.stride, self.size, self.image.shape[1:], strict=True)
        return any(self.padding) or any((n - 1) * s + size > side for n, s, size, side in axes)

    def coordinates(self) -> list[Tensor]:
        """Each tap's channel, row and column."""
        counts, taps = (self.image.shape[0], *self.size), torch.arange(self.taps)
        return [taps // period % count for period, count in zip(self.periods, counts, strict=True)]

    def aligned(self, most: int) -> "Window":
        """With the longest `run` that divides `most`, which is a power of two."""
        channel, row, column = self.coordinates()
        between, down, across = self.image.pitches
        places = channel * between + row * down + column * across
        corner = self.image.start - self.padding[0] * down - self.padding[1] * across
        run = math.gcd(most, self.taps, corner, self.stride[0] * down, self.stride[1] * across)

        def fits(run: int) -> bool:
            runs, pixels = places.view(-1, run), (row * self.size[1] + column).view(-1, run)
            is_whole = not self.overhangs or bool((pixels == pixels[:, :1]).all())
            return is_whole and bool((runs == runs[:, :1] // run * run + torch.arange(run)).all())

        while not fits(run):
            run //= 2
        return replace(self, run=run)


def forward_window(layer: Convolution) -> tuple[Window, Tensor]:
    """With the place in the layer's weight of each unit's taps."""
    window = Window(layer.image, layer.size, layer.result.shape[1:], layer.stride, layer.padding)
    channel, row, column = window.coordinates()
    return window, _places(layer, torch.arange(len(layer.weight))[:, None], channel, row, column)


def backward_window(layer: Convolution) -> tuple[Window, Tensor]:
    """Its units are the pixels within a stride, each with all its channels."""
    (channels, height, width), (down, across) = layer.image.shape, layer.stride
    size = (-(-layer.size[0] // down), -(-layer.size[1] // across))
    grid = (-(-(height + layer.padding[0]) // down), -(-(width + layer.padding[1]) // across))
    window = Window(layer.result, size, grid, padding=(size[0] - 1, size[1] - 1))
    unit, row, column = window.coordinates()
    units = torch.arange(down * across * channels)[:, None]
    row = units // (across * channels) + down * (size[0] - 1 - row)
    column = units // channels % across + across * (size[1] - 1 - column)
    return window, _places(layer, unit, units % channels, row, column)


def _places(layer: Convolution, *coordinates: Tensor) -> Tensor:
    """In the layer's flattened weight, or -1 beyond its ends."""
    place, inside = torch.tensor(0), torch.tensor(True)
    for coordinate, size in zip(coordinates, layer.weight.shape, strict=True):
        place, inside = place * size + coordinate, inside & (coordinate < size)
    return place.where(inside, -1)
