"""Finds a module's graph by watching the operations that it asks of torch.

Each storage that depends on the features or the weights has a *shadow* of symbols. Views and
writes in place then need no rules, since they do to the shadow what they do to the storage.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from raydqn.learner.runners.layers import Unfit
from raydqn.learner.runners.recording import tensors_in, without_effects
from raydqn.learner.runners.tiled.graph import Graph
from raydqn.learner.runners.tiled.rules import LOGIC, MOVES, RULES
from raydqn.learner.runners.tiled.symbols import Symbols
from raydqn.learner.runners.tracing import has_hooks

_VIEWS = {"unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}  # that do not say so
_SHAPED_LIKE = {
    *("zeros_like", "ones_like", "full_like", "empty_like"),
    *("new_zeros", "new_ones", "new_full", "new_empty"),
}
_UNSEEN = {
    *("register_hook", "retain_grad", "requires_grad_", "__set__"),
    *("numpy", "__array__", "tolist", "data_ptr", "__repr__"),
}
_TYPES = (torch.float32, torch.bool, torch.int64, torch.int32)


class Watcher(TorchDispatchMode):
    """After a pass, `held` has the module's tensors whose values the graph took as constants."""

    def __init__(self, features: Tensor, values: Tensor, learns: np.ndarray) -> None:
        super().__init__()
        self.graph = Graph(features.shape[1], learns)
        self.held: list[Tensor] = []
        self._is_following = False
        self._made: set[Any] = set()  # the storages that this pass has allocated
        self._values, self._first = values, int(values.storage_offset())
        self._shadows = {features.untyped_storage(): self.graph.inputs(len(features)).flatten()}
        self._places = ~torch.arange(len(values))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the guard would import the compiler

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__.strip("_")
        if self._is_following or name == "detach":
            return op(*args, **kwargs)
        varies = any(map(self._varies, tensors_in((args, tuple(kwargs.values())))))
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Unfit("it draws random numbers")
        if (varies and not torch.is_grad_enabled()) or op is torch.ops.aten.view.dtype:
            raise Unfit("it has a gradient of its own, or reads the bits of a number")
        if op.is_view or name in _VIEWS or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if op._schema.is_mutable:
            self._check_target(kwargs.get("out", args[0]))
        if varies and name not in _SHAPED_LIKE:
            return self.follow(name, op, args, kwargs)
        if name not in _SHAPED_LIKE:
            self._hold(args, kwargs)
        result = op(*args, **kwargs)
        self._made.update(tensor.untyped_storage() for tensor in tensors_in(result))
        return result

    def follow(self, name: str, op: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The rule comes first, so that an operation that is refused changes nothing."""
        self._hold(args, kwargs)
        self._is_following = True
        symbols = self._by_rule(name, op, args, kwargs)
        result = op(*args, **kwargs)
        several = symbols if isinstance(symbols, tuple) else [symbols]
        for tensor, each in zip(tensors_in(result), several, strict=False):
            self._write(tensor, each)
        self._is_following = False
        return result

    def symbols(self, tensor: Tensor) -> Symbols:
        if not self._varies(tensor):
            return Symbols(self.graph, self.graph.constant(tensor.detach()))
        found = Symbols(self.graph, self._shadow(tensor).clone())
        is_detached = tensor.is_floating_point() and not tensor.requires_grad
        if is_detached and self._is_weight(tensor):
            is_detached = bool(self.graph.learns[~found.ids.numpy()].any())
        return found.through("stop") if is_detached else found

    def _by_rule(self, name: str, op: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if name == "embedding" and not self._varies(args[1]) and args[2:] in ((), (-1,)):
            return self.symbols(args[0])[args[1]]
        if name in MOVES:
            if any(map(self._varies, tensors_in(args[1:]))):
                raise Unfit("it computes indices")
            moved = tree_map_only(Tensor, lambda x: self.symbols(x).ids, args[0])
            return Symbols(self.graph, op(moved, *args[1:], **kwargs))
        if name in ("to_copy", "copy"):
            source, dtype = args[name == "copy"], kwargs.get("dtype", args[0].dtype)
            if dtype not in (source.dtype, torch.float32) and source.dtype != torch.bool:
                raise Unfit("it rounds numbers")
            return self.symbols(source)
        is_logic = all(x.dtype == torch.bool for x in tensors_in(args))
        if (rule := (RULES | LOGIC if is_logic else RULES).get(name)) is None:
            raise Unfit(f"it uses {name}")
        args, kwargs = tree_map_only(Tensor, self.symbols, (args, kwargs))
        return rule(*args, **kwargs)

    def _is_weight(self, tensor: Tensor) -> bool:
        return (
            tensor.untyped_storage() is self._values.untyped_storage()
            and tensor.dtype == torch.float32
            and 0 <= tensor.storage_offset() - self._first < len(self._values)
        )

    def _varies(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._shadows or self._is_weight(tensor)

    def _shadow(self, tensor: Tensor) -> Tensor:
        if self._is_weight(tensor):
            whole, start = self._places, tensor.storage_offset() - self._first
        else:
            whole, start = self._shadows[tensor.untyped_storage()], tensor.storage_offset()
        return whole.as_strided(tensor.shape, tensor.stride(), start)

    def _write(self, tensor: Tensor, symbols: Symbols) -> None:
        if tensor.dtype not in _TYPES:
            raise Unfit(f"it computes in {tensor.dtype}")
        if (storage := tensor.untyped_storage()) not in self._shadows:
            whole = tensor.new_empty(0).set_(storage)
            is_new = storage not in self._made
            self._shadows[storage] = self.graph.constant(whole.new_zeros(()) if is_new else whole)
            self._shadows[storage] = self._shadows[storage].expand(len(whole)).clone()
            self._made.add(storage)
        self._shadow(tensor).copy_(symbols.ids)

    def _check_target(self, tensor: Tensor) -> None:
        if tensor.untyped_storage() not in self._made | self._shadows.keys():
            raise Unfit("it changes its own tensors")
        if self._varies(tensor) and tensor.is_floating_point() and not tensor.requires_grad:
            raise Unfit("it changes a tensor behind autograd's back")

    def _hold(self, args: Any, kwargs: Any) -> None:
        for tensor in tensors_in((args, tuple(kwargs.values()))):
            if not self._varies(tensor) and tensor.untyped_storage() not in self._made:
                if tensor.requires_grad:
                    raise Unfit("it learns a tensor that is not one of its weights")
                self.held.append(tensor)


class _Functions(TorchFunctionMode):
    """For what does not reach the watcher, or reaches it in pieces."""

    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__ in _UNSEEN:
            raise Unfit(f"it uses {function.__name__}")
        if function.__name__ == "rms_norm":
            return self._watcher.follow("rms_norm", function, args, kwargs or {})
        return function(*args, **kwargs or {})


def watch(network: nn.Module, features: Tensor, values: Tensor) -> Watcher:
    """It raises `Unfit` unless the graph can stand in for the module."""
    learns = np.zeros(len(values), bool)
    for parameter in network.parameters():
        if has_hooks(parameter):
            raise Unfit("a weight has a hook on its gradient")
        if parameter.requires_grad:
            start = parameter.storage_offset() - values.storage_offset()
            learns[start : start + parameter.nbytes // 4] = True
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), without_effects(network):
        inputs = features.clone().requires_grad_().clone()  # no leaf, which it may overwrite
        watcher = Watcher(inputs, values, learns)
        try:
            with watcher, _Functions(watcher):
                outputs = network(inputs)
            watcher.graph.end(watcher.symbols(outputs).ids)
        except Exception as error:  # a fault of the module's own will show again under autograd
            raise Unfit(str(error)) from error
    return watcher
