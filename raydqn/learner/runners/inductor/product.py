"""A layer's product as a template, into which Inductor fuses the elementwise work that follows.

Inductor's own templates do that only under `max_autotune`, which builds dozens of each.
"""

from typing import Any

import torch
from torch import Tensor
from torch._inductor.kernel.mm_common import mm_args
from torch._inductor.lowering import lowerings
from torch._inductor.pattern_matcher import (
    CallFunctionVarArgs,
    Match,
    PatternMatcherPass,
    register_lowering_pattern,
)
from torch._inductor.select_algorithm import SymbolicGridFn, TritonTemplate

PATTERNS: Any = PatternMatcherPass()
DTYPE = torch.bfloat16
THIN = 16  # the narrowest tile that tensor cores take
_TILE = 64  # a larger one leaves too few registers for the fused work
# Beyond so many inputs, cuBLAS's larger tiles outweigh a pass through memory.
_MOST_INPUTS, _MOST_INPUTS_IF_THIN = 256, 2048
_aten = torch.ops.aten

# Inductor reads a meaning into the first letter of an index's name, hence `idx_m` and `idx_n`.
_SOURCE = """
{{def_kernel("A", "B")}}
    tiles: tl.constexpr = ({{size("B", 1)}} + UNITS - 1) // UNITS
    tile = tl.program_id(0).to(INDEX_DTYPE)
    rows = (tile // tiles * ROWS + tl.arange(0, ROWS))[:, None]
    units = (tile % tiles * UNITS + tl.arange(0, UNITS))[None, :]
    real_rows, real_units = rows < {{size("A", 0)}}, units < {{size("B", 1)}}
    sums = tl.zeros((ROWS, UNITS), tl.float32)
    for first in range(0, {{size("A", 1)}}, INPUTS):
        inputs = tl.multiple_of(first, INPUTS) + tl.arange(0, INPUTS)
        real = inputs < {{size("A", 1)}}
        left = A + rows * {{stride("A", 0)}} + inputs[None, :] * {{stride("A", 1)}}
        right = B + inputs[:, None] * {{stride("B", 0)}} + units * {{stride("B", 1)}}
        x = tl.load(left, real_rows & real[None, :], 0)
        sums = tl.dot(x, tl.load(right, real[:, None] & real_units, 0), sums)
    idx_m, idx_n, inside = rows, units, real_rows & real_units
    {{store_output(("idx_m", "idx_n"), "sums", "inside", val_shape=("ROWS", "UNITS"))}}
"""


@SymbolicGridFn
def _grid(rows: int, units: int, tile: dict[str, int], *, cdiv: Any) -> tuple[int, int, int]:
    return cdiv(rows, tile["ROWS"]) * cdiv(units, tile["UNITS"]), 1, 1


_TEMPLATE = TritonTemplate("raydqn_product", _grid, _SOURCE)


def operands(match: Match) -> list[Tensor]:
    """Stand-ins for the two matrices of a product."""
    return [node.meta["val"] for node in match.args[-2:]]


def is_plain(match: Match) -> bool:
    left, right = operands(match)
    fits = all(0 < x.numel() < 2**31 for x in (left, right))
    return fits and left.dtype == DTYPE and not match.kwargs


def _is_layer(match: Match) -> bool:
    (rows, inputs), (_, units) = (x.shape for x in operands(match))
    most = _MOST_INPUTS_IF_THIN if min(rows, units) <= THIN else _MOST_INPUTS
    return is_plain(match) and inputs <= most


@register_lowering_pattern(CallFunctionVarArgs(_aten.mm.default), _is_layer, pass_dict=PATTERNS)
def _lower(match: Match, x: Any, matrix: Any) -> Any:
    _, units, inputs, layout, x, matrix = mm_args(x, matrix)
    kernel: Any = _TEMPLATE.generate((x, matrix), layout, **_settings(units, inputs))
    return kernel.output_node()


@register_lowering_pattern(CallFunctionVarArgs(_aten.addmm.default), _is_layer, pass_dict=PATTERNS)
def _lower_with_bias(match: Match, bias: Any, x: Any, matrix: Any) -> Any:
    return lowerings[_aten.add](_lower(match, x, matrix), bias)


def _settings(units: int, inputs: int) -> dict[str, Any]:
    """Measured on an H100."""
    return {
        "ROWS": _TILE,
        "UNITS": THIN if units <= THIN else _TILE,
        "INPUTS": THIN if inputs <= THIN else _TILE,
        "num_warps": 4,
        "num_stages": 2 if inputs <= 2 * _TILE else 3,
    }
