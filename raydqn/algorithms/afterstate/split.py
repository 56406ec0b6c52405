"""Checks that `simulate` and then a `deal` are `step`, by playing both in plain Python."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
from scipy.special import chdtrc

from raydqn.base.errors import RaydqnError
from raydqn.envs.plain_play import look, observation_of
from raydqn.kernels.environment import blank, play
from raydqn.kernels.plain import clone
from raydqn.kernels.searchable import Searchable, afterstate_of, overrides, play_deal
from raydqn.kernels.spaces import Flags

_MOVES, _FEWEST_MOVES, _DEALS_IN_ALL = 400, 50, 16_000
_EPISODE_MOVES = 200
_DEVIATIONS = 6.0  # of a mean difference, before it counts as more than luck
_LEAST_P_VALUE = 1e-6
DEAL_ENDS = "with afterstate.by_deal, no deal may end the game"


@dataclass(frozen=True)
class Played:
    game: Searchable
    reward: float
    ended: bool

    def agrees_with(self, other: "Played") -> bool:
        """What an ended game shows does not matter."""
        if not np.isclose(self.reward, other.reward, rtol=1e-4, atol=1e-6):
            return False
        if self.ended and other.ended:
            return True
        same = np.allclose(observation_of(self.game), observation_of(other.game))
        return same and self.ended_or_stuck() == other.ended_or_stuck()

    def ended_or_stuck(self) -> bool:
        return self.ended or not any(map(self.game.legal, range(self.game.actions)))

    def __str__(self) -> str:
        shown = np.array2string(observation_of(self.game), threshold=32, max_line_width=10**6)
        ending = "ends the game" if self.ended_or_stuck() else f"shows {shown}"
        return f"pays {self.reward:g} and {ending}"


class Trial:
    """One move from one position, by `step` and by `simulate`, with the same random numbers."""

    def __init__(self, position: Searchable, action: int, where: str) -> None:
        self.where = f"{where}, action {action}"
        stepping, calls = clone(position), []

        def watched(chosen: int) -> tuple[float, bool]:
            calls.append((chosen, stepping._draws))
            return type(stepping).simulate(stepping, chosen)

        vars(stepping)["simulate"] = watched
        self.stepped = Played(stepping, *stepping.step(action))
        del vars(stepping)["simulate"]
        stepping.steps += 1
        simulating = clone(position)
        self.simulated = Played(simulating, *simulating.simulate(action))
        has_luck = simulating._draws > position._draws
        # Whether `simulated` is the very afterstate that `step` went through.
        self.same_luck = not has_luck or calls == [(action, position._draws)]

    def deals(self) -> tuple[np.ndarray, list[Played]]:
        """The chance of each deal and its outcome. An impossible one is not played."""
        after = self.simulated
        chances = np.array([after.game.chance(index) for index in range(after.game.deals)], float)
        if not (np.all(chances >= 0) and 0 < chances.sum() < np.inf):
            raise RaydqnError(
                f"the chances of the deals must be 0 or more, and not all 0, but {self.where} they "
                f"are {np.array2string(chances, threshold=16)}"
            )
        outcomes = [self._deal(index) if chance else after for index, chance in enumerate(chances)]
        return chances / chances.sum(), outcomes

    def _deal(self, index: int) -> Played:
        game = clone(self.simulated.game)
        reward, ended = play_deal(game, index)
        game.steps += 1
        return Played(game, self.simulated.reward + reward, ended)


def simulate_repeats_step(env: Searchable) -> bool:
    """Whether `simulate`, on a copy of a game, reaches the afterstate that its `step` will."""
    return _repeat_step(env, _trials(env))


def audit_split(env: Searchable) -> None:
    """Raises where `step` does what `simulate` and `deal` cannot, or does it at other odds."""
    if not (overrides(env, "simulate") or overrides(env, "deal")):
        return
    name, trials = type(env).__name__, list(_trials(env))
    repeats = _repeat_step(env, trials)
    wrong = f"{name}.simulate and then {name}.deal must do what step does, but"
    expected, found, differences = np.zeros(env.deals), np.zeros(env.deals), []
    generator = np.random.default_rng(0)
    for trial in trials:
        if repeats and not (trial.simulated.ended or overrides(env, "deal")):
            continue  # what `step` does after `simulate` is the deal
        chances, outcomes = np.ones(1), [trial.simulated]
        if not trial.simulated.ended:
            chances, outcomes = trial.deals()
        if not repeats:
            _require_silent(trial, outcomes)
        drawn = outcomes[generator.choice(len(outcomes), p=chances)]
        differences.append(_figures(trial.stepped) - _figures(drawn))
        if not trial.same_luck or any(
            o.game._draws > trial.simulated.game._draws for o in outcomes
        ):
            continue  # only the means can be compared
        fits = (chances > 0) & [outcome.agrees_with(trial.stepped) for outcome in outcomes]
        if not fits.any():
            raise RaydqnError(
                f"{wrong} {trial.where}, step {trial.stepped}, and no deal does; one {drawn}"
            )
        if not trial.simulated.ended:
            expected += chances
            found += chances * fits / chances[fits].sum()
    _compare_chances(expected, found, name)
    _compare_means(np.array(differences), wrong)


def audit_dealt(env: Searchable) -> None:
    """Raises unless the position after each deal tells which deal it was."""
    name = type(env).__name__
    if not overrides(env, "dealt"):
        raise RaydqnError(f"afterstate.by_deal needs {name}.dealt, the deal that opened the turn")
    for trial in islice(_trials(env), _FEWEST_MOVES):
        if trial.simulated.ended:
            continue
        chances, outcomes = trial.deals()
        for index in np.flatnonzero(chances):
            if outcomes[index].ended_or_stuck():
                raise RaydqnError(f"{DEAL_ENDS}, but {trial.where}, deal {index} of {name} does")
            if (told := recalled(env, observation_of(outcomes[index].game)).dealt()) != index:
                raise RaydqnError(
                    f"{name}.dealt must give the deal that opened the turn, but {trial.where}, it "
                    f"gives {told} after deal {index} and recall"
                )


def recalled(env: Searchable, observation: np.ndarray) -> Searchable:
    """The position that a search would make from what `observation_of` gave."""
    position = blank(env)
    if isinstance(env.observation, Flags):
        observation = np.packbits(observation, bitorder="little").astype(int)
    position.recall(observation)
    return position


def afterstate_seen(game: Searchable) -> np.ndarray:
    space = afterstate_of(game)
    out = np.zeros(space.size, np.uint8 if isinstance(space, Flags) else float)
    game.observe_afterstate(out)
    return out


def _repeat_step(env: Searchable, trials: Iterable[Trial]) -> bool:
    return overrides(env, "simulate") and all(trial.same_luck for trial in trials)


def _trials(env: Searchable) -> Iterator[Trial]:
    """Along random games, which go on to their end so that endings are tried too."""
    env = copy.copy(env)
    env.brief = True
    moves = max(min(_MOVES, _DEALS_IN_ALL // env.deals), _FEWEST_MOVES)
    return islice((trial for seed in count() for trial in _episode(env, seed)), moves)


def _episode(env: Searchable, seed: int) -> Iterator[Trial]:
    game, generator = play(env, seed), np.random.default_rng(seed)
    for step in range(min(env.max_steps, _EPISODE_MOVES)):
        legal = np.flatnonzero(look(game)[1])
        if not legal.size:
            raise RaydqnError(f"no action is legal at step {step} of seed {seed}, before the end")
        trial = Trial(game, int(generator.choice(legal)), f"at step {step} of seed {seed}")
        yield trial
        if trial.stepped.ended:
            return
        game = trial.stepped.game


def _require_silent(trial: Trial, outcomes: list[Played]) -> None:
    """Without the game's own luck, training can only read an afterstate from the next position."""
    after = trial.simulated
    before = afterstate_seen(after.game)
    for outcome in outcomes:
        same = (outcome.reward, outcome.ended) == (after.reward, after.ended)
        if not (same and np.allclose(afterstate_seen(outcome.game), before)):
            raise RaydqnError(
                f"{trial.where}, a deal of {type(after.game).__name__} pays, ends the game or "
                "changes the afterstate; its step must then call self.simulate(action) before any "
                "other draw"
            )


def _figures(outcome: Played) -> np.ndarray:
    ended = outcome.ended_or_stuck()
    return np.hstack([outcome.reward, ended, observation_of(outcome.game) * (not ended)])


def _compare_means(differences: np.ndarray, wrong: str) -> None:
    if len(differences) < _FEWEST_MOVES:
        return
    means = differences.mean(0)
    luck = _DEVIATIONS * differences.std(0) / len(differences) ** 0.5 + 1e-6
    if (excess := np.abs(means) / luck).max() > 1:
        index = excess.argmax()
        name = {0: "reward", 1: "share of endings"}.get(int(index), f"observation[{index - 2}]")
        raise RaydqnError(
            f"{wrong} over {len(differences)} random moves, step's mean {name} differs from theirs "
            f"by {means[index]:+.3g}"
        )


def _compare_chances(expected: np.ndarray, found: np.ndarray, name: str) -> None:
    """Pearson's test, over the deals that were expected often enough for it."""
    common = expected >= 3
    misfits = np.where(common, (found - expected) ** 2 / np.maximum(expected, 3), 0)
    if common.any() and chdtrc(common.sum(), misfits.sum()) < _LEAST_P_VALUE:
        index = misfits.argmax()
        raise RaydqnError(
            f"{name}.chance must give the odds with which step deals, but deal {index} came "
            f"{found[index]:.0f} times in {found.sum():.0f} moves, where "
            f"{expected[index]:.0f} were due"
        )
