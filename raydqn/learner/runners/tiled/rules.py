"""torch's operations, written with symbols. Each rule takes the arguments of its ATen operator."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from raydqn.learner.runners.layers import LEAK, Unfit
from raydqn.learner.runners.tiled.graph import Kind
from raydqn.learner.runners.tiled.symbols import Axes, Symbols

_TINY, _LOWEST = 1e-36, torch.finfo().min
_LARGEST_TABLE = 2**14  # of an embedding, which is read as a product with the whole table
# These only move elements, so they can move symbols as well. Their other tensors are indices.
MOVES = {
    *("cat", "stack", "clone", "repeat", "flip", "roll"),
    *("index", "index_select", "gather"),
}


def _sum(x: Symbols, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Symbols:
    return x.reduce(Kind.SUM, 1, dim, keepdim)


def _mean(x: Symbols, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Symbols:
    return _sum(x, dim, keepdim) / x.count(dim)


def _amax(x: Symbols, dim: Axes = None, keepdim: bool = False) -> Symbols:
    return x.reduce(Kind.PICK, x, dim, keepdim)


def _amin(x: Symbols, dim: Axes = None, keepdim: bool = False) -> Symbols:
    return x.reduce(Kind.PICK, x * -1, dim, keepdim)


def _argmax(x: Symbols, dim: int, keepdim: bool = False) -> Symbols:
    shape = [size if axis == dim % x.ids.ndim else 1 for axis, size in enumerate(x.ids.shape)]
    return (
        _counting(x, x.count(dim)).moved(lambda n: n.view(shape)).reduce(Kind.PICK, x, dim, keepdim)
    )


def _counting(like: Symbols, count: int) -> Symbols:
    return like.moved(lambda _: like.graph.constant(torch.arange(count)))


def _var(x: Symbols, dim: Axes = None, correction: Any = None, keepdim: bool = False) -> Symbols:
    centred = x - _mean(x, dim, True)
    freedom = x.count(dim) - (1 if correction is None else correction)
    return centred.reduce(Kind.SUM, centred, dim, keepdim) / freedom


def _root(x: Symbols) -> Symbols:
    """With a slope of zero at zero, as a length has in torch."""
    return (x > _TINY).choose(x.through("sqrt"), 0)


def _length(
    x: Symbols, ord: float = 2, dim: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Symbols:
    if ord not in (1, 2):
        raise Unfit(f"it uses a norm of order {ord}")
    return _root(x.reduce(Kind.SUM, x, dim, keepdim)) if ord == 2 else _sum(_abs(x), dim, keepdim)


def _below_top(x: Symbols, dim: Axes) -> Symbols:
    return x - _amax(x, dim, True).through("stop")


def _softmax(x: Symbols, dim: int, half_to_float: bool) -> Symbols:
    powers = _below_top(x, dim).through("exp")
    return powers * _sum(powers, dim, True).through("reciprocal")


def _safe_softmax(x: Symbols, dim: int, dtype: Any = None) -> Symbols:
    """It gives zeros where all are masked."""
    powers = (x - _amax(x, dim, True).at_least(_LOWEST).through("stop")).through("exp")
    return powers * _sum(powers, dim, True).at_least(0.5).through("reciprocal")


def _log_softmax(x: Symbols, dim: int, half_to_float: bool) -> Symbols:
    x = _below_top(x, dim)
    return x - _sum(x.through("exp"), dim, True).through("log")


def _power(x: Symbols, exponent: float) -> Symbols:
    if isinstance(exponent, Symbols) or abs(exponent) not in (0.5, 1, 2, 3, 4):
        raise Unfit("it uses an unusual power")
    if exponent < 0:
        return _power(x, -exponent).through("reciprocal")
    return x.through("sqrt") if exponent < 1 else x * _power(x, exponent - 1) if exponent > 1 else x


def _abs(x: Symbols) -> Symbols:
    return x * ((x > 0) + (x >= 0) - 1)


def _equal(x: Symbols, y: Symbols | float) -> Symbols:
    return (x >= y) * (x.like(y) >= x)


def _leaky_relu(x: Symbols, negative_slope: Symbols | float = LEAK) -> Symbols:
    return x.through("leaky_relu") if negative_slope == LEAK else x.choose(x, x * negative_slope)


def _elu(x: Symbols, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Symbols:
    if alpha == scale == input_scale == 1:
        return x.through("elu")
    return x.choose(x, (x * input_scale).through("elu") * alpha) * scale


def _gelu(x: Symbols, approximate: str = "none") -> Symbols:
    if approximate == "none":
        return x.through("gelu")
    return x * (x.plus(_power(x, 3), 0.044715) * math.sqrt(8 / math.pi)).through("sigmoid")


def _softplus(x: Symbols, beta: float = 1, threshold: float = 20) -> Symbols:
    if threshold < 20:
        raise Unfit("its softplus has a step")
    return x.through("softplus") if beta == 1 else (x * beta).through("softplus") / beta


def _glu(x: Symbols, dim: int = -1) -> Symbols:
    values, gates = (Symbols(x.graph, half) for half in x.ids.chunk(2, dim))
    return values * gates.through("sigmoid")


def _affine(x: Symbols, gain: Symbols | None, bias: Symbols | None) -> Symbols:
    """With a gain and a bias for each channel."""
    x = x * _by_channel(gain, x) if gain else x
    return x + _by_channel(bias, x) if bias else x


def _by_channel(vector: Symbols, like: Symbols) -> Symbols:
    return vector.moved(lambda ids: ids.view(-1, *[1] * (like.ids.ndim - 2)))


def _batch_norm(x: Symbols, gain: Any, bias: Any, *rest: Any) -> Symbols:
    mean, variance, training, _, epsilon = rest
    if training:
        raise Unfit("it mixes the rows of a batch")
    scale = _power(variance + epsilon, -0.5)
    return _affine(_affine(x - _by_channel(mean, x), scale, None), gain, bias)


def _group_norm(x: Symbols, gain: Any, bias: Any, *rest: Any) -> Symbols:
    *_, groups, epsilon = rest
    grouped = x.moved(lambda ids: ids.reshape(len(ids), groups, -1))
    normed = grouped.normed(1, None, None, centred=True, epsilon=epsilon)
    return _affine(normed.moved(lambda ids: ids.view(x.ids.shape)), gain, bias)


def _rms_norm(x: Symbols, shape: Any, weight: Any = None, eps: float | None = None) -> Symbols:
    return x.normed(len(shape), weight, None, epsilon=torch.finfo().eps if eps is None else eps)


def _embedding(table: Symbols, index: Symbols, padding_idx: int = -1) -> Symbols:
    if table.ids.numel() > _LARGEST_TABLE:
        raise Unfit("an embedding is large")
    one_hot = _equal(index[..., None], _counting(table, len(table.ids)))
    rows = one_hot.moved(lambda ids: ids.view(-1, len(table.ids))).product(table)
    rows = rows.moved(lambda ids: ids.view(*index.ids.shape, -1))
    if padding_idx < 0:
        return rows
    return one_hot[..., padding_idx, None].choose(rows.through("stop"), rows)


def _pad(x: Symbols, pad: list[int], value: float = 0) -> Symbols:
    return x.moved(lambda ids: torch.constant_pad_nd(ids, pad, int(x.like(value).ids)))


def _through(function: str) -> Callable[[Symbols], Symbols]:
    return partial(Symbols.through, function=function)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: _through(name) for name in ("relu", "tanh", "mish", "sigmoid", "exp", "log", "sin")},
    **{name: _through(name) for name in ("sqrt", "reciprocal")},
    "silu": _through("swish"),
    "leaky_relu": _leaky_relu,
    "prelu_kernel": _leaky_relu,
    "elu": _elu,
    "gelu": _gelu,
    "softplus": _softplus,
    "glu": _glu,
    "add": lambda x, y, alpha=1: x.plus(y, alpha),
    "sub": lambda x, y, alpha=1: x.plus(y, -alpha),
    "rsub": lambda x, y, alpha=1: x.like(y).plus(x, -alpha),
    "mul": Symbols.__mul__,
    "div": Symbols.__truediv__,
    "neg": lambda x: x * -1,
    "addcmul": lambda x, y, z, value=1: x.plus(y * z, value),
    "lerp": lambda x, y, weight: x.plus(y - x, weight),
    "pow": _power,
    "rsqrt": partial(_power, exponent=-0.5),
    "log1p": lambda x: (x + 1).through("log"),
    "cos": lambda x: (x + math.pi / 2).through("sin"),
    "abs": _abs,
    "sign": lambda x: (x > 0) + (x >= 0) - 1,
    "clamp": lambda x, low=None, high=None: x.at_least(low).at_most(high),
    "clamp_min": Symbols.at_least,
    "clamp_max": Symbols.at_most,
    # In a tie, these give the gradient to the bound, or half of it to each side.
    "hardtanh": lambda x, low=-1, high=1: x.like(high).at_most(x.like(low).at_least(x)),
    "maximum": lambda x, y: (x.at_least(y) * 0.5).plus(y.at_least(x), 0.5),
    "minimum": lambda x, y: (x.at_most(y) * 0.5).plus(y.at_most(x), 0.5),
    "fill": Symbols.like,
    "zero": lambda x: x.like(0),
}
_MASKS: dict[str, Callable[..., Any]] = {
    "gt": Symbols.__gt__,
    "ge": Symbols.__ge__,
    "lt": lambda x, y: x.like(y) > x,
    "le": lambda x, y: x.like(y) >= x,
    "eq": _equal,
    "ne": lambda x, y: 1 - _equal(x, y),
    "where": Symbols.choose,
    "masked_fill": lambda x, mask, value: mask.choose(value, x),
}
# These are right only for tensors of bools.
LOGIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("bitwise_not", "logical_not"), lambda x: 1 - x),
    **dict.fromkeys(("bitwise_and", "logical_and"), Symbols.__mul__),
    **dict.fromkeys(("bitwise_or", "logical_or"), Symbols.at_least),
    "add": lambda x, y: x.at_least(y) if isinstance(y, Symbols) else x + y,
    "any": _amax,
    "all": _amin,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "mean": _mean,
    "amax": _amax,
    "amin": _amin,
    "argmax": _argmax,
    "max": lambda x, *axis: (_amax(x, *axis), _argmax(x, *axis)),
    "min": lambda x, *axis: (_amin(x, *axis), _argmax(x * -1, *axis)),
    "var": _var,
    "std": lambda *args, **kwargs: _root(_var(*args, **kwargs)),
    "linalg_vector_norm": _length,
    "softmax": _softmax,
    "safe_softmax": _safe_softmax,
    "log_softmax": _log_softmax,
}
_LAYERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("mm", "bmm"), Symbols.product),
    **dict.fromkeys(("addmm", "baddbmm"), lambda bias, x, matrix: x.product(matrix, bias)),
    "mv": lambda x, vector: x.product(vector[:, None])[:, 0],
    "embedding": _embedding,
    "constant_pad_nd": _pad,
    "native_batch_norm": _batch_norm,
    "native_group_norm": _group_norm,
    "native_layer_norm": lambda x, shape, gain, bias, epsilon: x.normed(
        len(shape), gain, bias, centred=True, epsilon=epsilon
    ),
    "rms_norm": _rms_norm,
}
RULES = _ELEMENTWISE | _MASKS | _REDUCTIONS | _LAYERS
