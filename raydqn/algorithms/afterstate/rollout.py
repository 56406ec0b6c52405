"""The rollout of afterstate learning: it simulates each move, and works out the targets."""

import torch
from torch import Tensor

from raydqn.actors.config import RolloutConfig
from raydqn.actors.records import insertion_of
from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.algorithms.afterstate.learner import afterstate_weights
from raydqn.algorithms.afterstate.records import afterstate_transition
from raydqn.algorithms.afterstate.search import Search
from raydqn.algorithms.afterstate.split import DEAL_ENDS, simulate_repeats_step
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.lockstep.numbers import Unpackable
from raydqn.kernels.lockstep.pack import current_pack
from raydqn.kernels.random import derive
from raydqn.kernels.records import copy_array
from raydqn.kernels.searchable import Searchable, afterstate_of
from raydqn.kernels.states import GameStates
from raydqn.learner.config import NetworkConfig
from raydqn.learner.heads import best_action, epsilon_greedy

_MOST_PADDED = 2**17  # leaves of one step's search
# What became of the afterstate that a lane last reached.
_UNKNOWN, _GOES_ON, _ENDED_BY_DEAL = range(3)


class AfterstateRollout(Rollout):
    """An afterstate's target is the value of the best move from it, plus later TD errors.

    That value is a mean over outcomes, so the luck of the move that was really played is not in it.
    A record holds the afterstate that its step's position was dealt from. The rollout finds that by
    playing the move before on a copy of the game. Where `simulate` cannot repeat the game's luck,
    it reads the afterstate from the position, which a deal must then leave as it is.
    """

    def __init__(
        self,
        envs: CompiledBatch,
        config: RolloutConfig,
        afterstate: AfterstateConfig,
        network: NetworkConfig,
        identity: Identity,
    ) -> None:
        assert isinstance(envs.env, Searchable)
        envs.env.brief = True
        space = afterstate_of(envs.env)
        weights = afterstate_weights(afterstate, network, envs.env, envs.device)
        dtype = insertion_of(afterstate_transition(space, afterstate.by_deal))
        super().__init__(envs, weights, dtype, config, afterstate, identity, space)
        self.afterstate = afterstate
        self.search = Search(
            envs.env, weights.runner("scores", space, afterstate.averages), afterstate
        )
        # A small search is bound by its launches, and with one sample little of it is padding.
        cheap = (
            envs.lanes * self.search.most_leaves(1, 1) <= _MOST_PADDED or afterstate.samples == 1
        )
        self.search.padded = self.capturable = cheap and envs.device.type == "cuda"
        if current_pack.get() and not self.search.padded:
            raise Unpackable("its search is too large to be padded to a fixed shape")
        self._replays = simulate_repeats_step(envs.env)
        self._copies = GameStates(self.search.env, envs.lanes, envs.device)
        self._afterstates = torch.zeros_like(self.records.obs[: envs.lanes]).contiguous()
        self._fates = torch.full_like(self._actions, _UNKNOWN)
        self._deal_rewards = torch.zeros_like(envs.reward)
        self._unknown = torch.zeros_like(self._last)

    def prepare(self) -> None:
        super().prepare()
        self._fates.fill_(_UNKNOWN)  # the games have started again

    def restart_games(self, count: int) -> None:
        super().restart_games(count)
        self._fates[:count] = _UNKNOWN

    def play(self) -> None:
        envs, lanes = self.envs, self.envs.lanes
        for first in range(0, len(self.records), lanes):
            positions = self.search.recall(envs.obs, seeded=False)
            self.records.obs[first : first + lanes] = (
                self._afterstates if self._replays else self.search.observe(positions)
            )
            self._visit(lanes, first, positions)
            self._choose(lanes, first, self.search.action_values(positions))
            if self._replays:
                self._replay(lanes, first)
            envs.step(self._actions)
            self._settle(lanes, first)
        self._lambda_returns(lanes, self.search.value(self.records.obs))

    @kernel
    def _visit(self, lane: int, first: int, positions: GameStates) -> None:
        """Each visit to a position samples other outcomes, so that their errors average out."""
        positions[lane].seed = derive(int(self._key[0]), -1 - first - lane)
        if self.afterstate.by_deal:
            self.records[first + lane].deal = positions[lane].dealt()

    @kernel
    def _choose(self, lane: int, first: int, values: Tensor) -> None:
        row, masks = first + lane, self.envs.mask
        key = derive(int(self._key[0]), row)
        best, actions = best_action(values, masks, lane), self.envs.spaces.actions
        action = epsilon_greedy(best, self.afterstate.epsilon, actions, masks, lane, key)
        self._actions[lane] = self.records[row].action = action
        self.records[row].target = values[lane, max(best, 0)]
        self._last[row] = action != best  # what follows says nothing about the best move

    @kernel
    def _replay(self, lane: int, first: int) -> None:
        """Add the last deal to this step's target, and then find this move's afterstate."""
        row, fate, config = first + lane, self._fates[lane], self.afterstate
        self._unknown[row] = fate == _UNKNOWN
        if fate != _GOES_ON:  # the position is the first of another episode
            self.records[row].target, self._last[row] = 0.0, True
        if config.gamma:  # a deal is a part of the step before, so its reward is not discounted
            self.records[row].target += (
                config.reward_scale * self._deal_rewards[lane] / config.gamma
            )

        game = self._copies[lane]
        copy_array(game._words, self.envs.games[lane]._words)  # type: ignore[attr-defined]
        reward, ended = game.simulate(self._actions[lane])
        game.steps += 1
        self._afterstates[lane][:] = 0
        game.observe_afterstate(self._afterstates[lane])
        self._deal_rewards[lane] = -reward
        # At the time limit, only the deals that end the game would be seen.
        self._fates[lane] = _UNKNOWN if ended or game.steps >= game.max_steps else _GOES_ON

    @kernel
    def _settle(self, lane: int, first: int) -> None:
        envs = self.envs
        if not self._replays:
            self._last[first + lane] |= envs.terminated[lane] or envs.truncated[lane]
        elif self._fates[lane] == _UNKNOWN:
            self._last[first + lane] = True
        else:
            self._deal_rewards[lane] += envs.reward[lane]
            if envs.terminated[lane]:
                if self.afterstate.by_deal:  # no position would tell which one it was
                    raise ValueError(DEAL_ENDS)
                self._fates[lane] = _ENDED_BY_DEAL

    @kernel
    def _lambda_returns(self, lane: int, values: Tensor) -> None:
        """Latest first. A trace stops at its episode's or its frame's end, where it bootstraps."""
        error, known = 0.0, -1
        decay = self.afterstate.gamma * self.afterstate.td_lambda
        for step in range(self.steps - 1, -1, -1):
            row = step * len(self._actions) + lane
            record = self.records[row]
            value = values[row, record.deal if self.afterstate.by_deal else 0]
            if not self._unknown[row]:
                record.target += 0.0 if self._last[row] else decay * error
                error, known = record.target - value, row
            elif known >= 0:  # an episode's first position has no afterstate, so repeat the next
                copy_array(record.obs, self.records[known].obs)
                record.target = self.records[known].target
                if self.afterstate.by_deal:
                    record.deal = self.records[known].deal
            else:
                record.target = value  # with no error, it teaches nothing
