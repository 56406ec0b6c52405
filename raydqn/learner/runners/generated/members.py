# mypy: disable-error-code="no-untyped-def"
"""In a pack, the grid's third axis is the member, and each program works in its member's memory."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from raydqn.kernels.lockstep.pack import Pack
from raydqn.learner.runners.generated.steps import Memory


def strides_of(pack: Pack, arguments: tuple[Any, ...]) -> tuple[int, ...]:
    """For each tensor, the elements from one member's to the next one's."""
    strides = [pack.stride(x) // x.itemsize if isinstance(x, Tensor) else 0 for x in arguments]
    return Memory(*strides) if isinstance(arguments, Memory) else tuple(strides)


@triton.jit
def own(pointer, stride):
    return pointer + tl.program_id(2).to(tl.int64) * stride


@triton.jit
def for_each_member(KERNEL: tl.constexpr, strides, at, PLAN: tl.constexpr, STAGES: tl.constexpr):
    memory = Memory(
        own(at.stored, strides.stored),
        at.stride,
        at.count,
        own(at.tables, strides.tables),
        own(at.rounded, strides.rounded),
        own(at.exact, strides.exact),
        own(at.work, strides.work),
        at.height,
        own(at.scales, strides.scales),
        own(at.ends, strides.ends),
        own(at.gradient, strides.gradient),
        at.places,  # the same for all
    )
    KERNEL(memory, PLAN, STAGES)
