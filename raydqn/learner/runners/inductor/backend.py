"""`torch.compile` for a module in bf16, in its usual case: very many rows, and small matrices."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx import Graph, GraphModule, Node
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from raydqn.learner.runners.inductor import gradient, product, small

_MOST_ENTITIES = 16  # for whom the tiles of a library's attention are nearly all padding
_ENTITY_AXES: dict[Any, int] = {
    functional.scaled_dot_product_attention: -2,
    functional.multi_head_attention_forward: 0,
}


class _Rewrites(CustomGraphPass):
    def __init__(self, *passes: Any) -> None:
        self._passes = passes

    def __call__(self, graph: Graph) -> None:
        for patterns in self._passes:
            patterns.apply(graph)

    def uuid(self) -> Any:
        """Inductor's cache keeps what it built until this changes."""
        return get_hash_for_files(tuple(sorted(map(str, Path(__file__).parent.glob("*.py")))))


_OPTIONS = {
    "joint_custom_pre_pass": _Rewrites(small.PATTERNS),
    "post_grad_custom_post_pass": _Rewrites(gradient.PATTERNS, product.PATTERNS),
    "triton.autotune_pointwise": False,  # it would build and time each kernel several times
    "online_softmax": False,  # it warns of every short row
}


def backend(module: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
    """Attention among few entities is spelled out, so that Inductor can fuse it."""
    # Products are several times as slow where a width is no multiple of 8, unless it is thin.
    matrices = [x for x in inputs if isinstance(x, nn.Parameter) and x.ndim == 2]
    pads = any(size % 8 and size > product.THIN for x in matrices for size in x.shape)
    options = _OPTIONS | {"shape_padding": pads, "force_shape_pad": pads}
    few = max(map(_entities, module.graph.nodes)) <= _MOST_ENTITIES
    with sdpa_kernel(SDPBackend.MATH) if few else nullcontext():
        return torch._inductor.compile(module, inputs, options)


def _entities(node: Node) -> int:
    if (axis := _ENTITY_AXES.get(node.target)) is None:
        return 0
    operands = (x.meta["example_value"] for x in node.all_input_nodes[:3])
    return max((x.shape[axis] for x in operands if x.ndim > 2), default=0)
