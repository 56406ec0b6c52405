"""The roles of PPO."""

import math
from typing import TYPE_CHECKING, Any

from raydqn.actors.replay.base import Replay
from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.base import Algorithm
from raydqn.algorithms.ppo.config import PPOConfig
from raydqn.algorithms.ppo.learner import PPO
from raydqn.algorithms.ppo.records import state_share
from raydqn.algorithms.ppo.recurrent import RecurrentPPO, RecurrentRollout
from raydqn.algorithms.ppo.replay import FreshRollouts
from raydqn.algorithms.ppo.rollout import PPORollout
from raydqn.base.errors import RaydqnError
from raydqn.learner.base import Learner

if TYPE_CHECKING:
    from raydqn.config.schema import Config

_LEAST_MINIBATCH = 64  # in a smaller one, updating the weights is most of the work
_GAMES_IN_A_ROLLOUT, _LONGEST_ROLLOUT, _FEWEST_GAMES = 1.5, 512, 16


class PPOAlgorithm(Algorithm):
    sections: tuple[str, ...] = ("ppo",)
    compares_passes = takes_choices = takes_values = True
    has_self_play = takes_agents = takes_memory = True
    data_parallel = True
    return_size = 5.0

    @property
    def ppo(self) -> PPOConfig:
        return self.learning(self.config)

    @classmethod
    def for_reuse(cls, config: "Config", times: int) -> dict[str, Any]:
        return {f"{cls.sections[0]}.epochs": max(cls.learning(config).epochs, times)}

    @classmethod
    def for_smaller_frames(cls, config: "Config", transitions: int) -> dict[str, Any]:
        if transitions == config.frame_count and not config.network.memory:
            return {}
        least = config.rollout.steps if config.network.memory else _LEAST_MINIBATCH
        most = max(config.actors * transitions // least, 1)
        return {f"{cls.sections[0]}.minibatches": min(cls.learning(config).minibatches, most)}

    @classmethod
    def for_late_payoff(cls, config: "Config", length: float, is_free: bool) -> dict[str, Any]:
        """Advantages stop at a rollout's end, so a frame has longer rollouts of fewer games."""
        found: dict[str, Any] = {}
        whole_games = 2 ** math.ceil(math.log2(_GAMES_IN_A_ROLLOUT * length))
        steps = min(whole_games, _LONGEST_ROLLOUT, config.frame_count // _FEWEST_GAMES)
        if is_free and steps > config.rollout.steps:
            found = {"rollout.steps": steps, "rollout.envs": config.frame_count // steps}
        return found | {f"{cls.sections[0]}.gae_lambda": round(1 - 1 / length, 4)}

    def check(self, local: bool) -> None:
        if self.ppo.minibatches > self.config.actors * self.config.frame_count:
            raise RaydqnError("ppo.minibatches exceeds the steps in a batch of rollouts")
        rollouts, _, lanes = self.batch_shape
        if self.config.network.memory and self.ppo.minibatches > rollouts * lanes:
            raise RaydqnError(
                "with network.memory, a minibatch is whole games' sequences, "
                "so ppo.minibatches may be actors x rollout.envs at most"
            )
        config = self.config  # each learner would wait for a batch that needs the other's update
        if config.cluster.learners > 1 and config.replay.prefetch > self.ppo.max_lag + 1:
            raise RaydqnError(
                "with several learners, replay.prefetch may be ppo.max_lag + 1 at most"
            )

    @property
    def batch_shape(self) -> tuple[int, int, int]:
        return self.config.actors, self.config.rollout.steps, self.config.rollout.envs

    def learner(self) -> Learner:
        config = self.config
        kind = RecurrentPPO if config.network.memory else PPO
        return kind(self.ppo, config.network, self.spaces, self.device(), self.batch_shape)

    def replay(self, key: int) -> Replay:
        config, ppo = self.config, self.ppo
        max_lag = ppo.max_lag * ppo.epochs * ppo.minibatches
        device, shape = self.device("replay"), (config.frame_count, config.actors, max_lag)
        share = state_share(config.network, config.rollout.steps)
        return FreshRollouts(self.spaces, device, *shape, share, self.segments)

    def rollout(self, identity: Identity) -> Rollout:
        config = self.config
        kind = RecurrentRollout if config.network.memory else PPORollout
        return kind(self.envs(), config.rollout, self.ppo, config.network, identity)
