"""The inline layout for a pack: one set of roles trains all members, in lockstep."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch

from raydqn.algorithms.base import Algorithm
from raydqn.base.errors import KernelFault
from raydqn.kernels.device import finish
from raydqn.kernels.lockstep.host import in_lockstep
from raydqn.kernels.lockstep.numbers import PerMember, of_member, per_member
from raydqn.kernels.lockstep.pack import Pack
from raydqn.layouts.base import Report, Start, Tensors
from raydqn.layouts.inline import InlineLayout, in_this_process
from raydqn.layouts.trainer import Trainer
from raydqn.learner.league import without_league
from raydqn.learner.networks.state import as_array, state_of
from raydqn.learner.pack_play import PackEvaluator
from raydqn.learner.play import Score

_SHORTEST_TURN = 0.25  # seconds for one member's evaluation, when they take turns


@contextmanager
def packed_layout(
    algorithm: Algorithm, starts: Sequence[Start], pack: Pack
) -> Iterator["PackedLayout"]:
    """Floats in the algorithm's config may differ by member."""
    try:
        with in_this_process(algorithm):
            yield PackedLayout(algorithm, starts, pack)
    finally:
        pack.launchers.clear()  # they hold the roles, and so the memory


class PackedLayout:
    """Like a `Layout`, but each call answers for all members that are present, by their number."""

    def __init__(self, algorithm: Algorithm, starts: Sequence[Start], pack: Pack) -> None:
        self.pack = pack
        start = _as_one(starts, pack)
        with in_lockstep(pack):
            self._trainer = _PackTrainer(algorithm, start, pack)
            self._inline = InlineLayout(algorithm, start, self._trainer)
            self._state = self._trainer.learner.tensors()
        self._trainer.leagues = list(map(self._trainer.first_league, starts))

    def train(self, elapsed: float, seconds: float) -> dict[int, Report]:
        inline, totals = self._inline, self._trainer.totals
        assert inline.replay is not None
        with in_lockstep(self.pack):
            report = inline.train(elapsed, seconds)
            finish(self.pack.device)  # a rollout on its own stream may have had a fault since
            totals.update(inline.replay.take_member_totals())
            for rollout in inline.rollouts:
                totals.update({f"episode_{n}": x for n, x in rollout.envs.take_totals().items()})
        return {
            member: Report(self._totals(member), of_member(report.metrics, member), report.runner)
            for member in self.pack.present
        }

    def evaluate(self, seconds: float) -> dict[int, Score]:
        return self._trainer.scores(seconds)

    def snapshot(self) -> dict[int, tuple[Tensors, dict[str, float]]]:
        stacks = {name: as_array(self.pack.stacked(t)) for name, t in self._state.items()}
        states: dict[int, tuple[Tensors, dict[str, float]]] = {}
        for member in self.pack.present:
            tensors = {name: stack[member, ...] for name, stack in stacks.items()}
            states[member] = tensors | self._trainer.leagues[member], self._totals(member)
        return states

    def replay_state(self, member: int, most_bytes: int) -> Tensors:
        assert self._inline.replay is not None
        pack, tensors = self.pack, self._inline.replay.tensors(most_bytes)
        return {
            n: as_array(pack.stacked(t)[member] if pack.holds(t) else t) for n, t in tensors.items()
        }

    def _totals(self, member: int) -> dict[str, float]:
        return of_member(self._trainer.totals, member)


def _as_one(starts: Sequence[Start], pack: Pack) -> Start:
    def joined(parts: Sequence[Any]) -> Any:
        if not all(parts):
            return None
        stacks = {
            name: np.stack([part[name] for part in parts]) for name in without_league(parts[0])
        }
        return {name: pack.unstacked(torch.from_numpy(stack)) for name, stack in stacks.items()}

    totals = [start.totals or {} for start in starts]
    names = dict.fromkeys(name for own in totals for name in own)
    return Start(
        cast(int, PerMember([start.key for start in starts])),
        joined([start.tensors for start in starts]),
        {name: per_member([own.get(name, 0) for own in totals]) for name in names} or None,
        joined([start.replay for start in starts]),
    )


class _PackTrainer(Trainer):
    """Members whose games cannot keep in step, as in a search or a league, are scored in turn."""

    leagues: list[dict[str, np.ndarray]]  # each member's, as a checkpoint holds it

    def __init__(self, algorithm: Algorithm, start: Start, pack: Pack) -> None:
        self._pack = pack
        self._in_turn = algorithm.policy_simulates or algorithm.spaces.players == 2
        super().__init__(algorithm, start)

    def _prepare_evaluation(self, algorithm: Algorithm, start: Start) -> None:
        if self._in_turn:
            with self._pack.suspended():
                super()._prepare_evaluation(algorithm, start)
        else:
            self._together = PackEvaluator(self._evaluation_games(algorithm), algorithm.policy())

    def first_league(self, start: Start) -> dict[str, np.ndarray]:
        if self._league is None:
            return {}
        self._league.load(start.tensors if start.tensors and start.totals else {})
        return self._league.state()

    def scores(self, seconds: float) -> dict[int, Score]:
        pack, judged = self._pack, self.config.eval
        weights = state_of(self.learner.weights.networks[0]["scores"])
        if not self._in_turn:
            with in_lockstep(pack):
                self._together.policy.take(weights)
                return self._together.scores(pack, self._seeds, judged.episodes, seconds)
        scores, turn = {}, max(seconds / pack.size, min(seconds, _SHORTEST_TURN))
        for member in pack.present:
            own = {name: pack.stacked(tensor)[member] for name, tensor in weights.items()}
            if self._league:
                self._league.load(self.leagues[member])
            try:
                scores[member] = self._score(own, turn)
            except KernelFault as fault:
                pack.leave(member, fault)
            if self._league:
                self.leagues[member] = self._league.state()
        return scores
