"""The built-in environments, and the lookup of any environment by name."""

import inspect
from collections.abc import Mapping
from typing import Any

from raydqn.kernels.environment import Environment, spaces_of
from raydqn.kernels.errors import RaydqnError, unknown
from raydqn.kernels.loading import coerce, import_object
from raydqn.kernels.spaces import Values, rescaled

BUILTIN = {
    "arcade": "raydqn.kernels.envs.arcade:Arcade",
    "cartpole": "raydqn.kernels.envs.cartpole:CartPole",
    "drop7": "raydqn.kernels.envs.drop7:Drop7",
    "mastermind": "raydqn.kernels.envs.mastermind:Mastermind",
    "minefield": "raydqn.kernels.envs.minefield:Minefield",
    "ode": "raydqn.kernels.envs.ode:OdeStep",
}


def create(name: str, options: Mapping[str, Any] | None = None) -> Environment:
    """The environment called `name`: a built-in, `file.py:Name` or `module:Name`."""
    if name not in BUILTIN and ":" not in name:
        raise unknown("environment", name, BUILTIN)
    kind = import_object(BUILTIN.get(name, name))
    if not (isinstance(kind, type) and issubclass(kind, Environment)):
        raise RaydqnError(f"{name} is not a subclass of raydqn.Environment")
    parameters = inspect.signature(kind, eval_str=True).parameters
    given = {}
    for option, value in (options or {}).items():
        if option in Values.OPTIONS:
            continue
        if option not in parameters:
            raise unknown(f"{kind.__name__} option", option, parameters)
        parameter = parameters[option]
        annotated = parameter.annotation is not parameter.empty
        wanted = parameter.annotation if annotated else type(parameter.default)
        given[option] = coerce(f"options.{option}", value, wanted)
    try:
        env = kind(**given)
    except (TypeError, ValueError) as error:
        raise RaydqnError(f"{kind.__name__}: {error}") from error
    env.observation = rescaled(spaces_of(env).observation, options or {})
    return env
