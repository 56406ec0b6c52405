"""The options that say how to treat a Gymnasium environment. All others go to its constructor."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from raydqn.base.coercion import coerce, guess
from raydqn.base.errors import RaydqnError
from raydqn.base.values import LITERAL, is_encoded, option_values
from raydqn.kernels.spaces import Values

Masks = Literal["auto", "always", "never", "reset"]


@dataclass(frozen=True)
class GymOptions:
    compile: bool | None = None  # None tries it, and falls back to Python
    leave_out: tuple[str, ...] = ()  # keys of the observation, with dots between nested ones
    longest_list: int = 256  # in the state of a compiled one
    masks: Masks = "auto"  # "reset" takes masks only if the info of `reset` has one
    max_episode_steps: int | None = None
    wrappers: Any = ()
    arguments: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(options: Mapping[str, Any]) -> "GymOptions":
        types = {item.name: item.type for item in fields(GymOptions) if item.name != "arguments"}
        own, arguments = {}, {}
        if str(options.get("wrappers")).startswith(
            LITERAL
        ):  # it would hide names from the trust check
            raise RaydqnError("options.wrappers must be a list, or one wrapper")
        for name, value in option_values(options).items():
            if name in types:
                own[name] = coerce(f"options.{name}", value, types[name])
            elif name not in Values.OPTIONS:
                arguments[name] = value if is_encoded(options[name]) else guess(value)
        for name, most in (("max_episode_steps", 2**62), ("longest_list", 2**13)):
            if own.get(name) is not None and not 1 <= own[name] <= most:
                raise RaydqnError(f"options.{name} must be from 1 to {most:,}")
        return GymOptions(**own, arguments=arguments)
