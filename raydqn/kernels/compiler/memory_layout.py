"""What lowering learns, pass by pass, about the room that a list or an object needs."""

from collections.abc import Hashable

from raydqn.kernels.compiler.values import Value

_LONGEST_INFERRED = 2**14  # list; a longer bound is mostly far from what is needed
_MOST_CHANGES = 5  # to a size, before it is taken to grow without end


class MemoryLayout:
    """How a list's items or an object's fields are kept. It widens from pass to pass."""

    def __init__(self, most_items: int, declared: bool = False) -> None:
        self.most_items = most_items  # the capacity, where none can be inferred
        self.declared = declared  # by `state`, and so fixed
        self.forms: dict[str, Value] = {}  # of each field; a list has the one named "item"
        self.must_fit: Value | None = None  # the form of its items, once they are back in state
        self.room_in_state = 0  # that they then have
        self.holds_instances = False  # as `State` says, if it is declared
        self.is_cached = False  # whether a function under `functools.cache` gives it
        self.lengths: set[int | None] = set()  # that it starts with; None if it can be any
        self.slides = False  # whether items leave from the front
        self.first = 0  # the most items that it starts with
        self.growth: dict[Hashable, float] = {}  # the most items that each `append` adds
        self.loops: set[Hashable] | None = None  # those that start it afresh at every turn
        self.changes = 0  # passes in which it grew
        self.widenings = 0  # of its forms
        self.merged: MemoryLayout | None = None

    def root(self) -> "MemoryLayout":
        return self.merged.root() if self.merged else self

    @property
    def length(self) -> int | None:
        """The number of items, if that never changes."""
        return next(iter(self.lengths)) if len(self.lengths) == 1 else None

    @property
    def is_bounded(self) -> bool:
        """Whether its capacity is sure to be enough."""
        longest = max([self.first, *self.growth.values()])
        return self.declared or (self.changes <= _MOST_CHANGES and longest <= _LONGEST_INFERRED)

    @property
    def capacity(self) -> int:
        sizes = [self.first, *self.growth.values()]
        if self.declared:
            return self.first
        if self.changes > _MOST_CHANGES:
            return self.most_items
        known = int(sum(size for size in sizes if size <= _LONGEST_INFERRED))
        return known if self.is_bounded else max(known, self.most_items)

    def summary(self) -> Hashable:
        return tuple(self.forms.items()), self.length, self.slides, self.capacity, self.merged
