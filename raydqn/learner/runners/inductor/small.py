"""Rewrites for operations that are very small in each row, where a library does badly."""

from typing import Any

import torch
from torch import Tensor
from torch._inductor.pattern_matcher import (
    CallFunctionVarArgs,
    Match,
    PatternMatcherPass,
    register_graph_pattern,
)
from torch.fx import Node

from raydqn.learner.runners.inductor import product

PATTERNS: Any = PatternMatcherPass()
_MOST_TERMS = 2**14  # in one product of a batch
_MOST_ENTRIES = 256  # of an embedding
_aten = torch.ops.aten
_LOOKUP_GRADIENTS = [_aten.index_put.default, _aten._unsafe_masked_index_put_accumulate.default]


def _is_tiny(match: Match) -> bool:
    left, right = product.operands(match)
    return left.is_floating_point() and left.shape[1:].numel() * right.shape[2] <= _MOST_TERMS


@register_graph_pattern(CallFunctionVarArgs(_aten.bmm.default), _is_tiny, pass_dict=PATTERNS)
def _spell_out(match: Match, left: Node, right: Node) -> None:
    def summed(left: Tensor, right: Tensor) -> Tensor:
        wide = torch.promote_types(left.dtype, torch.float32)
        return (left[..., None].to(wide) * right[:, None].to(wide)).sum(2).to(left.dtype)

    match.replace_by_example(summed, [left, right])


def _lookup_gradient(match: Match) -> list[Node]:
    """A table, an index, the rows to add there, and in some versions of torch, a mask."""
    node = match.output_node()
    if len(match.args) != 4 or node.meta.get("partitioner_tag") != "is_backward":
        return []
    if node.target is _aten.index_put.default:
        table, indices, rows, accumulates = match.args
        return [table, *indices, rows] if accumulates and len(indices) == 1 else []
    table, mask, indices, rows = match.args
    return [table, *indices, rows, mask] if len(indices) == 1 else []


def _is_small_table(match: Match) -> bool:
    if not (nodes := _lookup_gradient(match)):
        return False
    table, index, rows = (node.meta["val"] for node in nodes[:3])
    is_lookup = table.ndim == 2 and rows.shape == (*index.shape, table.shape[1])
    return is_lookup and index.dtype == torch.int64 and len(table) <= _MOST_ENTRIES


@register_graph_pattern(CallFunctionVarArgs(_LOOKUP_GRADIENTS), _is_small_table, pass_dict=PATTERNS)
def _add_by_product(match: Match, *_: Any) -> None:
    """An embedding's gradient, for which all rows would queue at a few atomic sums."""

    def added(table: Tensor, index: Tensor, rows: Tensor, *mask: Tensor) -> Tensor:
        entries = torch.arange(-(-len(table) // 8) * 8, device=table.device)
        one_hot = (index.reshape(-1, 1) % len(table) == entries).to(product.DTYPE)
        rows = (rows.where(mask[0], 0) if mask else rows).reshape(len(one_hot), -1)
        return table + (one_hot.T @ rows.to(product.DTYPE))[: len(table)].to(table.dtype)

    match.replace_by_example(added, _lookup_gradient(match))
