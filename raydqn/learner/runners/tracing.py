"""Finds a module's layers by watching it run, so that its `forward` is its only description."""

import copy
import itertools
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from raydqn.learner.runners.branches import side_by_side
from raydqn.learner.runners.layers import (
    LEAK,
    ActivationName,
    Convolution,
    Image,
    Layer,
    Norm,
    Spread,
    Stack,
    Unfit,
    product,
)
from raydqn.learner.runners.recording import Ending, TorchCall, record, tensors_in

Mode = Callable[[nn.Module], AbstractContextManager[Any]]

_ROWS = 3
_PARTS = ("skip", "norm", "activation")  # of a layer, in the order in which they follow its product
_MOST_SPREAD = 2**22  # elements in the matrix of one convolution
_ACTIVATIONS: dict[str, ActivationName] = {
    **{"relu": "relu", "leaky_relu": "leaky_relu", "tanh": "tanh"},
    **{"silu": "swish", "mish": "mish", "gelu": "gelu", "elu": "elu"},
}
_USUAL_SETTINGS = {"negative_slope": LEAK, "alpha": 1.0, "approximate": "none"}
_REARRANGEMENTS = {
    *("view", "reshape", "flatten", "unflatten", "permute", "transpose", "movedim"),
    *("contiguous", "squeeze", "unsqueeze", "getitem"),
}
_ARITHMETIC = {"add", "radd", "sub", "rsub", "mul", "rmul", "div", "truediv", "neg", "float"}
# What may follow the last linear layers. It is cheap there, and is left to autograd.
_ENDINGS = {
    *(*_ARITHMETIC, *_REARRANGEMENTS, *_ACTIVATIONS, "duel", "mean", "sum", "max", "amax", "cat"),
    *("split", "chunk", "expand", "expand_as", "sigmoid", "softplus", "exp", "clamp"),
    *("softmax", "log_softmax"),
}
_KNOWN = {*_ENDINGS, "linear", "conv2d", "layer_norm", "rms_norm", "dropout"}


def trace(
    network: nn.Module, features: int, parameters: list[nn.Parameter], learning: Mode = nullcontext
) -> Stack:
    """The layers of `network`. It raises `Unfit` unless they form one chain of known kinds.

    They may use no weights but `parameters`, and must be the same in the mode for `learning`.
    """
    if not parameters:
        raise Unfit("it has nothing to learn")
    if any(map(has_hooks, parameters)):
        raise Unfit("a weight has a hook on its gradient")
    try:
        stack = _watch(network, features, parameters)
        with learning(network):
            while_learning = _watch(network, features, parameters)
    except Exception as error:  # a fault of the module's own will show again under autograd
        raise Unfit(str(error)) from error
    if _outline(stack) != _outline(while_learning):
        raise Unfit("it changes while it learns")
    return stack


def has_hooks(parameter: Tensor) -> bool:
    """Only autograd calls them. torch has no public way to ask."""
    return bool(parameter._backward_hooks or parameter._post_accumulate_grad_hooks)


def _outline(stack: Stack) -> list[Any]:
    layers = [(id(x.weight), x.skip, x.activation, x.norm is None) for x in stack.layers]
    layers += [(id(x.weight), 0, x.activation, True) for x in stack.convolutions]
    return [stack.scale, stack.shift, stack.dueling, stack.ending is None, *layers]


@torch.no_grad()
def _watch(network: nn.Module, features: int, parameters: list[nn.Parameter]) -> Stack:
    chain = _Chain(torch.zeros(_ROWS, features, device=parameters[0].device))
    calls, outputs = record(network, chain.latest, parameters, _KNOWN)
    linear = [index for index, (call, _) in enumerate(calls) if call.name == "linear"]
    if not linear:
        raise Unfit("it has no linear layer")
    # The heads are the last linear layer, and any others that read the same tensor.
    first = next(i for i in linear if calls[i][0].args[0] is calls[linear[-1]][0].args[0])
    chain = _followed(chain, calls[:first])
    heads = [(call, result) for call, result in calls[first:] if call.name == "linear"]
    chain.end([call for call, _ in heads])

    ending = [(call, result) for call, result in calls[first:] if call.name != "linear"]
    made = {id(tensor) for _, result in calls[first:] for tensor in tensors_in(result)}
    reads = [tensor for call, _ in ending for tensor in call.operands()]
    if not made.issuperset(map(id, [*reads, outputs])) or {c.name for c, _ in ending} - _ENDINGS:
        raise Unfit("its layers are not one chain")
    names = [call.name for call, _ in ending if call.name != "float"]
    if len(heads) == 1 and names in ([], ["duel"]) and outputs is calls[-1][1]:
        return replace(chain.stack, dueling=bool(names))
    if any(len(result) != _ROWS for _, result in calls[:first]):
        raise Unfit("it moves the rows of a batch")
    skipped = tuple(result.shape[1:] for _, result in calls[:first])
    units = tuple(result.shape[1] for _, result in heads)
    return replace(chain.stack, ending=Ending(network, features, skipped, units))


def _followed(chain: "_Chain", calls: list[tuple[TorchCall, Any]]) -> "_Chain":
    """The chain that leads to the last result. It may fork, if `cat` or `add` joins it again."""
    chains = {id(chain.latest): chain}
    for call, result in calls:
        adds = call.name == "add" and len(call.operands()) == 2 and not call.kwargs
        sources = [chains.get(id(x)) for x in tensors_in(call.args if adds else call.args[0])]
        if not isinstance(result, Tensor) or not sources or None in sources:
            raise Unfit(f"{call.name} is outside its chain of layers")
        chain = copy.copy(chains[id(next(tensors_in(call.args[0])))])
        if call.name == "cat":
            chain.join([source for source in sources if source], result)
        elif adds:
            skipped, longer = sorted(filter(None, sources), key=lambda source: len(source.earlier))
            chain = copy.copy(longer)
            chain.add(skipped, result)
        else:
            chain.follow(call, result)
        if result is call.args[0] and call.name not in (*_REARRANGEMENTS, "float", "dropout"):
            memory = result.untyped_storage().data_ptr()  # other views of it have changed too
            chains = {
                k: c for k, c in chains.items() if c.latest.untyped_storage().data_ptr() != memory
            }
        chains[id(result)] = chain
    return chain


class _Chain:
    """Follows one tensor. `order` has its shape, and numbers the elements of the last layer."""

    def __init__(self, features: Tensor) -> None:
        self.stack = Stack(())
        self.earlier: tuple[Stack, ...] = ()  # what `stack` has been
        self.latest = features
        self.order = _counted(features)
        self._features = features.shape[1]

    def follow(self, call: TorchCall, result: Tensor) -> None:
        name, (operand, *args), kwargs = call.name, call.args, dict(call.kwargs)
        if operand is not self.latest or not all(
            isinstance(t, nn.Parameter) for t in call.operands()[1:]
        ):
            raise Unfit(f"{name} is outside its chain of layers")
        self.earlier += (self.stack,)
        if name in _REARRANGEMENTS:
            self.order = call.function(self.order, *args, **kwargs)
        elif name != "float" and (name, kwargs.get("training")) != ("dropout", False):
            self._note(name, *args, **kwargs)
        self.latest = result
        if name == "conv2d" and not self.stack.layers:
            image = self.stack.convolutions[-1].result
            starts = image.size * torch.arange(_ROWS).view(-1, 1, 1, 1)
            self.order = starts + image.places()[: result.shape[1]]
        elif name in ("linear", "conv2d"):
            self.order = _counted(result)

    def add(self, skipped: "_Chain", result: Tensor) -> None:
        """A residual connection: `skipped` is what this chain was at an earlier layer."""
        if not any(stack is skipped.stack for stack in self.earlier):
            raise Unfit("it adds two branches")
        layers = _split_at(self.stack.layers, skipped.stack.layers)
        if (
            not self.order.equal(skipped.order)
            or layers[-1].units != skipped.stack.layers[-1].units
        ):
            raise Unfit("a skip connection rearranges its units")
        self.earlier += (self.stack,)
        self.stack, self.latest = replace(self.stack, layers=layers), result
        depth = len(layers) + bool(_parts_of(layers[-1]))  # `_amend` may start a layer
        self._amend("skip", depth - len(skipped.stack.layers))

    def join(self, branches: list["_Chain"], result: Tensor) -> None:
        if result.ndim != 2 or len(result) != _ROWS or len(branches[0].latest) != _ROWS:
            raise Unfit("it joins branches other than side by side")
        sources = [branch._sources() for branch in branches]
        if any(branch.stack is not self.stack for branch in branches):
            if not self.stack.layers:
                raise Unfit("its branches differ in their layers")
            self.stack = side_by_side([branch.stack for branch in branches])
            starts = [0, *itertools.accumulate(width for _, width in sources)]
            sources = [(units + starts[i], starts[-1]) for i, (units, _) in enumerate(sources)]
        row = torch.cat([units for units, _ in sources])
        self.order, self.latest = row + sources[0][1] * torch.arange(_ROWS)[:, None], result

    def end(self, heads: list[TorchCall]) -> None:
        """Several heads become one layer, whose parameters lie apart in one flat tensor."""
        if any(call.args[0] is not self.latest for call in heads):
            raise Unfit("its layers are not one chain")
        layers = [_dense(*call.args[1:], **call.kwargs) for call in heads]
        if len(layers) == 1:
            return self._multiply(layers[0])
        biases = [layer.bias for layer in layers if layer.bias is not None]
        if len(biases) < len(layers):
            raise Unfit("one of its heads has no bias")
        weight, by_weight = _joined([x.weight for x in layers if x.weight is not None])
        bias, by_bias = _joined(biases)
        return self._multiply(product(weight, bias).spread_as(Spread(by_weight, by_bias)))

    def _is_at_start(self) -> bool:
        return not (self.stack.layers or self.stack.convolutions)

    def _in_order(self) -> bool:
        width = self.stack.layers[-1].units
        return self.order.shape == (_ROWS, width) and self.order.equal(_counted(self.order))

    def _note(self, name: str, *args: Any, **kwargs: Any) -> None:
        notes: dict[str, Callable[..., None]] = {
            "linear": lambda *args, **kwargs: self._multiply(_dense(*args, **kwargs)),
            "conv2d": self._convolution,
            "layer_norm": self._layer_norm,
            "rms_norm": self._rms_norm,
        }
        kwargs.pop("inplace", None)
        if name in notes:
            notes[name](*args, **kwargs)
        elif name in _ACTIVATIONS and not args and kwargs.items() <= _USUAL_SETTINGS.items():
            self._amend("activation", _ACTIVATIONS[name])
        elif self._is_at_start() and not kwargs and [type(a) for a in args] in ([int], [float]):
            self._rescale(name, args[0])
        else:
            raise Unfit(f"it uses {name}")

    def _rescale(self, name: str, number: float) -> None:
        scale, shift = self.stack.scale, self.stack.shift
        if name in ("mul", "rmul", "div", "truediv"):
            factor = number if "mul" in name else 1 / number
            self.stack = replace(self.stack, scale=scale * factor, shift=shift * factor)
        elif name in ("add", "radd", "sub"):
            self.stack = replace(self.stack, shift=shift + (-number if name == "sub" else number))
        else:
            raise Unfit(f"it uses {name}")

    def _multiply(self, layer: Layer) -> None:
        if self.order.ndim != 2:
            raise Unfit("it applies a linear layer to parts of a row")
        layers = self.stack.layers
        sources, width = self._sources()
        if sources.equal(torch.arange(width)):
            self._append(layer)
        elif layers and (spread := layers[-1].spread) and not (layers[-1].norm or layers[-1].skip):
            # A convolution's units may as well be made in the order in which they are wanted.
            moved = layers[-1].spread_as(Spread(spread.weight[sources], spread.bias[sources]))
            self.stack = replace(self.stack, layers=(*layers[:-1], moved))
            self._append(layer)
        else:
            places = layer.places()
            self._append_spread(layer, places, sources.expand_as(places.weight), width)

    def _convolution(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> None:
        if groups != 1 or isinstance(padding, str) or self.order.ndim != 4:
            raise Unfit("its convolution has groups or named padding")
        sources, width = self._sources()
        shape = weight.shape[2:]
        patches = functional.unfold(sources[None] + 1.0, shape, dilation, padding, stride)
        patches = patches[0].T.long() - 1  # for each position, what each tap reads; -1 is padding
        channels, positions = len(weight), len(patches)
        is_large = channels * positions * width > _MOST_SPREAD
        if not self.stack.layers and (is_large or self.stack.convolutions):
            if _pair(dilation) != (1, 1):
                raise Unfit("its images are large, and its convolution is dilated")
            image = self._image(sources)
            layer = Convolution(width, image, weight, bias, _pair(stride), _pair(padding))
            self.stack = replace(self.stack, convolutions=(*self.stack.convolutions, layer))
            return
        if is_large:
            raise Unfit("its images are large only after its first layers")
        channel = torch.arange(channels).repeat_interleave(positions)
        places = Spread(_counted(weight).flatten(1)[channel], channel)
        self._append_spread(product(weight, bias), places, patches.repeat(channels, 1), width)

    def _image(self, sources: Tensor) -> Image:
        """Of a large convolution. A later one reads all of the one before, as it lies."""
        if self.stack.convolutions:
            image = self.stack.convolutions[-1].result
        else:
            steps = (sources.diff(dim=axis).flatten() for axis in range(3))
            pitches: Any = tuple(int(step[0]) if len(step) else 1 for step in steps)
            image = Image(tuple(sources.shape), pitches, int(sources[0, 0, 0]))  # type: ignore[arg-type]
        if not sources.equal(image.places()[: len(sources)]):
            raise Unfit("it rearranges a large image")
        return image

    def _append_spread(self, layer: Layer, places: Spread, sources: Tensor, width: int) -> None:
        """Unit `u` multiplies input `sources[u, i]` by weight `places.weight[u, i]`."""
        matrix = torch.full((len(sources), width + 1), -1)
        matrix.scatter_(1, sources % (width + 1), places.weight)
        if (matrix[:, :width] >= 0).sum() != (sources >= 0).sum():
            raise Unfit("a layer reads an input twice")
        self._append(layer.spread_as(Spread(matrix[:, :width], places.bias)))

    def _layer_norm(self, _: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> None:
        self._normalize(Norm(True, eps, weight, bias))

    def _rms_norm(self, _: Any, weight: Any = None, eps: float | None = None) -> None:
        self._normalize(Norm(False, torch.finfo().eps if eps is None else eps, weight, None))

    def _normalize(self, norm: Norm) -> None:
        if not self.stack.layers or not self._in_order():
            raise Unfit("a norm does not take the whole of a layer")
        self._amend("norm", norm)

    def _amend(self, part: str, value: Any) -> None:
        """Give the last layer one of `_PARTS`, or start a layer for it if it is too late."""
        if not self.stack.layers:
            *earlier, last = self.stack.convolutions or [None]
            if last is None or part != "activation" or last.activation != "none":
                raise Unfit("an activation does not follow a linear layer")
            convolutions: Any = (*earlier, replace(last, activation=value))
            self.stack = replace(self.stack, convolutions=convolutions)
            return
        layers = self.stack.layers
        if _parts_of(layers[-1]).keys() & _PARTS[_PARTS.index(part) :]:
            layers += (Layer(layers[-1].units, layers[-1].units),)
        self.stack = replace(
            self.stack, layers=(*layers[:-1], replace(layers[-1], **{part: value}))
        )

    def _append(self, layer: Layer) -> None:
        self.stack = replace(self.stack, layers=(*self.stack.layers, layer))

    def _sources(self) -> tuple[Tensor, int]:
        """Which of how many units each element of a row is. Every row must be arranged alike."""
        widths = [self._features, *(layer.result.size for layer in self.stack.convolutions)]
        width = self.stack.layers[-1].units if self.stack.layers else widths[-1]
        if len(self.order) == _ROWS:
            within = self.order.flatten(1) - width * torch.arange(_ROWS)[:, None]
            if (within == within[0]).all() and 0 <= within.min() <= within.max() < width:
                return self.order[0], width
        raise Unfit("it mixes the rows of a batch")


def _dense(weight: Tensor, bias: Tensor | None = None) -> Layer:
    if not isinstance(weight, nn.Parameter) or not isinstance(bias, nn.Parameter | None):
        raise Unfit("it computes its weights")
    return product(weight, bias)


def _pair(setting: Any) -> tuple[int, int]:
    numbers = [setting] if isinstance(setting, int) else setting
    return numbers[0], numbers[-1]


def _parts_of(layer: Layer) -> dict[str, Any]:
    bare = Layer(layer.units, layer.inputs)
    return {p: getattr(layer, p) for p in _PARTS if getattr(layer, p) != getattr(bare, p)}


def _split_at(layers: tuple[Layer, ...], start: tuple[Layer, ...]) -> tuple[Layer, ...]:
    """The same chain, beginning with `start`, whose last layer may since have got more parts."""
    later = layers[len(start) :]
    if not start or all(layer.weight is None for layer in later):
        raise Unfit("a skip connection starts at the features, or passes no product")
    last, grown = start[-1], layers[len(start) - 1]
    if grown.spread is not last.spread or any(map(operator.is_not, start[:-1], layers)):
        raise Unfit("a skip connection starts at a layer that was rearranged")
    more = {part: value for part, value in _parts_of(grown).items() if part not in _parts_of(last)}
    rest = (Layer(last.units, last.units, **more), *later) if more else later
    if "skip" in more or any(layer.skip > index for index, layer in enumerate(rest)):
        raise Unfit("its skip connections cross, or start at one layer")
    return (*start, *rest)


def _joined(parameters: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The one that lies first, and the places of all their rows, counted from its start."""
    first = min(parameters, key=Tensor.storage_offset)
    if len({parameter.untyped_storage().data_ptr() for parameter in parameters}) > 1:
        raise Unfit("its heads lie apart")
    places = [_counted(p) + int(p.storage_offset() - first.storage_offset()) for p in parameters]
    return first, torch.cat(places)


def _counted(like: Tensor) -> Tensor:
    return torch.arange(like.numel()).view(like.shape)
