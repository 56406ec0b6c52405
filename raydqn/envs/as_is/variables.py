"""What is known of an attribute that a Gymnasium environment changes."""

from dataclasses import dataclass, field
from typing import Any

from raydqn.envs.as_is import logs
from raydqn.envs.as_is.slots import Slot
from raydqn.kernels.compiler.lowering.context import Context
from raydqn.kernels.compiler.values import Spoiled


class Stale:
    """Replaces a variable's first value, so that no folded call can read that by mistake."""

    def __eq__(self, other: Any) -> bool:
        raise TypeError("a function that does not compile reads the environment's state")

    __bool__ = __eq__


@dataclass(eq=False)
class Variable:
    holder: Any
    name: str
    first: Any  # its value when the environment had been made
    slot: Slot
    is_read: bool = False  # other than to append to it
    is_carried: bool = False  # whether it may be read as an earlier step left it
    uses: set[logs.Use] = field(default_factory=set)
    reach: int | None = 1  # how many of its last items are read; None for any other use

    @property
    def is_log(self) -> bool:
        """Whether a `logs.End` or a `logs.Keys` takes the place of what it holds."""
        is_nested = self.uses - {"length", "shown"} == {"append within"}
        is_flat = "append" in self.uses and "append within" not in self.uses
        return (is_flat or is_nested) and self.reach is not None

    def note(self, cx: Context, use: logs.Use | None) -> None:
        if use is None:
            return self.reach_back(cx, None)
        was_log = self.is_log
        self.uses.add(use)
        if self.is_read and self.is_log != was_log:
            raise self.forget(cx)

    def reach_back(self, cx: Context, count: int | None) -> None:
        if self.reach is not None and (count is None or count > self.reach):
            was_log, self.reach = self.is_log and self.is_read, count
            if was_log:
                raise self.forget(cx)

    def forget(self, cx: Context) -> Spoiled:
        """It takes another form from now on, so what has been lowered so far is void."""
        self.slot = Slot(self.slot.pool)
        self.slot.pool.lessons += 1
        return another_pass(cx)


def another_pass(cx: Context) -> Spoiled:
    cx.program.thawed.add(object())
    return Spoiled()
