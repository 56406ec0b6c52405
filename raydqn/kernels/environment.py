"""The contract that an environment fulfils: plain Python for one game, compiled for thousands."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from raydqn.base.errors import RaydqnError
from raydqn.kernels.declarations import action_space, check_legal, observation_space
from raydqn.kernels.fields import SEPARATOR, state, state_values
from raydqn.kernels.parties import agents_of, has_agents, players_of
from raydqn.kernels.plain import Mould
from raydqn.kernels.random import uniform
from raydqn.kernels.spaces import Flags, Mixed, Spaces

Act = Callable[..., np.ndarray]  # `Policy.act`
_MOST_OBSERVED, _MOST_STEPS, _MOST_ITEMS = 2**24, 2**62, 2**15
_FEW_TRIALS = 32  # for which `binomial` adds up the distribution


class Environment:
    """One game. The arguments of `__init__` are its options.

    `reset`, `step`, `observe` and `legal`, and all that they call, are compiled. They can change
    only attributes declared with `state`, in the class body or in `__init__`.
    """

    observation: Any  # `Values`, `Categories` or `Flags`, or a dictionary of these
    actions: Any  # how many there are, or `Values`, `Categories`, or a dictionary of these
    max_steps: int = 1000  # the step that is truncated, unless it ends the game
    observation_is_mask = False  # for `Flags` with one for each action; `legal` is then unused
    tracked: dict[str, str] = {}  # metric name -> state attribute, averaged over episodes' ends
    max_items = 256  # in a local list or array whose bound the compiler cannot infer
    evaluation_episodes = 2048  # that `raydqn eval` plays unless told otherwise
    players: int  # 2 for a zero-sum game in turns, whose method `player()` says who moves
    agents: int  # who act at once: `step(actions)`, `observe(agent, out)`, `legal(agent, action)`

    seed: int = state(int)  # of this episode; the same seed and actions play the same game
    steps: int = state(int)  # finished in this episode, so 0 during the first `step`
    _draws: int = state(int)
    _outlasts_episodes = False  # whether state is kept for `reset`, as in Gymnasium

    def reset(self) -> None:
        """Start an episode. State is zero, or has its fields' defaults, when this is called."""

    def step(self, action: Any) -> tuple[float, bool]:
        """Play one action, and return the reward and whether the game ended."""
        raise NotImplementedError("an environment needs a step method")

    def observe(self, out: Any) -> None:
        """Write the observation into the flat array `out`, which starts at zero.

        For a dictionary, `out[name]` is such an array.
        """
        raise NotImplementedError("an environment needs an observe method")

    def legal(self, *action: Any, **_: Any) -> bool:
        """Whether `legal(action)` may be played now.

        `Categories` ask `legal(choice, option)`, and a dictionary `legal(name, choice, option)`.
        """
        return True

    def _is_out_of_time(self, steps: int) -> bool:
        return steps >= self.max_steps

    def render(self) -> str:
        """The game as text. Plain Python."""
        shown = ((name.split(SEPARATOR), value) for name, value in state_values(self).items())
        return "\n".join(
            f"{'.'.join(path)}: {value}" for path, value in shown if path[-1][0] != "_"
        )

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
        # Here and below, `float` refuses an array, whose elements would all get the same draw.
        return float(low + self.random() * (high - low))

    def normal(self, mean: float = 0.0, deviation: float = 1.0) -> float:
        radius = math.sqrt(-2 * math.log(1 - self.random()))
        return float(mean + deviation * radius * math.cos(2 * math.pi * self.random()))

    def exponential(self, mean: float = 1.0) -> float:
        return float(-mean * math.log(1 - self.random()))

    def poisson(self, mean: float) -> int:
        """It counts arrivals one by one, so for a large mean `normal` is quicker."""
        count, elapsed = 0, self.exponential()
        while elapsed < float(mean):
            count, elapsed = count + 1, elapsed + self.exponential()
        return count

    # These call one another through the class, since `gamma` is a common name for an option.

    def gamma(self, shape: float, scale: float = 1.0) -> float:
        """By Marsaglia and Tsang's method. The mean is `shape * scale`."""
        if not (shape >= 0 and scale >= 0):
            raise ValueError("gamma needs a shape and a scale of 0 or more")
        if shape == 0:
            return 0.0
        boost = 1.0 if shape >= 1 else (1 - self.random()) ** (1 / shape)
        centre = float(shape) + (shape < 1) - 1 / 3
        while True:
            noise = Environment.normal(self)
            root = 1 + noise / math.sqrt(9 * centre)
            cube, chance = root * root * root, 1 - self.random()
            if root > 0 and math.log(chance) < noise * noise / 2 + centre * (
                1 - cube + math.log(cube)
            ):
                return float(centre * cube * boost * scale)

    def beta(self, a: float, b: float) -> float:
        """From 0 to 1, with the mean `a / (a + b)`."""
        if not (a > 0 and b > 0):
            raise ValueError("beta needs an a and a b above 0")
        while True:  # with tiny shapes, both may round to zero
            first, second = Environment.gamma(self, a), Environment.gamma(self, b)
            if first + second > 0:
                return first / (first + second)

    def lognormal(self, mean: float = 0.0, deviation: float = 1.0) -> float:
        """The two arguments describe its logarithm."""
        return math.exp(Environment.normal(self, mean, deviation))

    def binomial(self, n: int, p: float) -> int:
        """The successes in `n` trials that each succeed with probability `p`."""
        if not (n >= 0 and 0 <= p <= 1):
            raise ValueError("binomial needs an n of 0 or more, and a p from 0 to 1")
        trials, chance, successes = int(n), float(p), 0
        while trials > _FEW_TRIALS:  # the middle one of their uniform draws settles half of them
            half = (trials + 1) // 2
            below, above = Environment.gamma(self, half), Environment.gamma(self, trials + 1 - half)
            middle = below / (below + above)
            if middle <= chance:
                successes, trials = successes + half, trials - half
                chance = (chance - middle) / (1 - middle)
            else:
                trials, chance = half - 1, chance / middle
        rarer, count = min(chance, 1 - chance), 0
        mass, left = (1 - rarer) ** trials, self.random()
        while left >= mass and count < trials:
            left, count = left - mass, count + 1
            mass *= rarer / (1 - rarer) * (trials + 1 - count) / count
        return successes + (count if chance <= 0.5 else trials - count)

    def choice(self, items: Any, p: Any = None) -> Any:
        """One of `items`, or of `range(items)`. `p` gives their chances, in any proportion."""
        count = int(items) if isinstance(items, int | np.integer) else len(items)
        if count < 1:
            raise ValueError("there is nothing to choose from")
        place = int(self.random() * count) if p is None else _weighted(self.random(), count, p)
        return place if isinstance(items, int | np.integer) else items[place]

    def shuffle(self, items: Any) -> None:
        """Put a list, or an array's rows, in random order."""
        for last in range(len(items) - 1, 0, -1):
            other = int(self.random() * (last + 1))
            if isinstance(items, np.ndarray) and items.ndim > 1:
                items[last], items[other] = items[other], items[last].copy()
            else:
                items[last], items[other] = items[other], items[last]


def _weighted(draw: float, count: int, chances: Any) -> int:
    if len(chances) != count:
        raise ValueError("choice needs one chance for each item")
    total, chosen = 0.0, 0
    for chance in chances:
        if not chance >= 0:
            raise ValueError("a chance is negative, or is a NaN")
        total += float(chance)
    if not 0 < total < math.inf:
        raise ValueError("the chances must have a positive and finite sum")
    left = draw * total
    for place, chance in enumerate(chances):
        if left >= 0 and chance > 0:
            chosen, left = place, left - float(chance)
    return chosen


def spaces_of(env: Environment) -> Spaces:
    name = type(env).__name__
    observation = observation_space(name, getattr(env, "observation", None))
    if observation.features > _MOST_OBSERVED:
        raise RaydqnError(f"{name}.observation has more than {_MOST_OBSERVED:,} values")
    for setting, least, most in (
        ("max_steps", 1, _MOST_STEPS),
        ("max_items", 1, _MOST_ITEMS),
    ):
        given = getattr(env, setting, None)
        if not (isinstance(given, int | np.integer) and least <= given <= most):
            raise RaydqnError(f"{name}.{setting} must be a whole number from {least} to {most:,}")
    action = action_space(name, getattr(env, "actions", None))
    if env.observation_is_mask and observation != Flags(action.options):
        raise RaydqnError(
            f"{name}.observation must be Flags({action.options}) to serve as the mask"
        )
    masked = env.observation_is_mask or type(env).legal is not Environment.legal
    parties = {"players": players_of(env), "agents": agents_of(env)}
    if masked and not env.observation_is_mask:
        check_legal(name, env.legal, action, ["agent"] if has_agents(env) else [])
    parts = (
        tuple(piece.part for piece in observation.pieces) if isinstance(observation, Mixed) else ()
    )
    return Spaces.of(observation, action, masked, env.observation_is_mask, parts, **parties)


def needs_clearing(observe: Callable[..., None]) -> bool:
    """Whether `out` must be zeroed for this method. The built-in ones write all of it."""
    return not observe.__module__.startswith("raydqn.kernels.envs.")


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
    """A copy for ordinary Python, with its state as `reset` finds it."""
    game: E = Mould(env)()
    return game
