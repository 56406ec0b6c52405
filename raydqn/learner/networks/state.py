"""The tensors that make up a network's state, and how a user's module comes to declare them all."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from raydqn.base.errors import RaydqnError


def state_of(network: nn.Module) -> dict[str, Tensor]:
    """Parameters and persistent buffers. A tensor with several names appears under its first."""
    persistent = {id(item) for item in network.state_dict(keep_vars=True).values()}
    found = chain(network.named_parameters(), network.named_buffers())
    return {name: t for name, t in found if id(t) in persistent and t.layout == torch.strided}


def as_real(tensor: Tensor) -> Tensor:
    """A complex tensor is stored and trained as pairs of floats."""
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def as_array(tensor: Tensor) -> np.ndarray:
    """A copy for a checkpoint. NumPy lacks bfloat16 and the 8-bit floats, which float32 holds."""
    narrow = tensor.is_floating_point() and tensor.itemsize < 4
    tensor = tensor.float() if narrow else tensor
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()


@torch.no_grad()
def load_state(network: nn.Module, stored: Mapping[str, Tensor]) -> None:
    """Copy `stored` into the network. A buffer that it lacks stays as the network built it."""
    own, names = state_of(network), network.state_dict().keys()
    if unknown := [name for name in stored if name not in own and name not in names]:
        raise RaydqnError(f"the stored weights have {unknown[0]}, which the network lacks")
    for name, tensor in own.items():
        target = as_real(tensor)
        if name not in stored and isinstance(tensor, nn.Parameter):
            raise RaydqnError(f"the stored weights lack the network's {name}")
        if (source := as_real(stored.get(name, target))).shape != target.shape:
            raise RaydqnError(
                f"the stored {name} has shape {tuple(source.shape)}, "
                f"and the network's has {tuple(target.shape)}"
            )
        target.copy_(source)


def declare_state(network: nn.Module, inputs: Tensor) -> Tensor:
    """Make every tensor that the network keeps a part of its state, and return its outputs.

    A pass over `inputs` gives lazy layers their shapes. A second one shows which tensors are only
    scratch, since `forward` replaces them.
    """
    for parameter in network.parameters():
        if parameter.requires_grad and parameter.dtype not in (torch.float32, torch.complex64):
            parameter.data = parameter.data.to(
                torch.cfloat if parameter.is_complex() else torch.float
            )
    with torch.no_grad():
        network.eval()(inputs.clone())
        _arrays_to_tensors(network, inputs)
        before = _undeclared(network)
        outputs = network(inputs.clone())
    for name, tensor in state_of(network).items():
        if is_lazy(tensor):
            raise RaydqnError(
                f"{name} is in a lazy layer that forward does not use; give its sizes"
            )
    for (module, name), tensor in _undeclared(network).items():
        if tensor is not before.get((module, name)):
            continue
        if tensor.grad_fn is not None:
            raise RaydqnError(
                f"{type(module).__name__}.{name} is computed from parameters once, so it would "
                "not follow their training; compute it in forward"
            )
        delattr(module, name)
        module.register_buffer(name, tensor.detach() if tensor.requires_grad else tensor)
    for module in network.modules():
        if isinstance(module, nn.RNNBase):
            vars(module)["flatten_parameters"] = _leave_in_place
    for tensor in state_of(network).values():  # two tensors may be views of the same memory
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return outputs


def _arrays_to_tensors(network: nn.Module, inputs: Tensor) -> None:
    """A NumPy attribute becomes a tensor, if `forward` makes the same of that, as of an index."""

    def outputs() -> Tensor:
        with torch.random.fork_rng(devices=[]):
            return network(inputs.clone())

    for module in network.modules():
        for name, array in list(vars(module).items()):
            if isinstance(array, np.ndarray):
                wanted = outputs()
                with suppress(Exception):  # then it stays, and the run's own check judges it
                    setattr(module, name, torch.tensor(array))
                    if outputs().equal(wanted):
                        continue
                setattr(module, name, array)


def _leave_in_place() -> None:
    """On a GPU, `flatten_parameters` would move the weights out of the tensor that is trained."""


def _undeclared(network: nn.Module) -> dict[tuple[nn.Module, str], Tensor]:
    """Plain tensor attributes and buffers that are not persistent. Ours hold only constants."""
    found = {}
    for module in network.modules():
        if not type(module).__module__.startswith("raydqn."):
            unsaved = {name: getattr(module, name) for name in module._non_persistent_buffers_set}
            for name, value in sorted({**vars(module), **unsaved}.items()):
                if isinstance(value, Tensor):
                    found[module, name] = value
    return found
