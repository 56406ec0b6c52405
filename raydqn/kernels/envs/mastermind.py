"""Mastermind: find a secret code in few guesses, each consistent with all the answers so far."""

import math
from typing import Any

import numpy as np

from raydqn.kernels.environment import Act, Environment
from raydqn.kernels.fields import state
from raydqn.kernels.random import shuffled
from raydqn.kernels.records import copy_array
from raydqn.kernels.spaces import Flags, get_flag, set_flag

MAX_CODES = 2**16
_REPORT_BATCH = 256


class Mastermind(Environment):
    """An action is a code: its colours, read as a number with the first peg most significant.

    Each guess earns -1. `remove_luck` adds what a bad answer cost, or takes what a good one saved.
    That term averages to zero for every guess, so it changes no policy's value, only the noise.
    """

    observation_is_mask = True
    max_steps = 15

    secret = state(int)
    guesses = state(np.int32, max_steps)

    def __init__(self, pegs: int = 4, colours: int = 6, remove_luck: bool = False) -> None:
        if pegs < 1 or colours < 2 or pegs * colours > 63 or colours**pegs > MAX_CODES:
            raise ValueError(
                "needs 1 or more pegs and 2 or more colours, with pegs x colours at most 63 "
                f"and at most {MAX_CODES} codes"
            )
        self.remove_luck = remove_luck
        self.actions = self.evaluation_episodes = colours**pegs
        self.observation = Flags(self.actions, axes=(colours,) * pegs)
        self.codes = np.indices((colours,) * pegs).reshape(pegs, -1).T
        self.answers = answer_index(pegs, pegs) + 1
        # Two bit sets for each code: its colour at each place, and each colour's count in unary.
        places = (1 << (self.codes + colours * np.arange(pegs))).sum(1)
        counts = (self.codes[:, :, None] == np.arange(colours)).sum(1)
        tallies = (((1 << counts) - 1) << (pegs * np.arange(colours))).sum(1)
        self.bits = np.stack([places, tallies], 1)
        self._possible = state(np.uint8, self.observation.size)
        self._parts = state(np.int32, self.answers)  # how many codes would give each answer

    def reset(self) -> None:
        # Any run of as many seeds as there are codes holds each secret once.
        self.secret = shuffled(0, self.seed % self.actions, self.actions)
        self._possible[:] = 255
        self._possible[-1] = 255 >> (-self.actions % 8)

    def step(self, action: int) -> tuple[float, bool]:
        self.guesses[self.steps] = action
        given = answer(self.bits, action, self.secret)
        self._parts[:] = 0
        for code in range(self.actions):
            if get_flag(self._possible, code):
                would_give = answer(self.bits, action, code)
                self._parts[would_give] += 1
                set_flag(self._possible, code, would_give == given)
        return -1.0 - (self._luck(given) if self.remove_luck else 0.0), action == self.secret

    def _luck(self, given: int) -> float:
        expected = 0.0
        for each, size in enumerate(self._parts):
            expected += size * self._guesses_left(each)
        return expected / sum(self._parts) - self._guesses_left(given)

    def _guesses_left(self, given: int) -> float:
        """Roughly: an answer tells three bits. An error here adds noise, but no bias."""
        won = given == self.answers - 1
        return 0.0 if won else 1 + math.log2(max(self._parts[given], 1)) / 3

    def observe(self, out: Any) -> None:
        copy_array(out, self._possible)

    def render(self) -> str:
        lines = [f"secret  {self._spell(self.secret)}"]
        for turn, guess in enumerate(self.guesses[: self.steps], 1):
            exact, common = map(int, np.bitwise_count(self.bits[guess] & self.bits[self.secret]))
            lines.append(f"{turn:6}  {self._spell(guess)}  {'●' * exact}{'○' * (common - exact)}")
        return "\n".join([*lines, f"{np.bitwise_count(self._possible).sum()} possible"])

    def _spell(self, code: int) -> str:
        return " ".join(map(str, self.codes[code]))

    def report(self, act: Act) -> dict[str, float]:
        """Walks the policy's whole game tree, so the figures cover every secret."""
        sets, total, turns = [np.arange(self.actions)], 0, 0
        while sets and turns < self.max_steps:
            total, turns = total + sum(map(len, sets)), turns + 1
            batches = (sets[i : i + _REPORT_BATCH] for i in range(0, len(sets), _REPORT_BATCH))
            sets = [part for batch in batches for part in self._split(batch, act)]
        return {"total_guesses": total, "most_guesses": turns}

    def _split(self, sets: list[np.ndarray], act: Act) -> list[np.ndarray]:
        """The sets of secrets that the policy's next guess can leave."""
        flags = np.zeros((len(sets), self.actions), np.uint8)
        for row, codes in zip(flags, sets, strict=True):
            row[codes] = 1
        parts = []
        for codes, guess in zip(sets, act(flags), strict=True):
            rest = codes[codes != guess]
            answers = self.answers_to(guess, rest)
            parts += [rest[answers == each] for each in np.unique(answers)]
        return parts

    def answers_to(self, guess: int, secrets: Any = ...) -> np.ndarray:
        """`answer` for many secrets at once; by default, for all."""
        return answer_index(*np.bitwise_count(self.bits[secrets] & self.bits[guess]).T)


def answer(bits: Any, guess: int, secret: int) -> int:
    exact = (bits[guess, 0] & bits[secret, 0]).bit_count()
    common = (bits[guess, 1] & bits[secret, 1]).bit_count()
    return int(answer_index(exact, common))


def answer_index(exact: Any, common: Any) -> Any:
    """Numbers the answers. `common` counts the right colours, in the right place or not."""
    return (common * (common + 1) >> 1) + exact
