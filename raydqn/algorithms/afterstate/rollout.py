"""The rollout of afterstate learning: it simulates each move, and works out the targets."""

from torch import Tensor

from raydqn.actors.config import RolloutConfig
from raydqn.actors.records import insertion_of
from raydqn.actors.rollout import Identity, Rollout
from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.algorithms.afterstate.learner import afterstate_weights
from raydqn.algorithms.afterstate.records import afterstate_transition
from raydqn.algorithms.afterstate.search import Search
from raydqn.kernels.batch import CompiledBatch
from raydqn.kernels.compiler import kernel
from raydqn.kernels.random import derive
from raydqn.kernels.searchable import Searchable, afterstate_of
from raydqn.kernels.states import GameStates
from raydqn.learner.config import NetworkConfig
from raydqn.learner.heads import best_action, epsilon_greedy


class AfterstateRollout(Rollout):
    """An afterstate's target is the value of the best move from it, plus later TD errors.

    That value is a mean over outcomes, so the luck of the move that was really played is not in it.
    """

    capturable = False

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
        weights = afterstate_weights(network, space, envs.device)
        dtype = insertion_of(afterstate_transition(space))
        super().__init__(envs, weights, dtype, config, afterstate, identity, space)
        self.afterstate = afterstate
        self.search = Search(envs.env, weights.runner("scores", space, target=True), afterstate)

    def play(self) -> None:
        envs, lanes = self.envs, self.envs.lanes
        for first in range(0, len(self.records), lanes):
            positions, afterstates = self.search.recall(envs.obs)
            self.records.obs[first : first + lanes] = afterstates
            self._reseed(lanes, first, positions)
            self._choose(lanes, first, self.search.action_values(positions))
            envs.step(self._actions)
            self._last[first : first + lanes] |= envs.terminated | envs.truncated
        self._lambda_returns(lanes, self.search.value(self.records.obs))

    @kernel
    def _reseed(self, lane: int, first: int, positions: GameStates) -> None:
        """Each visit to a position samples other outcomes, so that their errors average out."""
        positions[lane].seed = derive(int(self._key[0]), -1 - first - lane)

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
    def _lambda_returns(self, lane: int, values: Tensor) -> None:
        """Latest first. A trace stops at its episode's or its frame's end, where it bootstraps."""
        error, decay = 0.0, self.afterstate.gamma * self.afterstate.td_lambda
        for step in range(self.steps - 1, -1, -1):
            row = step * len(self._actions) + lane
            if not self._last[row]:
                self.records[row].target += decay * error
            error = self.records[row].target - values[row]
