"""The contract that an environment fulfils: plain Python for one game, compiled for thousands."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from raydqn.base.errors import RaydqnError
from raydqn.kernels.random import uniform
from raydqn.kernels.spaces import Flags, Observation, Spaces

Act = Callable[..., np.ndarray]  # `Policy.act`


@dataclass(frozen=True)
class State:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def widened(self, stored: np.ndarray) -> np.ndarray:
        """A copy for plain Python. Kernels compute in 64 bits, however narrow their storage."""
        wide: np.ndarray = stored.astype({"b": bool, "f": float}.get(self.dtype.kind, int))
        return wide.view(_Singles) if self.dtype == np.float32 else wide


class _Singles(np.ndarray):
    """Doubles that round what is stored in them, as a kernel's float32 array does."""

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, np.float32(value))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def state(dtype: DTypeLike, *shape: int) -> Any:
    """Declares an attribute that each game has for itself: a number, or an array of `shape`."""
    stored, sizes = np.dtype(dtype), tuple(np.ravel(shape).tolist())
    if stored.kind not in "biuf" or not all(isinstance(n, int) and n > 0 for n in sizes):
        raise ValueError(f"state needs a type of number and positive sizes, not {stored} {sizes}")
    return State(stored, sizes)


class Environment:
    """One game. The arguments of `__init__` are its options.

    `reset`, `step`, `observe` and `legal`, and all that they call, are compiled. They can change
    only attributes declared with `state`, in the class body or in `__init__`.
    """

    observation: Observation
    actions: int
    max_steps: int = 1000  # the step that is truncated, unless it ends the game
    observation_is_mask = False  # for `Flags` with one for each action; `legal` is then unused
    tracked: dict[str, str] = {}  # metric name -> state attribute, averaged over episodes' ends
    evaluation_episodes = 2048  # that `raydqn eval` plays unless told otherwise

    seed: int = state(int)  # of this episode; the same seed and actions play the same game
    steps: int = state(int)  # finished in this episode, so 0 during the first `step`
    _draws: int = state(int)

    def reset(self) -> None:
        """Start an episode. All state is zero when this is called."""

    def step(self, action: int) -> tuple[float, bool]:
        """Play one action, and return the reward and whether the game ended."""
        raise NotImplementedError("an environment needs a step method")

    def observe(self, out: Any) -> None:
        """Write all of the observation into the flat array `out`."""
        raise NotImplementedError("an environment needs an observe method")

    def legal(self, action: int) -> bool:
        """Whether `action` may be played now."""
        return True

    def render(self) -> str:
        """The game as text. Plain Python."""
        shown = (name for name in declared_state(self) if not name.startswith("_"))
        return "\n".join(f"{name}: {getattr(self, name)}" for name in shown)

    def info(self) -> dict[str, Any]:
        """Items for Gymnasium's `info`. Plain Python."""
        return {}

    def report(self, act: Act) -> dict[str, float]:
        """Figures for `raydqn eval` that no average over episodes gives. Plain Python."""
        return {}

    def random(self) -> float:
        """A float in [0, 1)."""
        self._draws += 1
        return uniform(self.seed, self._draws)

    def randint(self, low: int, high: int) -> int:
        """An integer from `low` to `high`, both included."""
        return low + int(self.random() * (high - low + 1))

    def uniform(self, low: float, high: float) -> float:
        return low + self.random() * (high - low)

    def normal(self, mean: float = 0.0, deviation: float = 1.0) -> float:
        radius = math.sqrt(-2 * math.log(1 - self.random()))
        return mean + deviation * radius * math.cos(2 * math.pi * self.random())

    def exponential(self, mean: float = 1.0) -> float:
        return -mean * math.log(1 - self.random())

    def poisson(self, mean: float) -> int:
        """It counts arrivals one by one, so for a large mean `normal` is quicker."""
        count, elapsed = 0, self.exponential()
        while elapsed < mean:
            count, elapsed = count + 1, elapsed + self.exponential()
        return count


def declared_state(env: Environment) -> dict[str, State]:
    scopes = [*map(vars, reversed(type(env).__mro__)), vars(env)]
    found = {name: item for scope in scopes for name, item in scope.items() if type(item) is State}
    return vars(env).get("_declared", found)


def spaces_of(env: Environment) -> Spaces:
    name = type(env).__name__
    if not isinstance(getattr(env, "observation", None), Observation):
        raise RaydqnError(f"{name}.observation must be a Values, a Categories or a Flags")
    if not isinstance(getattr(env, "actions", None), int | np.integer) or env.actions < 2:
        raise RaydqnError(f"{name}.actions must be the number of actions, 2 or more")
    if not isinstance(env.max_steps, int | np.integer) or env.max_steps < 1:
        raise RaydqnError(f"{name}.max_steps must be a whole number, 1 or more")
    if env.observation_is_mask and env.observation != Flags(env.actions):
        raise RaydqnError(f"{name}.observation must be Flags({env.actions}) to serve as the mask")
    masked = env.observation_is_mask or type(env).legal is not Environment.legal
    return Spaces(env.observation, int(env.actions), masked, env.observation_is_mask)


E = TypeVar("E", bound=Environment)


def play(env: E, seed: int = 0) -> E:
    """A copy of `env`, reset, that runs as ordinary Python: for debuggers and for tests.

    It plays the same game as the compiled form. After each `step`, add 1 to its `steps`.
    """
    game = blank(env)
    game.seed = seed
    game.reset()
    return game


def blank(env: E) -> E:
    """A copy for ordinary Python, with all of its state at zero."""
    game = copy.copy(env)
    declared = declared_state(env)
    for name, field in declared.items():
        wide = field.widened(np.zeros(field.shape))
        setattr(game, name, wide if field.shape else wide.item())
    vars(game).update(_declared=declared)
    return game
