"""Batched expectimax, one level of the tree at a time, with a learned value at its leaves."""

import copy
import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.kernels.compiler import kernel
from raydqn.kernels.random import derive, mix
from raydqn.kernels.records import copy_array, torch_dtype
from raydqn.kernels.searchable import Searchable, afterstate_of, overrides, play_deal
from raydqn.kernels.states import GameStates
from raydqn.learner.chunks import in_chunks

_LEVEL_BYTES = {"cpu": 2**22, "cuda": 2**30}  # about the most that one level holds at once
_NO_MOVE = -1
_BOOKKEEPING_BYTES = 64  # for each outcome
_NETWORK_ROWS = {"cpu": (1, 256), "cuda": (1024, 65536)}  # a multiple of this, and at most that


class Search:
    """`network` maps stored afterstates to their values, less `config.baseline`.

    A move is a position's row times the number of actions, plus an action. The size of each level
    is read from the device. A `padded` search instead makes every level as large as it could be,
    so that it can be part of a CUDA graph.
    """

    def __init__(
        self, env: Searchable, network: Callable[[Tensor], Tensor], config: AfterstateConfig
    ) -> None:
        self.padded = False
        self.env = copy.copy(env)
        self.env.brief = False  # an afterstate may be made by `observe`
        self.network = network
        self.config = config
        self.space = afterstate_of(env)
        # With no deal to enumerate, only `step` knows what follows an afterstate.
        self._deals_in_step = overrides(env, "simulate") and not overrides(env, "deal")
        self._dtype = torch_dtype(self.space.dtype)
        outcome = GameStates(env, 1, "meta")._words.nbytes + self.space.size * self._dtype.itemsize
        self._position_bytes = env.actions * config.samples * (outcome + _BOOKKEEPING_BYTES)

    def recall(self, observations: Tensor) -> tuple[GameStates, Tensor]:
        """Positions from stored observations, and the afterstates that they were dealt from."""
        positions = GameStates(self.env, len(observations), observations.device)
        self._recall(len(positions), observations, positions)
        afterstates = self._observe(positions, None)
        self._seed(len(positions), afterstates, positions)
        return positions, afterstates

    def action_values(
        self, positions: GameStates, depth: int = 1, width: int = 1, over: Tensor | None = None
    ) -> Tensor:
        """Each action's expected return over `depth` moves, or minus infinity if it is illegal.

        Only the `width` actions that look best at depth 1 go deeper. The rest count as illegal,
        and so do all actions in the positions that are `over`.
        """
        actions = self.env.actions
        moves = torch.arange(len(positions) * actions, device=positions._words.device)
        if over is not None:
            moves.masked_fill_(over.repeat_interleave(actions), _NO_MOVE)
        counts = self._sample_counts(positions, moves, deeper=False)
        values = self._back_up(positions, counts, actions, self._leaf_value, deeper=False)
        if depth == 1:
            return values
        best = values.argsort(dim=1, descending=True, stable=True)[:, :width]
        followed = torch.zeros_like(values, dtype=torch.bool).scatter_(1, best, True).flatten()
        if self._deals_in_step:
            counts = self._sample_counts(positions, moves, deeper=True)
        over_deals = partial(self._expected_value, depth=depth - 1, width=width)
        return self._back_up(positions, counts * followed, best.shape[1], over_deals, deeper=True)

    def value(self, afterstates: Tensor) -> Tensor:
        if afterstates.is_cuda:
            return self._value(afterstates)
        # Samples often end alike, and on a CPU, finding those costs far less than the network.
        rows = np.ascontiguousarray(afterstates)
        whole_rows = rows.view(f"V{rows.itemsize * self.space.size}")
        _, firsts, places = np.unique(whole_rows, return_index=True, return_inverse=True)
        return self._value(afterstates[torch.from_numpy(firsts)])[torch.from_numpy(places.ravel())]

    def _value(self, afterstates: Tensor) -> Tensor:
        """In parts, whose few and round sizes keep a GPU's matrix products on their fast paths."""
        multiple, most = _NETWORK_ROWS[afterstates.device.type]

        def padded(chunk: Tensor) -> Tensor:
            padding = -len(chunk) % multiple
            rows = functional.pad(chunk, (0, 0, 0, padding)) if padding else chunk
            return self.network(rows)[: len(chunk), 0].float() + self.config.baseline

        if not len(afterstates):
            return torch.empty(0, device=afterstates.device)
        return in_chunks(padded, most, afterstates)

    def most_leaves(self, depth: int, width: int) -> int:
        """Below one position."""
        each_level = min(width, self.env.actions) * self.config.samples * self.env.deals
        return int(each_level ** (depth - 1) * self.env.actions * self.config.samples)

    def positions_at_once(self, device: torch.device) -> int:
        return max(_LEVEL_BYTES[device.type] // self._position_bytes, 1)

    def _sample_counts(self, positions: GameStates, moves: Tensor, deeper: bool) -> Tensor:
        """0 for an illegal move, 1 for a move without chance, and otherwise `config.samples`."""
        *_, counts = self._simulate(positions, moves, torch.zeros_like(moves), deeper)
        return counts

    def _back_up(
        self,
        positions: GameStates,
        counts: Tensor,
        width: int,  # the most moves of one position that have outcomes
        value_of: Callable[[GameStates, Tensor], Tensor],
        deeper: bool,
    ) -> Tensor:
        """For each move, the mean over `counts` outcomes of its reward and what follows."""
        ends = counts.cumsum(0)
        starts = ends - counts
        most = len(positions) * width * self.config.samples
        rows = torch.arange(most if self.padded else int(counts.sum()), device=counts.device)
        moves = torch.bucketize(rows, ends, right=True)
        moves.masked_fill_(moves == len(counts), _NO_MOVE)
        outcomes, rewards, ended, _ = self._simulate(positions, moves, rows - starts[moves], deeper)
        ahead = value_of(outcomes, ended).masked_fill_(ended, 0)
        returns = self.config.reward_scale * rewards + ahead
        means = returns.new_empty(len(counts))
        self._average(len(counts), returns, starts, counts, means)
        return means.view(-1, self.env.actions)

    def _leaf_value(self, outcomes: GameStates, ended: Tensor) -> Tensor:
        return self.config.gamma * self.value(self._observe(outcomes, ended)).double()

    def _expected_value(
        self, outcomes: GameStates, ended: Tensor, depth: int, width: int
    ) -> Tensor:
        """The expectation, over the deals, of their reward and the best action's value."""
        device = outcomes._words.device
        values = torch.zeros(len(outcomes), dtype=torch.float64, device=device)
        most = max(self.positions_at_once(device) // self.env.deals, 1)
        for rows in self._rows_of(~ended).split(most):
            if len(rows):
                values[rows] = self._over_deals(outcomes, ended, rows, depth, width)
        return values

    def _rows_of(self, wanted: Tensor) -> Tensor:
        """Padded, that is all of them, and the kernels pass over the rest."""
        if self.padded:
            return torch.arange(len(wanted), device=wanted.device)
        return wanted.nonzero()[:, 0]

    def _over_deals(
        self, outcomes: GameStates, over: Tensor, rows: Tensor, depth: int, width: int
    ) -> Tensor:
        chances = rows.new_zeros((len(rows), self.env.deals), dtype=torch.float64)
        self._chances(len(rows), outcomes, over, rows, chances)
        possible = self._rows_of(chances.flatten())
        dealt = GameStates(self.env, len(possible), rows.device)
        rewards, ended = chances.new_zeros(len(dealt)), chances.flatten()[possible] == 0
        self._deal(len(dealt), outcomes, rows, possible, dealt, rewards, ended)
        best = self.action_values(dealt, depth, width, ended).amax(1)
        best.masked_fill_(best.isneginf(), 0)  # no legal action is an ending too
        returns = torch.zeros_like(chances)
        returns.view(-1)[possible] = self.config.reward_scale * rewards + self.config.gamma * best
        return (chances * returns).sum(1) / chances.sum(1)

    def _simulate(
        self, positions: GameStates, moves: Tensor, samples: Tensor, deeper: bool
    ) -> tuple[GameStates, Tensor, Tensor, Tensor]:
        """Outcomes, their rewards and endings, and how many samples each one's move needs."""
        outcomes = GameStates(self.env, len(moves), moves.device)
        kinds = torch.float64, torch.bool, torch.int64
        rewards, ended, needed = (torch.zeros_like(moves, dtype=kind) for kind in kinds)
        self._play(len(moves), positions, moves, samples, deeper, outcomes, rewards, ended, needed)
        return outcomes, rewards, ended, needed

    def _observe(self, games: GameStates, ended: Tensor | None) -> Tensor:
        afterstates = games._words.new_zeros((len(games), self.space.size), dtype=self._dtype)
        self._write_afterstate(len(games), games, ended, afterstates)
        return afterstates

    @kernel
    def _recall(self, row: int, observations: Tensor, positions: GameStates) -> None:
        positions[row].recall(observations[row])

    @kernel
    def _seed(self, row: int, afterstates: Tensor, positions: GameStates) -> None:
        """From what the player sees, so that one position always gets one decision."""
        key = 0
        for item in afterstates[row]:
            key = mix(key ^ int(item * 4096) ^ 1)
        positions[row].seed = derive(key, 0)

    @kernel
    def _write_afterstate(
        self, row: int, games: GameStates, ended: Tensor | None, afterstates: Tensor
    ) -> None:
        if ended is None or not ended[row]:
            games[row].observe_afterstate(afterstates[row])

    @kernel
    def _play(
        self,
        row: int,
        positions: GameStates,
        moves: Tensor,
        samples: Tensor,
        deeper: bool,
        outcomes: GameStates,
        rewards: Tensor,
        ended: Tensor,
        needed: Tensor,
    ) -> None:
        if moves[row] == _NO_MOVE:
            ended[row] = True
            return
        game = outcomes[row]
        parent, action = divmod(moves[row], game.actions)
        copy_array(game._words, positions[parent]._words)
        if game.legal(action):
            game._draws, game._sample, game._samples = 0, samples[row], self.config.samples
            if self._deals_in_step and deeper:
                reward, terminated = game.step(action)
                rewards[row], ended[row] = reward, bool(terminated)
            else:
                gain, over = game.simulate(action)
                rewards[row], ended[row] = gain, bool(over)
            game.steps += 1
            needed[row] = self.config.samples if game._draws else 1

    @kernel
    def _chances(
        self, place: int, outcomes: GameStates, over: Tensor, rows: Tensor, chances: Tensor
    ) -> None:
        if over[rows[place]]:
            return
        game, total = outcomes[rows[place]], 0.0
        game.steps -= 1  # a deal is a part of the step
        for deal in range(game.deals):
            chance = float(game.chance(deal))
            if not 0 <= chance < math.inf:
                raise ValueError("the chance of a deal is negative or not finite")
            chances[place, deal] = chance
            total += chance
        if total == 0:
            raise ValueError("no deal has a chance, but simulate did not end the game")

    @kernel
    def _deal(
        self,
        row: int,
        outcomes: GameStates,
        rows: Tensor,
        possible: Tensor,
        dealt: GameStates,
        rewards: Tensor,
        ended: Tensor,
    ) -> None:
        if ended[row]:
            return
        game = dealt[row]
        place, deal = divmod(possible[row], game.deals)
        copy_array(game._words, outcomes[rows[place]]._words)
        # The action is no part of the new seed, so rival actions meet the same luck.
        game.seed = derive(game.seed, -1 - game._sample * game.deals - deal)
        rewards[row], ended[row] = play_deal(game, deal)
        game.steps += 1

    @kernel
    def _average(
        self, move: int, returns: Tensor, starts: Tensor, counts: Tensor, means: Tensor
    ) -> None:
        total = 0.0
        for row in range(starts[move], starts[move] + counts[move]):
            total += float(returns[row])
        means[move] = total / counts[move] if counts[move] else -math.inf
