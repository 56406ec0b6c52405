"""The learner with its counters and its evaluator: the part of a run that both layouts share."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import torch

from raydqn.actors.transport.frames import Frame, Header, pack, unpack
from raydqn.algorithms.base import Algorithm
from raydqn.envs.lookup import make_batch
from raydqn.kernels.batch import Batch
from raydqn.kernels.device import finish
from raydqn.kernels.episodes import Seeds
from raydqn.layouts.base import Report, Start, Tensors
from raydqn.learner.base import GradientLearner
from raydqn.learner.league import League
from raydqn.learner.networks.state import state_of
from raydqn.learner.play import Evaluator, Score, evaluation_lanes

if TYPE_CHECKING:  # the inline layout does without Ray
    from raydqn.layouts.ray.team import Team


class Trainer:
    _league: League | None = None  # judges a game for two, in place of the evaluator

    def __init__(self, algorithm: Algorithm, start: Start, team: "Team | None" = None) -> None:
        self.team = team
        self.config = config = algorithm.config
        self.device = algorithm.device()
        torch.default_generator.manual_seed(config.seed)  # `torch.manual_seed` seeds every GPU too
        if "cuda" in (self.device.type, algorithm.device("rollout").type):
            torch.cuda.manual_seed(config.seed)
        self.learner = algorithm.learner()
        if team:
            assert isinstance(self.learner, GradientLearner)
            self.learner.optimizer.average, self.learner.capturable = team.average, team.capturable
        self.learner.prepare()
        if start.tensors is not None:
            self.learner.load(start.tensors, weights_only=start.totals is None)
        self.totals: Counter[str] = Counter(start.totals or {})
        self.learner.updates = self.totals["updates"]
        self.progress = config.progress(self.totals["train_seconds"], self.totals["env_steps"])

        self._seeds = Seeds(config.eval.first_seed)
        if not (team and team.rank):  # the first learner evaluates for all
            self._prepare_evaluation(algorithm, start)

    def _evaluation_games(self, algorithm: Algorithm) -> Batch:
        config = self.config
        lanes = evaluation_lanes(config.eval.episodes, self.device, algorithm.spaces.agents)
        return make_batch(config.env, config.options, lanes, self.device)

    def _prepare_evaluation(self, algorithm: Algorithm, start: Start) -> None:
        config, envs = self.config, self._evaluation_games(algorithm)
        if algorithm.spaces.players == 1:
            self._evaluator = Evaluator(envs, algorithm.policy())
            return
        games, opening = config.eval.episodes, config.eval.opening
        self._league = League(envs, algorithm.policy, self._seeds, games, opening)
        if start.tensors is not None and start.totals is not None:
            self._league.load(start.tensors)

    def run(self, elapsed: float, seconds: float, advance: Callable[[], None]) -> Report:
        """Call `advance`, which feeds `learn`, until the time or the budget is used."""
        began = time.perf_counter()
        while True:
            spent, steps = time.perf_counter() - began, float(self.totals["env_steps"])
            if self.team:  # all must stop at the same burst, and anneal alike
                spent, steps = self.team.total([spent / self.team.size, steps])
            self.progress = self.config.progress(elapsed + spent, steps)
            if spent >= seconds or self.progress >= 1:
                break
            advance()
        finish(self.device)
        metrics = self.learner.metrics() if self.learner.updates else {}
        return Report(dict(self.totals), metrics, self.learner.weights.runner_names)

    def everyone(self, ready: bool) -> bool:
        """Whether every learner is ready."""
        return self.team.total([ready])[0] == self.team.size if self.team else ready

    def learn(self, frame: Frame | None) -> Frame | None:
        """Start a burst on a batch, and give the feedback for the replay, if there is any."""
        learner, batch, frames, versions = self.learner, None, 0.0, 0.0
        if frame is not None:
            assert learner.batch is not None
            header, batch = unpack(frame, learner.batch.dtype, len(learner.batch))
            frames, versions = (
                header.totals.get("frames", 0),
                header.totals.pop("acting_versions", 0),
            )
            self.totals.update(header.totals)
        before = learner.updates
        feedback = learner.learn(batch, self.progress)
        self.totals.update(learner.take_totals())
        self.totals.update(
            learner_samples=learner.samples_per_burst, updates=learner.updates - before
        )
        if frames:  # each update of the burst is one further from the weights that acted
            midway = (before + learner.updates - 1) / 2
            self.totals.update({"lag": max(frames * midway - versions, 0)})
        header = Header("learner", learner.updates, learner.updates)
        return pack(header, feedback) if feedback else None

    def evaluate(self, seconds: float = math.inf) -> Score:
        return self._score(state_of(self.learner.weights.networks[0]["scores"]), seconds)

    def _score(self, weights: Mapping[str, torch.Tensor], seconds: float) -> Score:
        if self._league:
            return self._league.score(weights, seconds)
        self._evaluator.policy.take(weights)
        return self._evaluator.score(self._seeds, self.config.eval.episodes, seconds)

    def snapshot(self) -> tuple[Tensors, dict[str, float]]:
        league = self._league.state() if self._league else {}
        return self.learner.state() | league, dict(self.totals)
