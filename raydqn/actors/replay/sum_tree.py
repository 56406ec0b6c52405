"""Proportional sampling. Priorities are fixed-point integers, so sums are exact and never drift."""

import torch

from raydqn.kernels.compiler import kernel
from raydqn.kernels.intrinsics import atomic_add, atomic_exchange, float32

FAN_OUT = 16  # a node's children are one cache line of leaves, or two of sums
_SHIFT = 4
_MOST_ROOTS = 2**14  # fewer would make GPU threads queue at them; their prefix sums finish the job
UNIT = 2**16  # the leaf of priority 1
MAX_LEAF = 2**31 - 1


class SumTree:
    """`set` and `find` run inside kernels. Call `refresh` between the two."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.depth = 1
        while capacity > _MOST_ROOTS * FAN_OUT**self.depth:
            self.depth += 1
        roots = -(-capacity // FAN_OUT**self.depth)
        sizes = [roots * FAN_OUT**level for level in reversed(range(self.depth))]
        self.leaves = torch.zeros(roots * FAN_OUT**self.depth, dtype=torch.int32, device=device)
        self.sums = torch.zeros(sum(sizes), dtype=torch.int64, device=device)  # lowest level first
        self.starts = tuple(sum(sizes[:level]) for level in range(self.depth))
        self.prefix = torch.zeros(roots, dtype=torch.int64, device=device)

    def refresh(self) -> None:
        torch.cumsum(self.sums[self.starts[-1] :], 0, out=self.prefix)

    def load(self, leaves: torch.Tensor) -> None:
        self._load(len(leaves), leaves.to(self.leaves.device))

    @kernel
    def _load(self, slot: int, leaves: torch.Tensor) -> None:
        self.set(slot, int(leaves[slot]))

    def total(self) -> int:
        return int(self.prefix[len(self.prefix) - 1])

    def set(self, slot: int, leaf: int) -> None:
        change = leaf - atomic_exchange(self.leaves, slot, leaf)
        for level in range(self.depth):
            atomic_add(self.sums, self.starts[level] + (slot >> (_SHIFT * (level + 1))), change)

    def find(self, mass: int) -> int:
        """The slot that covers `mass`, which must be in `range(total)`."""
        node, span = 0, len(self.prefix)
        while span > 1:
            half = span >> 1
            node += half if self.prefix[node + half - 1] <= mass else 0
            span -= half
        if node:
            mass -= int(self.prefix[node - 1])
        for level in range(self.depth - 2, -1, -1):
            child, mass = _descend(self.sums, self.starts[level] + node * FAN_OUT, mass)
            node = node * FAN_OUT + child
        return node * FAN_OUT + _descend(self.leaves, node * FAN_OUT, mass)[0]


def _descend(nodes: torch.Tensor, first: int, mass: int) -> tuple[int, int]:
    """The child that covers `mass`, and the mass left within it. With no branch, loads overlap."""
    child = passed = running = 0
    for index in range(FAN_OUT):
        running += int(nodes[first + index])
        child += running <= mass
        passed = running if running <= mass else passed
    return child, mass - passed


@float32
def leaf_of(error: float, alpha: float) -> int:
    """At least 1, so that every stored transition can be drawn."""
    return max(min(int(min((error + 1e-6) ** alpha * UNIT, 2**31)), MAX_LEAF), 1)
