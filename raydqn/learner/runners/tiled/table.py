"""A chain as a table of numbers, so that the same compiled kernels serve every network."""

from collections.abc import Sequence

import torch
from torch import Tensor

from raydqn.kernels.compiler import Table
from raydqn.kernels.intrinsics import TILE
from raydqn.learner.runners.layers import SLOPE_FROM_OUTPUT, Layer
from raydqn.learner.runners.tiled import activations

ABSENT = -1


class ChainTable(Table):
    """A row for the features, and then one for each layer.

    `matrix`, `bias`, `gain` and `shift` say where these start among the weights. Other places count
    *lines*, each of which has one unit's numbers for a tile of rows. A tile has a layer's outputs
    at `out`, its activation's `slopes`, and at `normed`, the normalised sums and then their scale.
    `by_matrix` and `by_vectors` are lines in a core's part of the gradient.
    """

    _layout = ()

    def __init__(self, layers: Sequence[Layer], values: Tensor, dueling: bool) -> None:
        self.features, self.outputs = layers[0].inputs, layers[-1].units - dueling
        self.dueling = torch.tensor([dueling])  # in the first row only
        self.lines = self.gradient_lines = 0
        rows = [self._row(layer, values) for layer in (Layer(self.features, 0), *layers)]
        for name in rows[0]:
            setattr(self, name, torch.tensor([row[name] for row in rows]))

    def _row(self, layer: Layer, values: Tensor) -> dict[str, float]:
        norm, units = layer.norm, layer.units
        parameters = {"matrix": layer.weight, "bias": layer.bias}
        parameters |= {"gain": norm.gain if norm else None, "shift": norm.shift if norm else None}
        row: dict[str, float] = {
            name: ABSENT if p is None else int(p.storage_offset() - values.storage_offset())
            for name, p in parameters.items()
        }
        row |= {"units": units, "skip": layer.skip}
        row["activation"] = activations.NAMES.index(layer.activation)
        row["centred"], row["epsilon"] = (norm.centred, float(norm.epsilon)) if norm else (0, 0.0)
        row["out"] = self._take(units)
        row["slopes"] = self._take(0 if layer.activation in SLOPE_FROM_OUTPUT else units)
        row["normed"] = self._take(units + 1) if norm else ABSENT

        # A product gives whole lines, which a few inputs would leave nearly empty.
        row["transposed"] = transposed = layer.inputs < min(TILE, units)
        tall, wide = (layer.inputs, units) if transposed else (units, layer.inputs)
        row["by_matrix"] = self.gradient_lines
        self.gradient_lines += 0 if layer.weight is None else tall * -(-wide // TILE)
        row["by_vectors"] = self.gradient_lines
        self.gradient_lines += 3 * units if norm else 0 if layer.bias is None else units
        return row

    def _take(self, lines: int) -> int:
        self.lines += lines
        return self.lines - lines
