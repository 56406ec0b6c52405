"""Watches the torch functions that a module calls, and can run its last few again by themselves."""

import io
import pickle
import random
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from raydqn.learner.runners.layers import Unfit

_QUESTIONS = {"shape", "size", "dim", "ndim", "len", "numel", "dtype", "device", "is_cuda"}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


@dataclass(frozen=True)
class TorchCall:
    name: str  # without underscores at its ends, so `x.relu_()` and `torch.relu(x)` are alike
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __call__(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def operands(self) -> list[Tensor]:
        return list(tensors_in((self.args, tuple(self.kwargs.values()))))


def tensors_in(item: Any) -> Iterator[Tensor]:
    if isinstance(item, Tensor):
        yield item
    elif isinstance(item, tuple | list):
        for part in item:
            yield from tensors_in(part)


class _Intercept(TorchFunctionMode):
    """Hands `answer` every call that does more than ask for a tensor's shape or type."""

    def __init__(self, answer: Callable[[TorchCall], Any]) -> None:
        super().__init__()
        self._answer = answer

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = function.__self__ if function.__name__ == "__get__" else function
        call = TorchCall(named.__name__.strip("_"), function, args, kwargs or {})
        return call() if call.name in _QUESTIONS else self._answer(call)


def record(
    network: nn.Module, features: Tensor, parameters: list[nn.Parameter], known: Collection[str]
) -> tuple[list[tuple[TorchCall, Any]], Any]:
    """Each call with its result, and the outputs.

    It stops short of a call that is not `known`, or that reads a buffer, so nothing is changed.
    """
    calls: list[tuple[TorchCall, Any]] = []
    allowed = {id(features), *map(id, parameters)}

    def answer(call: TorchCall) -> Any:
        if call.name not in known:
            raise Unfit(f"it uses {call.name}")
        if not torch.is_grad_enabled():
            raise Unfit("it has a gradient of its own")
        if not allowed.issuperset(map(id, call.operands())):
            raise Unfit("it reads a buffer or a frozen weight")
        if call.name not in ("linear", "conv2d") and isinstance(call.args[0], nn.Parameter):
            raise Unfit("it computes its weights")
        with torch.no_grad():
            calls.append((call, result := call()))
        allowed.update(map(id, tensors_in(result)))
        return result

    with torch.enable_grad(), without_effects(network), _Intercept(answer):
        return calls, network(features)


@contextmanager
def without_effects(network: nn.Module) -> Iterator[None]:
    """A runner would not repeat what a module does in Python, so that is refused.

    Attributes that it has set are put back.
    """
    if any(getattr(module, hooks) for module in network.modules() for hooks in _HOOKS):
        raise Unfit("a module has a hook")
    holders: list[dict[str, Any]] = [
        each for m in network.modules() for each in (vars(m), m._buffers, m._parameters)
    ]
    before, fingerprint = [dict(each) for each in holders], _fingerprint(network)
    try:
        yield
        is_unchanged = _fingerprint(network) == fingerprint
    finally:
        for holder, old in zip(holders, before, strict=True):
            holder.clear()
            holder.update(old)
    if not is_unchanged:
        raise Unfit("it changes its attributes, or draws random numbers")


class _Fingerprinter(pickle.Pickler):
    """Tensors, modules and functions count by their identity, and all else by its value."""

    def persistent_id(self, item: Any) -> int | None:
        return id(item) if isinstance(item, Tensor) or callable(item) else None


def _fingerprint(network: nn.Module) -> bytes:
    pickler = _Fingerprinter(written := io.BytesIO())
    draws = hash(random.getstate()), np.random.get_state()
    try:
        pickler.dump((draws, [vars(module) for module in network.modules()]))
    except Exception as error:
        raise Unfit(f"an attribute's changes cannot be seen: {error}") from error
    return written.getvalue()


@dataclass(frozen=True)
class Ending:
    """What a module does after its last linear layers, as a function of their joined outputs.

    It calls the module, but answers its first calls with empty tensors of the right shape.
    """

    network: nn.Module
    features: int
    skipped: tuple[tuple[int, ...], ...]  # the shape of a row of each such call's result
    heads: tuple[int, ...]  # the units of each last layer

    def __call__(self, joined: Tensor) -> Tensor:
        nothing = joined.new_empty(())
        stand_ins = (nothing.expand(len(joined), *shape) for shape in self.skipped)
        heads = iter(joined.split(self.heads, 1))

        def answer(call: TorchCall) -> Any:
            if (stand_in := next(stand_ins, None)) is not None:
                return stand_in
            return (
                next(heads).clone(memory_format=torch.contiguous_format)
                if call.name == "linear"
                else call()
            )

        features = nothing.expand(len(joined), self.features)
        with _Intercept(answer):
            return self.network(features).float()
