"""Environments whose moves a player can try out before it plays one."""

from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.kernels.environment import Environment
from raydqn.kernels.fields import state
from raydqn.kernels.random import derive, shuffled, uniform
from raydqn.kernels.spaces import Observation


class Searchable(Environment):
    """A search never touches the game. It plays copies that `recall` makes from an observation.

    An *afterstate* is the position after a move, and before the chance event, if there is one,
    that opens the next turn: a new card, tile or disc. That event is the *deal*, so `step` is
    `simulate` and then one `deal`. Only `recall` must be written.
    """

    afterstate: Observation | None = None  # what the value network sees; None: the observation
    deals = 1  # ways in which a turn can open
    brief = False  # set where only `recall` reads observations, so `observe` may skip the rest

    _sample: int = state(int)
    _samples: int = state(int)  # 0 in a real game

    def recall(self, observation: Any) -> None:
        """Become the position that `observe` wrote. State is as `reset` finds it."""
        raise NotImplementedError("a searchable environment needs a recall method")

    def simulate(self, action: int) -> tuple[float, bool]:
        """`step`, as far as the afterstate. Chance must come from `self.random` and its kin."""
        return self.step(action)

    def deal(self, index: int) -> tuple[float, bool] | None:
        """Open the next turn in the way numbered `index`.

        It may return a reward and whether the game ended, as `step` does. A deal that leaves no
        legal action ends the game too.
        """
        return None

    def chance(self, index: int) -> float:
        """How likely that deal is from this afterstate, in proportion to the others."""
        return 1.0

    def dealt(self) -> int:
        """The index of the deal that opened this turn. Only `afterstate.by_deal` asks for it."""
        raise NotImplementedError("afterstate.by_deal needs a dealt method")

    def observe_afterstate(self, out: Any) -> None:
        """Write all of `afterstate`."""
        self.observe(out)

    def random(self) -> float:
        """Over each set of `_samples` samples, each draw falls once in each equal part of [0, 1).

        From one set to the next, the draws shift against each other, as in an orthogonal array. If
        `_samples` is prime, that many sets give two draws every pair of parts once.
        """
        if not self._samples:
            return Environment.random(self)
        self._draws += 1
        shift, place = divmod(self._sample, self._samples)
        key = derive(self.seed, self._draws + (shift // self._samples << 32))
        part = shuffled(key, (place + shift * self._draws) % self._samples, self._samples)
        return (part + uniform(key, self._sample)) / self._samples


def overrides(env: Searchable, method: str) -> bool:
    return getattr(type(env), method) is not getattr(Searchable, method)


def play_deal(game: Searchable, index: int) -> tuple[float, bool]:
    """The deal's reward and ending, whether or not it returns them."""
    outcome = game.deal(index)
    if outcome is None:
        return 0.0, False
    return float(outcome[0]), bool(outcome[1])


def afterstate_of(env: Searchable) -> Observation:
    """What the value network sees, if `env` has all that a search needs."""
    name, afterstate = type(env).__name__, env.afterstate or env.observation
    if not overrides(env, "recall"):
        raise RaydqnError(f"{name} needs a recall method, to make a position from an observation")
    if env.observation_is_mask and not overrides(env, "legal"):
        raise RaydqnError(f"a search of {name} needs a legal method, even with observation_is_mask")
    if not isinstance(afterstate, Observation):
        raise RaydqnError(f"{name}.afterstate must be a Values, a Categories or a Flags")
    if not isinstance(env.deals, int) or env.deals < 1:
        raise RaydqnError(f"{name}.deals must be a whole number, 1 or more")
    if env.deals > 1 and not overrides(env, "deal"):
        raise RaydqnError(f"{name} has {env.deals} deals, so it needs a deal method")
    return afterstate
