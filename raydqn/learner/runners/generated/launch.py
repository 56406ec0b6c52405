"""A kernel with its grid, built to fit the card that it will run on."""

from dataclasses import dataclass, replace
from typing import Any

import triton

from raydqn.kernels.lockstep.pack import current_pack
from raydqn.learner.runners.generated.members import for_each_member, strides_of
from raydqn.learner.runners.generated.steps import Memory

_REGISTERS = 2**16  # of a multiprocessor, on every card so far
_MOST_SPILLS = 128  # words; a kernel that spills more is slower than a plainer one


@dataclass(frozen=True)
class Card:
    multiprocessors: float  # in a pack, those for each member
    shared_bytes: int  # the most that one program can have
    generation: int = 9  # the major part of its compute capability


@dataclass(frozen=True)
class Launch:
    """With `sharers`, few programs loop over the tiles, and so many launches share the card."""

    kernel: Any
    plan: Any  # what the kernel is specialised for
    tiles: int
    warps: int
    stages: int  # how many loads are under way at once
    splits: int = 1  # the grid's second axis
    sharers: int = 0

    def __call__(self, memory: Memory) -> None:
        self._run(memory, warmup=False)

    def built(self, memory: Memory, card: Card, frugal: bool = False) -> "Launch":
        """It raises `OutOfResources` if no form fits, or with `frugal`, if registers spill."""
        if (binary := self._run(memory, warmup=True)) is None:  # Triton is interpreting
            return self._spread(card.multiprocessors)
        if binary.metadata.shared > card.shared_bytes and self.stages > 1:
            return replace(self, stages=self.stages - 1).built(memory, card, frugal)
        binary._init_handles()  # loads it, and checks it against the card's limits
        if frugal and binary.n_spills > _MOST_SPILLS:
            raise triton.OutOfResources(binary.n_spills, _MOST_SPILLS, "spilled registers")
        by_registers = _REGISTERS // (-(-binary.n_regs // 8) * 8 * 32 * self.warps)
        by_memory = (card.shared_bytes + 1024) // (binary.metadata.shared + 1024)
        return self._spread(card.multiprocessors * min(by_registers, by_memory))

    def _spread(self, at_once: float) -> "Launch":
        """The fewest programs that finish as soon as all that the card can hold at once."""
        if not self.sharers:
            return self
        turns = triton.cdiv(self.tiles, max(int(at_once // self.sharers), 1))
        return replace(self, tiles=triton.cdiv(self.tiles, turns))

    def _run(self, memory: Memory, warmup: bool) -> Any:
        arguments, grid = (memory, self.plan, self.stages), (self.tiles, self.splits)
        options = {"warmup": warmup, "num_warps": self.warps, "num_stages": self.stages}
        if not (pack := current_pack.get()):
            return self.kernel.run(*arguments, grid=grid, **options)
        with pack.suspended():
            arguments = (self.kernel, strides_of(pack, memory), *arguments)  # type: ignore[assignment]
            return for_each_member.run(*arguments, grid=(*grid, pack.size), **options)
