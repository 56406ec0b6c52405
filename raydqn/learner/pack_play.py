"""Scores the policies of all members of a pack at once, on the same games."""

import time

from raydqn.kernels.device import finish
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.lockstep.numbers import of_member
from raydqn.kernels.lockstep.pack import Pack
from raydqn.learner.play import Evaluator, Score, figures_of


class PackEvaluator(Evaluator):
    """It plays on while any member has games left. Lanes that have none stand still."""

    def scores(self, pack: Pack, seeds: Seeds, episodes: int, seconds: float) -> dict[int, Score]:
        envs, deadline = self.envs, time.monotonic() + seconds
        playing, looks, so_far = pack.present, 0, {member: list[float]() for member in pack.present}
        envs.reset(seeds, episodes)
        while playing:
            if looks.bit_count() == 1:
                earned = {"mean": self.earned() / episodes}
                for member in playing:
                    so_far[member].append(of_member(earned, member)["mean"])
            if looks and time.monotonic() > deadline:
                break
            self._play()
            looks += 1
            finish(envs.device)
            lanes = {"left": envs.episodes.are_playing().sum().item()}
            playing = [member for member in pack.present if of_member(lanes, member)["left"]]
        steps = looks * self.steps_between_looks
        under_way, ended = self.under_way(steps), envs.take_totals()
        return {
            member: Score(
                figures_of(of_member(ended, member), of_member(under_way, member), steps)
                if member in playing
                else figures_of(of_member(ended, member)),
                so_far[member],
            )
            for member in pack.present
        }
