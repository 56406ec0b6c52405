# mypy: disable-error-code="no-untyped-def"
"""The gradients of a layer's matrix and bias, in one reading of its errors."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch._inductor.inductor_prims import force_stride_order
from torch._inductor.pattern_matcher import (
    CallFunctionVarArgs,
    Match,
    PatternMatcherPass,
    register_graph_pattern,
)
from torch.fx import Node, map_arg

from raydqn.learner.runners.inductor import product
from raydqn.learner.runners.inductor.product import THIN

PATTERNS: Any = PatternMatcherPass()
_LEAST_ROWS = 1024  # that are worth sharing among programs
_MOST_WEIGHTS = 2**17  # cuBLAS has enough tiles in a larger matrix, and faster ones
_ROWS = 64  # in a tile
_PROGRAMS = 128  # about one for each multiprocessor
_aten = torch.ops.aten


def _is_gradient(match: Match) -> bool:
    (units, rows), (_, inputs) = (x.shape for x in product.operands(match))
    is_long = rows >= max(_LEAST_ROWS, 2 * units, 2 * inputs)
    return is_long and units * inputs <= _MOST_WEIGHTS and product.is_plain(match)


@register_graph_pattern(CallFunctionVarArgs(_aten.mm.default), _is_gradient, pass_dict=PATTERNS)
def _share_rows(match: Match, transposed: Node, x: Node) -> None:
    by_matrix = match.output_node()
    weights = by_matrix.meta["val"].numel()

    def call(operator: Any, *args: Any) -> Node:
        node = match.graph.call_function(operator, args)
        with by_matrix.meta["val"].fake_mode:
            node.meta["val"] = operator(*map_arg(args, lambda each: each.meta["val"]))
        return node

    def replace(old: Node, start: int) -> None:
        part = call(_aten.slice.Tensor, total, 0, start, start + old.meta["val"].numel())
        old.replace_all_uses_with(call(_aten.reshape.default, part, old.meta["val"].shape))
        match.graph.erase_node(old)

    with match.graph.inserting_before(by_matrix):
        errors = call(_aten.permute.default, transposed, [1, 0])
        parts = call(torch.ops.raydqn.partial_gradients.default, errors, x)
        total = call(_aten.sum.dim_IntList, parts, [0])
        total = call(torch.ops.prims.convert_element_type.default, total, product.DTYPE)
        total = call(force_stride_order, total, [1])  # so that its slices need no launch
        for by_bias in _sums_of_rows(transposed, after=by_matrix):
            replace(by_bias, weights)
        replace(by_matrix, 0)


def _sums_of_rows(transposed: Node, after: Node) -> list[Node]:
    """The nodes that add up the rows of the matrix whose transpose this is."""
    if transposed.target is not _aten.permute.default or transposed.args[1] != [1, 0]:
        return []
    users = transposed.all_input_nodes[0].users
    sums = [node for node in users if node.target is _aten.sum.dim_IntList and node.args[1] == [0]]
    return [node for node in sums if node > after and node.meta["val"].dtype == product.DTYPE]


@torch.library.custom_op("raydqn::partial_gradients", mutates_args=())
def partial_gradients(errors: Tensor, x: Tensor) -> Tensor:
    """Rows that add up to `errors.T @ x`, flattened, followed by `errors.sum(0)`."""
    parts, tile = _empty_parts(errors, x), (_chunk(errors), _chunk(x))
    sizes = (*errors.shape, x.shape[1], *errors.stride(), *x.stride())
    launch, warps = _sum_rows[_tiles(errors, x), len(parts)], 8 if min(tile) > 64 else 4
    launch(errors, x, parts, *sizes, _ROWS, *tile, num_warps=warps, num_stages=3)
    return parts


def _empty_parts(errors: Tensor, x: Tensor) -> Tensor:
    (rows, units), inputs = errors.shape, x.shape[1]
    programs = _PROGRAMS * (4 if min(units, inputs) <= THIN else 1)  # thin ones are light
    parts = min(triton.cdiv(programs, _tiles(errors, x)), triton.cdiv(rows, 2 * _ROWS))
    return x.new_empty((parts, units * (inputs + 1)), dtype=torch.float32)


partial_gradients.register_fake(_empty_parts)


def _chunk(operand: Tensor) -> int:
    width = operand.shape[1]
    return THIN if width <= THIN else 64 if width <= 64 else 128


def _tiles(errors: Tensor, x: Tensor) -> int:
    return triton.cdiv(errors.shape[1], _chunk(errors)) * triton.cdiv(x.shape[1], _chunk(x))


@triton.jit
def _sum_rows(
    errors,
    x,
    parts,
    HEIGHT: tl.constexpr,
    UNITS: tl.constexpr,
    INPUTS: tl.constexpr,
    ERROR_ROW: tl.constexpr,
    ERROR_COLUMN: tl.constexpr,
    X_ROW: tl.constexpr,
    X_COLUMN: tl.constexpr,
    ROWS: tl.constexpr,
    UNIT_TILE: tl.constexpr,
    INPUT_TILE: tl.constexpr,
):
    """Axis 0 runs through the tiles of the matrix, and programs along axis 1 share the rows."""
    across: tl.constexpr = (INPUTS + INPUT_TILE - 1) // INPUT_TILE
    units = tl.program_id(0) // across * UNIT_TILE + tl.arange(0, UNIT_TILE)
    inputs = tl.program_id(0) % across * INPUT_TILE + tl.arange(0, INPUT_TILE)[None, :]
    by_matrix = tl.zeros((UNIT_TILE, INPUT_TILE), tl.float32)
    by_bias = tl.zeros((UNIT_TILE, 16), tl.float32)
    ones = tl.full((ROWS, 16), 1, tl.float32).to(x.dtype.element_ty)
    tl.assume(tl.program_id(1) * ROWS < HEIGHT)  # or ptxas waits for each product
    for first in range(tl.program_id(1) * ROWS, HEIGHT, tl.num_programs(1) * ROWS):
        rows = first + tl.arange(0, ROWS)[:, None]
        at = errors + rows * ERROR_ROW + units[None, :] * ERROR_COLUMN
        error = tl.trans(tl.load(at, (rows < HEIGHT) & (units[None, :] < UNITS), 0))
        seen = tl.load(x + rows * X_ROW + inputs * X_COLUMN, (rows < HEIGHT) & (inputs < INPUTS), 0)
        by_bias = tl.dot(error, ones, by_bias)
        by_matrix = tl.dot(error, seen, by_matrix)
    part, real = parts + tl.program_id(1) * (UNITS * (INPUTS + 1)), units < UNITS
    tl.store(part + units[:, None] * INPUTS + inputs, by_matrix, real[:, None] & (inputs < INPUTS))
    first_tile = tl.program_id(0) % across == 0
    tl.store(part + UNITS * INPUTS + units, tl.max(by_bias, 1), real & first_tile)
