"""Applies each of torch's operations to all members. Inside a CUDA graph, that costs no time."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

from raydqn.kernels.lockstep.draws import Draws
from raydqn.kernels.lockstep.numbers import Unpackable, agreed
from raydqn.kernels.lockstep.pack import Pack

aten = torch.ops.aten
# These neither read nor write a tensor's elements, though their schemas do not call them views.
_HARMLESS = {aten._unsafe_view, aten.is_pinned, aten.is_same_size, aten.record_stream}
_UNINITIALISED = {
    *(aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
}
_CONSTANT = {
    *(aten.zeros_like, aten.ones_like, aten.full_like, aten.new_zeros, aten.new_ones, aten.new_full)
}
_FILLS = {aten.zero_.default, aten.fill_.Scalar}
_RESHAPES_MEMORY = {aten.set_, aten.resize_, aten.resize_as_}
# Inside a mode, the dispatcher skips the layers in which vmap works. These keys bring them back.
_USUAL_KEYS = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()


class ForEveryMember(TorchDispatchMode):
    def __init__(self, pack: Pack) -> None:
        super().__init__()
        self.pack = pack
        functorch: Any = torch._C._functorch
        functorch._set_vmap_fallback_warning_enabled(False)  # it asks for a bug report

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled in a pack, and the guard would import the compiler

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _only_views(op):
            return op(*args, **kwargs or {})
        with self.pack.suspended():
            return self._apply(op, args, kwargs or {})

    def _apply(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        pack, kind = self.pack, op.overloadpacket
        if op in _FILLS and pack.holds(args[0]):
            op(pack.stacked(args[0]), *args[1:])
            return args[0]
        if op in _SHORT_CUTS and not pack.in_turn and _SHORT_CUTS[op](pack, *args, **kwargs):
            return kwargs["out"]
        if kind in _UNINITIALISED:
            return _unless_scalar(pack.empty_like, op(*args, **kwargs))
        if kind in _RESHAPES_MEMORY:
            raise Unpackable(f"{op} replaces a tensor's memory")

        call = _Call(pack, op, args, kwargs)
        if call.is_random:
            if not call.is_on_gpu:
                return self._drawn(call)
            pack.draws = pack.draws or Draws(pack)
            return pack.draws(op, args, kwargs)
        if not call.places or kind in _CONSTANT:  # the same for all
            result = op(*args, **kwargs)
            return result if call.written else tree_map_only(Tensor, self._repeated, result)
        if not all(map(pack.holds, call.written)):
            raise Unpackable(f"{op} writes to a tensor that all runs would share")
        if kind.__name__.startswith("_foreach_") and call.written:  # vmap has no rule for these
            return call.elementwise()
        if pack.in_turn or not _gives_tensors(op):
            return call.gathered([call.for_member(member) for member in range(pack.size)])
        return call.vectorised()

    def _repeated(self, tensor: Tensor) -> Tensor:
        def repeat(tensor: Tensor) -> Tensor:
            first = self.pack.empty_like(tensor)
            self.pack.stacked(first).copy_(tensor)
            return first

        return _unless_scalar(repeat, tensor)

    def _drawn(self, call: "_Call") -> Any:
        """A generator that the caller brings gives all members the same numbers."""
        if not all(map(self.pack.holds, call.written)):
            raise Unpackable(f"{call.op} writes to a tensor that all runs would share")
        own = next((x for x in call.leaves if isinstance(x, torch.Generator)), None)
        generator, results = own or torch.default_generator, []
        states = [own.get_state()] * self.pack.size if own else self.pack.generators
        for member, state in enumerate(states):
            generator.set_state(state)
            results.append(call.for_member(member))
            states[member] = generator.get_state()
        return call.gathered(results)


class _Call:
    """An operation with its arguments. Those at `places` among the leaves differ by member."""

    def __init__(self, pack: Pack, op: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.pack, self.op = pack, op
        self.leaves, self._tree = tree_flatten((args, kwargs))
        self.places = [
            place for place, x in enumerate(self.leaves) if isinstance(x, Tensor) and pack.holds(x)
        ]
        self._stacks = [pack.stacked(self.leaves[place]) for place in self.places]
        given = {**dict(zip(_names(op), args, strict=False)), **kwargs}
        has_no_dropout = "dropout_p" in _names(op) and not given.get("dropout_p")  # of attention
        self.is_random = torch.Tag.nondeterministic_seeded in op.tags and not has_no_dropout
        self.written = tree_flatten([given[name] for name in _written_names(op)])[0]

    @property
    def is_on_gpu(self) -> bool:
        devices = (x.device if isinstance(x, Tensor) else x for x in self.leaves)
        return any(isinstance(x, torch.device) and x.type == "cuda" for x in devices)

    def for_member(self, member: int) -> Any:
        args, kwargs = self._with([stack[member] for stack in self._stacks])
        return self.op(*args, **kwargs)

    def elementwise(self) -> Any:
        args, kwargs = self._with(self._stacks)
        return self.op(*args, **kwargs)

    def gathered(self, results: list[Any]) -> Any:
        """The operation's result, from that of each member."""
        if self.written:
            return self._own_result()
        columns = zip(*(tree_flatten(result)[0] for result in results), strict=True)
        return tree_flatten(results[0])[1].unflatten(list(map(self._joined, columns)))

    def _joined(self, column: Sequence[Any]) -> Any:
        if not isinstance(column[0], Tensor):
            return None if column[0] is None else agreed(column)
        if any(tensor.shape != column[0].shape for tensor in column):
            raise Unpackable(f"the shape that {self.op} gives differs by run")
        first = self.pack.empty_like(column[0])
        self.pack.stacked(first).copy_(torch.stack(list(column)))
        return first

    def vectorised(self) -> Any:
        op, outs = self.op, [a.name for a in self.op._schema.arguments if a.is_out]
        function = _for_vmap(op)
        is_tensor: list[bool] = []

        def for_one(*own: Tensor) -> list[Tensor]:
            args, kwargs = self._with(own)
            targets = [kwargs.pop(name) for name in outs]  # vmap takes no `out`
            results = tree_flatten(function(*args, **kwargs))[0]
            for target, result in zip(targets, results, strict=False):
                target.copy_(result)
            is_tensor.extend(result is not None for result in results)
            return [] if self.written else [x for x in results if x is not None]

        stacks = self._stacks
        if op.overloadpacket in (aten.searchsorted, aten.bucketize):  # they warn of gaps in memory
            stacks = [stack.contiguous() for stack in stacks]
        try:
            with torch._C._ForceDispatchKeyGuard(*_USUAL_KEYS), torch.no_grad():
                stacks = torch.vmap(for_one)(*stacks)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError) as error:
            raise Unpackable(f"torch cannot run {op} for all runs at once: {error}") from error
        if self.written:
            return self._own_result()
        firsts = map(self.pack.unstacked, stacks)
        results = [next(firsts) if made else None for made in is_tensor]
        returns = op._schema.returns
        return results[0] if len(returns) == 1 and str(returns[0].type) == "Tensor" else results

    def _with(self, own: Sequence[Tensor]) -> Any:
        leaves = list(self.leaves)
        for place, tensor in zip(self.places, own, strict=True):
            leaves[place] = tensor
        return self._tree.unflatten(leaves)

    def _own_result(self) -> Any:
        """What writes to its arguments returns them."""
        returns = self.op._schema.returns
        if not all(result.alias_info for result in returns):
            raise Unpackable(f"{self.op} both changes its arguments and makes new tensors")
        return self.written[0] if len(returns) == 1 else tuple(self.written) if returns else None


def _dot(pack: Pack, x: Tensor, y: Tensor, out: Tensor) -> bool:
    if fits := out.is_cuda and out.dtype == torch.float32 and all(map(pack.holds, (x, y))):
        from raydqn.kernels.lockstep.dots import dots  # a CPU need not have Triton

        dots(*map(pack.stacked, (x, y, out)))
    return fits


def _cumsum(pack: Pack, x: Tensor, axis: int, out: Tensor, dtype: Any = None) -> bool:
    """A GPU waits for this one at each draw from a replay, and vmap is slow to launch it."""
    if fits := pack.holds(x) and axis == 0 < x.ndim:
        torch.cumsum(pack.stacked(x), 1, dtype=dtype, out=pack.stacked(out))
    return fits


_SHORT_CUTS: dict[Any, Callable[..., bool]] = {aten.dot.out: _dot, aten.cumsum.out: _cumsum}


def _unless_scalar(spread: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    """torch passes plain numbers as such tensors, even to a GPU's operations."""
    return tensor if tensor.is_meta or (tensor.is_cpu and not tensor.ndim) else spread(tensor)


@cache
def _for_vmap(op: Any) -> Callable[..., Any]:
    """The operation without its `out`, in a form that vmap need not run in a loop."""
    if op.overloadpacket is aten._addmm_activation:
        return lambda bias, x, matrix: torch.addmm(bias, x, matrix).relu_()
    if any(argument.is_out for argument in op._schema.arguments):
        return op.overloadpacket
    name = op.overloadpacket.__name__
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "FuncTorchBatched")
    if name.endswith("_") and not has_rule and (pure := getattr(aten, name[:-1], None)):
        return lambda x, *args, **kwargs: x.copy_(pure(x, *args, **kwargs))
    return op


@cache
def _only_views(op: Any) -> bool:
    if op is aten.lift_fresh.default or op.overloadpacket in _RESHAPES_MEMORY:
        return False  # the first brings in what `torch.tensor` has made
    return op.is_view or torch.Tag.inplace_view in op.tags or op.overloadpacket in _HARMLESS


@cache
def _gives_tensors(op: Any) -> bool:
    return all("Tensor" in str(result.type) for result in op._schema.returns)


@cache
def _names(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


@cache
def _written_names(op: Any) -> list[str]:
    return [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
