"""The rollout role: plays a batch of environments, and packs what happened into frames."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydqn.actors.config import RolloutConfig
from raydqn.actors.segments import Packer, Segments
from raydqn.actors.transport.frames import Frame, Header, pack
from raydqn.kernels.agents import AgentBatch
from raydqn.kernels.batch import Batch, CompiledBatch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.device import LateReader, captured, transfer
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.large import LargeBatch
from raydqn.kernels.lockstep.pack import current_pack
from raydqn.kernels.random import derive
from raydqn.kernels.records import LARGE_ROW, Records, copy_array, copy_rows
from raydqn.kernels.spaces import Observation
from raydqn.kernels.warps import WARP, by_warps
from raydqn.learner.config import LearningConfig
from raydqn.learner.weights import Weights

_GAME_SHARE = 1 / 16  # of the run so far, that a game lasts while games are kept short
_RISING = 0.6  # the share of the budget in which a discount rises
_LEAST_DECAY = 1e-4  # 1 - discount, on the way to a discount of 1


@dataclass(frozen=True)
class Identity:
    """An actor's place among its peers. A new `key` gives it new games and new exploration."""

    index: int = 0
    actors: int = 1
    key: int = 0


class Rollout:
    """Record `step * lanes + lane` of a frame is that environment's transition at that step."""

    capturable = True  # false when `play` reads from the device, which no graph can

    def __init__(
        self,
        envs: Batch,
        weights: Weights,
        dtype: np.dtype[Any],
        config: RolloutConfig,
        learning: LearningConfig,
        identity: Identity,
        inputs: Observation | None = None,  # of the network, if not the observation
    ) -> None:
        self.envs = envs
        self.weights = weights
        self.learning = learning
        self.steps, self._worst_reward = config.steps, config.worst_reward
        self._finite_horizon, self._first_gamma = config.finite_horizon, config.first_gamma
        self._gamma: Any = torch.full((1,), config.first_gamma or 0.0, device=envs.device)
        self._staggering_frames = -(-config.stagger // config.steps)
        self.sender = f"{identity.index}:{identity.key:x}"
        self.version = 0
        self.records = Records.zeros(dtype, config.steps * envs.lanes, envs.device)
        segments = Segments.of(config, envs.spaces)
        self.packer = Packer(segments, self.records) if segments else None
        self._prepare_network(inputs or envs.spaces.observation)
        self._actions = envs.new_actions()
        self._last = torch.zeros(len(self.records), dtype=torch.bool, device=envs.device)
        self._key = torch.zeros(1, dtype=torch.int64, device=envs.device)  # of this frame's draws
        self._stream = derive(identity.key, identity.index)
        self._sequence = self._restarted = 0
        self._short_games, self._progress = config.short_games, 0.0
        self._totals_reader = LateReader(envs.episodes.totals.sum(0))
        # On a CPU, launches cost less than compiling the environment once more.
        by_lanes = isinstance(envs, CompiledBatch) and not isinstance(envs, LargeBatch)
        self.one_launch = envs.obs.is_cuda and by_lanes and not envs.spaces.action.is_wide
        self._copies_apart = envs.obs.is_cuda and envs.obs[0].nbytes >= LARGE_ROW
        self._steps_into_records = self._copies_apart and isinstance(envs, LargeBatch)
        start = derive(identity.key, -1) % config.seed_count + identity.index * envs.game_count
        self._seeds = Seeds(
            config.first_seed, config.seed_count, start, identity.actors * envs.game_count
        )

    def _prepare_network(self, inputs: Observation) -> None:
        self.scores: Any = self.weights.runner("scores", inputs)

    def prepare(self) -> None:
        """Compile, and capture a whole rollout as one CUDA graph."""
        self.envs.reset(self._seeds)
        self._captured = captured(self._play_and_pack, self.envs.device, self.capturable)
        self.restart(self._seeds)

    def receive(self, values: Tensor, version: int, progress: float) -> None:
        transfer(self.weights.values, values)
        self.weights.changed()
        self.version, self._progress = version, progress
        if self._first_gamma is not None:
            self._gamma.fill_(risen(self._first_gamma, self.learning.gamma, progress))
        if self._worst_reward is not None:
            self.envs.episodes.worst_reward.fill_(loosened(self._worst_reward, progress))

    def collect(self) -> Frame:
        """Start a rollout. On a GPU, the block is complete once the queued work is."""
        if self._progress < self._short_games:
            self._keep_games_short()
        elif 0 < (frames := self._sequence - self._restarted) < self._staggering_frames:
            # Games that run in step would show the learner only one stage of them at a time.
            left = self._staggering_frames - frames
            self.restart_games(self.envs.game_count * left // self._staggering_frames)
        self._sequence += 1
        self._key.fill_(derive(self._stream, self._sequence))
        self._captured()
        # A header has no room for each member's totals, so a pack reads them from `envs`.
        totals = {} if current_pack.get() else self.envs.take_totals(self._totals_reader.swap)
        sent = self.packer.packed if self.packer else self.records
        return pack(Header(self.sender, self._sequence, self.version, totals), sent)

    def _play_and_pack(self) -> None:
        self.play()
        if self.packer:
            self.packer(self._last)

    def _keep_games_short(self) -> None:
        """Between frames, where every return stops anyway. The games grow with the run.

        A poor policy may let a queue or a stock grow without bound. It would then learn only about
        states that a good policy never meets.
        """
        if self._sequence - self._restarted > self._sequence * _GAME_SHARE:
            self._restarted, seeds = self._sequence, self._seeds
            start = (seeds.start + derive(self._stream, -self._sequence)) % seeds.count
            self.restart(replace(seeds, start=start))

    def restart(self, seeds: Seeds) -> None:
        self.envs.reset(seeds)

    def restart_games(self, count: int) -> None:
        self.envs.begin_games(count)

    def scores_at(self, step: int) -> Tensor:
        return self.scores(self.envs.obs)

    def play(self) -> None:
        for step in range(self.steps):
            scores = self.scores_at(step)
            rows = slice(step * self.envs.lanes, (step + 1) * self.envs.lanes)
            if self._copies_apart:
                copy_rows(self.records.obs[rows], self.envs.obs)
            if self.one_launch and isinstance(self.envs, AgentBatch):
                self._turn_of_agents(self.envs.threads, step, scores)
            elif self.one_launch:
                self._turn(self.envs.lanes, step, scores)
            else:
                self._act(self.envs.lanes, step, scores)
                if self._steps_into_records:
                    self.envs.step_into(self._actions, self.records.next_obs[rows])  # type: ignore[attr-defined]
                else:
                    self.envs.step(self._actions)
                self._record(self.envs.lanes, step)
            if self._copies_apart and not self._steps_into_records:
                copy_rows(self.records.next_obs[rows], self.envs.next_obs)

    @kernel
    def _turn(self, lane: int, step: int, scores: Tensor) -> None:
        self.act(lane, step, scores)
        self.envs.move(lane, self._actions[lane])  # type: ignore[attr-defined]
        self.record(lane, step)

    @kernel
    def _turn_of_agents(self, thread: int, step: int, scores: Tensor) -> None:
        envs: Any = self.envs
        for lane in envs.lanes_of(thread):
            self.act(lane, step, scores)
        envs.move_all(thread, self._actions)
        for lane in envs.lanes_of(thread):
            self.record(lane, step)

    @by_warps(when=lambda self: self.envs.spaces.action.is_wide)
    def act(self, lane: int, step: int, scores: Tensor) -> None:
        row = step * len(scores) + lane
        if not self._copies_apart:
            copy_array(self.records[row].obs, self.envs.obs[lane])
        action = self.choose(lane, row, scores, derive(int(self._key[0]), row))
        self.records[row].action = action
        self._actions[lane] = self.envs.spaces.action.scaled(action)

    @by_warps(when=lambda self: self.envs.spaces.mask_bytes >= WARP)
    def record(self, lane: int, step: int) -> None:
        envs, row = self.envs, step * len(self._actions) + lane
        record = self.records[row]
        if not self._copies_apart:
            copy_array(record.next_obs, envs.next_obs[lane])
        record.reward = envs.reward[lane] * self.learning.reward_scale
        record.discount = envs.continuation(lane) * (
            self.learning.gamma if self._first_gamma is None else self._gamma[0]
        )
        if self._finite_horizon and envs.is_out_of_time(lane):
            record.discount = 0.0
        self._last[row] = envs.terminated[lane] or envs.truncated[lane]
        if envs.spaces.agents > 1:
            record.absent = envs.absent[lane]
        self.complete(lane, row)

    _act, _record = kernel(act), kernel(record)

    # Subclasses write these two, which run inside the kernels above.

    def choose(self, lane: int, row: int, scores: Any, key: int) -> Any:
        """An integer, or a compound action's row in unit scale."""
        raise NotImplementedError

    def complete(self, lane: int, row: int) -> None:
        raise NotImplementedError


def loosened(worst_reward: float, progress: float) -> float:
    """It holds for a quarter of the budget, and then falls a thousandfold in each quarter."""
    return worst_reward - abs(worst_reward) * (1000 ** max(4 * progress - 1, 0) - 1)


def risen(first: float, last: float, progress: float) -> float:
    """The discount at that progress. Its horizon, 1 / (1 - discount), grows geometrically."""
    if (share := progress / _RISING) >= 1:
        return last
    start, end = (max(1 - gamma, _LEAST_DECAY) for gamma in (min(first, last), last))
    return float(1 - start * (end / start) ** share)
