"""The options that say how to treat a Gymnasium environment. All others go to its constructor."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from raydqn.base.coercion import coerce, guess
from raydqn.base.errors import RaydqnError
from raydqn.base.values import is_encoded, option_values
from raydqn.kernels.spaces import Values

Masks = Literal["auto", "always", "never", "reset"]


@dataclass(frozen=True)
class GymOptions:
    compile: bool | None = None  # None tries it, and falls back to Python
    leave_out: tuple[str, ...] = ()  # keys of the observation, with dots between nested ones
    masks: Masks = "auto"  # "reset" takes masks only if the info of `reset` has one
    max_episode_steps: int | None = None
    wrappers: Any = ()
    arguments: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(options: Mapping[str, Any]) -> "GymOptions":
        types = {item.name: item.type for item in fields(GymOptions) if item.name != "arguments"}
        own, arguments = {}, {}
        for name, value in option_values(options).items():
            if name in types:
                own[name] = coerce(f"options.{name}", value, types[name])
            elif name not in Values.OPTIONS:
                arguments[name] = value if is_encoded(options[name]) else guess(value)
        if own.get("max_episode_steps") is not None and own["max_episode_steps"] < 1:
            raise RaydqnError("options.max_episode_steps must be 1 or more")
        return GymOptions(**own, arguments=arguments)
