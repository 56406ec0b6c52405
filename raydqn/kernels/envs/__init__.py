"""The built-in environments, and the lookup of any environment by name."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from raydqn.base.coercion import coerce
from raydqn.base.errors import RaydqnError, describe, unknown
from raydqn.base.imports import import_object
from raydqn.base.values import option_values
from raydqn.kernels.environment import Environment, spaces_of
from raydqn.kernels.fields import State, check_untouched
from raydqn.kernels.option_types import as_wanted
from raydqn.kernels.spaces import Values, rescaled

BUILTIN = {
    "arcade": "raydqn.kernels.envs.arcade:Arcade",
    "cartpole": "raydqn.kernels.envs.cartpole:CartPole",
    "drop7": "raydqn.kernels.envs.drop7:Drop7",
    "mastermind": "raydqn.kernels.envs.mastermind:Mastermind",
    "minefield": "raydqn.kernels.envs.minefield:Minefield",
    "ode": "raydqn.kernels.envs.ode:OdeStep",
}


def create(name: str | type | Environment, options: Mapping[str, Any] | None = None) -> Environment:
    """From an instance, a class or a name: a built-in, `file.py:Name` or `module:Name`."""
    if isinstance(name, str) and name.startswith("gym:"):
        raise RaydqnError(f"{name} is Gymnasium's, and this needs a raydqn.Environment")
    if isinstance(name, str) and name not in BUILTIN and ":" not in name:
        if name.endswith(".py"):
            raise RaydqnError(f"name the class too, as in {name}:MyEnv")
        raise unknown("environment", name, BUILTIN)
    kind = import_object(BUILTIN.get(name, name)) if isinstance(name, str) else name
    ready = copy.copy(kind) if isinstance(kind, Environment) else None
    kind = type(ready) if ready else kind
    if not (isinstance(kind, type) and issubclass(kind, Environment)):
        raise RaydqnError(f"{name} is not a subclass of raydqn.Environment")
    parameters = {} if ready else inspect.signature(kind, eval_str=True).parameters
    given = {}
    options = option_values(options or {})
    for option, value in options.items():
        if option in parameters:
            given[option] = as_wanted(parameters[option], value)
        elif option not in (*Values.OPTIONS, "compile"):
            if ready:
                raise RaydqnError(
                    f"this {kind.__name__} was given as an instance, which takes no options; give "
                    f"its class with options, or another instance with that {option}"
                )
            raise unknown(f"{kind.__name__} option", option, parameters)
    try:
        env = ready or kind(**given)
    except RaydqnError:
        raise
    except Exception as error:
        if f"'{State.__name__}'" in str(error):  # as Python names the type of an operand
            raise RaydqnError(
                f"{kind.__name__}.__init__ uses state or a random draw, which only a game has; "
                "leave that to reset, which is called for you"
            ) from error
        if isinstance(error, TypeError | ValueError | MemoryError | OSError):
            raise RaydqnError(f"{kind.__name__}: {error}") from error
        raise RaydqnError(describe(error)) from error
    check_untouched(env)
    env.observation = rescaled(spaces_of(env).observation, options)
    return env


def is_compiled(options: Mapping[str, Any]) -> bool:
    return bool(coerce("options.compile", options.get("compile", True), bool))
