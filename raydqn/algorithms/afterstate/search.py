"""Batched expectimax, one level of the tree at a time, with a learned value at its leaves."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raydqn.algorithms.afterstate.config import AfterstateConfig
from raydqn.algorithms.afterstate.tally import NO_MOVE, Seen, Tally
from raydqn.kernels.compiler import kernel
from raydqn.kernels.random import derive, mix
from raydqn.kernels.records import copy_array, torch_dtype
from raydqn.kernels.searchable import Searchable, afterstate_of, overrides, play_deal
from raydqn.kernels.states import GameStates
from raydqn.learner.chunks import in_chunks

_LEVEL_BYTES = {"cpu": 2**22, "cuda": 2**30}  # about the most that one level holds at once
_BOOKKEEPING_BYTES = 64  # for each outcome
_NETWORK_FEATURES = 2**27  # in one call
_NETWORK_ROWS = {"cpu": (1, 256), "cuda": (1024, 2**18)}  # a multiple of this, and at most that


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
        self._sample_bytes = outcome + _BOOKKEEPING_BYTES

    def recall(self, observations: Tensor, seeded: bool = True) -> GameStates:
        """Positions from stored observations. Unless they are `seeded`, the caller must do that."""
        positions = GameStates(self.env, len(observations), observations.device)
        self._recall(len(positions), observations, positions)
        if seeded:
            self._seed(len(positions), self.observe(positions), positions)
        return positions

    def action_values(
        self,
        positions: GameStates,
        depth: int = 1,
        width: int = 1,
        over: Tensor | None = None,
        deciding: bool = False,
    ) -> Tensor:
        """Each action's expected return over `depth` moves, or minus infinity if it is illegal.

        Only the `width` actions that look best at depth 1 go deeper. The rest count as illegal,
        and so do all actions in the positions that are `over`. `deciding` marks the positions in
        which a trained policy is to move.
        """
        actions = self.env.actions
        moves = torch.arange(len(positions) * actions, device=positions._words.device)
        if over is not None:
            moves.masked_fill_(over.repeat_interleave(actions), NO_MOVE)
        if depth == self.config.samples == 1:
            return self._single_samples(positions, moves)
        counts = self._sample_counts(positions, moves, deeper=False)
        at_first, values = self._race(positions, counts, self._rounds(deciding))
        if depth == 1:
            return values
        best = values.argsort(dim=1, descending=True, stable=True)[:, :width]
        followed = torch.zeros_like(values, dtype=torch.bool).scatter_(1, best, True)
        margin = self.config.margin * self.config.reward_scale or math.inf
        followed &= values > values.amax(1, keepdim=True) - margin
        settled = followed & (followed.sum(1, keepdim=True) == 1) & (deciding and margin < math.inf)
        if self._deals_in_step:
            counts = self._sample_counts(positions, moves, deeper=True)
        counts = counts * (followed & ~settled).flatten()
        deep = self._deep_values(positions, counts, depth, best.shape[1])
        # Only the first round's outcomes go deeper, and the later rounds show how lucky those were.
        return values.where(settled, deep + (values - at_first).where(followed, 0))

    def value(self, afterstates: Tensor) -> Tensor:
        """A row for each afterstate: its value, or with `config.by_deal`, that after each deal."""
        if afterstates.is_cuda:
            return self._value(afterstates)
        # Moves often end alike, and on a CPU, finding those costs far less than the network.
        rows = np.ascontiguousarray(afterstates)
        whole_rows = rows.view(f"V{rows.itemsize * self.space.size}")
        _, firsts, places = np.unique(whole_rows, return_index=True, return_inverse=True)
        return self._value(afterstates[torch.from_numpy(firsts)])[torch.from_numpy(places.ravel())]

    def _value(self, afterstates: Tensor) -> Tensor:
        """In parts, whose few and round sizes keep a GPU's matrix products on their fast paths."""
        multiple, most = _NETWORK_ROWS[afterstates.device.type]
        most = min(
            most, 1 << max(_NETWORK_FEATURES // self.space.features, multiple).bit_length() - 1
        )

        def padded(chunk: Tensor) -> Tensor:
            padding = -len(chunk) % multiple
            rows = functional.pad(chunk, (0, 0, 0, padding)) if padding else chunk
            return self.network(rows)[: len(chunk)].float() + self.config.baseline

        if not len(afterstates):
            return torch.empty((0, self.config.outputs(self.env.deals)), device=afterstates.device)
        return in_chunks(padded, most, afterstates)

    def most_leaves(self, depth: int, width: int, deciding: bool = False) -> int:
        """Below one position."""
        own = self.env.actions * self.config.samples << self._rounds(deciding) - 1
        if depth == 1:
            return own
        below = min(width, self.env.actions) * self.config.samples * self.env.deals
        return own + below * self.most_leaves(depth - 1, width)

    def positions_at_once(self, device: torch.device, deciding: bool = False) -> int:
        position_bytes = self.most_leaves(1, 1, deciding) * self._sample_bytes
        return max(_LEVEL_BYTES[device.type] // position_bytes, 1)

    def _rounds(self, deciding: bool) -> int:
        return (deciding and self.config.play_rounds) or self.config.rounds

    def _sample_counts(self, positions: GameStates, moves: Tensor, deeper: bool) -> Tensor:
        """0 for an illegal move, 1 for a move without chance, and otherwise `config.samples`."""
        *_, counts = self._simulate(positions, moves, torch.zeros_like(moves), deeper)
        return counts

    def _single_samples(self, positions: GameStates, moves: Tensor) -> Tensor:
        """The values at depth 1 where a move has one outcome, so that nothing needs counting."""
        samples = torch.zeros_like(moves)
        outcomes, rewards, ended, counts = self._simulate(positions, moves, samples, deeper=False)
        values = self._leaf_values(outcomes, ended, None, self.observe(outcomes, ended))
        self._back_up(len(moves), values, ended, counts, rewards)
        return rewards.view(-1, self.env.actions)

    @kernel
    def _back_up(
        self, move: int, values: Tensor, ended: Tensor, counts: Tensor, rewards: Tensor
    ) -> None:
        ahead = 0.0 if ended[move] else self.config.gamma * values[move]
        rewards[move] = (
            self.config.reward_scale * rewards[move] + ahead if counts[move] else -math.inf
        )

    def _race(self, positions: GameStates, counts: Tensor, rounds: int) -> tuple[Tensor, Tensor]:
        """The values at depth 1, after the first round of samples and after the last.

        Each later round doubles the samples of the moves that may still be the best.
        """
        tally, means = Tally(len(counts), self.env.actions, counts.device), []
        seen = Seen(len(counts), self.config.samples << rounds - 1, counts.device)
        for done in range(rounds):
            if done:
                counts = tally.counts * (tally.contending() & (tally.counts > 1))
            most = len(counts) * self.config.samples << max(done - 1, 0)
            moves, samples = self._spread(counts, most)
            samples += tally.counts[moves].where(moves != NO_MOVE, 0)
            outcomes, rewards, ended, _ = self._simulate(positions, moves, samples, deeper=False)
            afterstates = self.observe(outcomes, ended)
            firsts = seen.firsts(moves, samples, afterstates, ended)
            rows = self._rows_of((firsts == samples) & ~ended)
            values = self._leaf_values(outcomes, ended, rows, afterstates[rows])
            seen.values[moves[rows], samples[rows]] = values
            ahead = seen.values[moves, firsts].double().masked_fill_(ended, 0)
            tally.add(self.config.reward_scale * rewards + self.config.gamma * ahead, counts)
            means.append(tally.means())
        return means[0], means[-1]

    def _leaf_values(
        self, outcomes: GameStates, ended: Tensor, rows: Tensor | None, afterstates: Tensor
    ) -> Tensor:
        values = self.value(afterstates)
        if not self.config.by_deal:
            return values[:, 0]
        rows = torch.arange(len(ended), device=ended.device) if rows is None else rows
        chances = self._chances_of(outcomes, ended, rows)
        return ((chances * values).sum(1) / chances.sum(1)).float()

    def _deep_values(self, positions: GameStates, counts: Tensor, depth: int, width: int) -> Tensor:
        """For each move, the mean over `counts` outcomes of its reward and a search from there."""
        moves, samples = self._spread(counts, len(positions) * width * self.config.samples)
        outcomes, rewards, ended, _ = self._simulate(positions, moves, samples, deeper=True)
        ahead = self._expected_value(outcomes, ended, depth - 1, width).masked_fill_(ended, 0)
        tally = Tally(len(counts), self.env.actions, counts.device)
        tally.add(self.config.reward_scale * rewards + ahead, counts)
        return tally.means()

    def _spread(self, counts: Tensor, most: int) -> tuple[Tensor, Tensor]:
        """The move and the number of each sample, where the moves have so many in turn."""
        ends = counts.cumsum(0)
        rows = torch.arange(most if self.padded else int(counts.sum()), device=counts.device)
        moves = torch.bucketize(rows, ends, right=True)
        padding = moves == len(counts)
        moves.masked_fill_(padding, NO_MOVE)
        return moves, (rows - (ends - counts)[moves]).masked_fill_(padding, 0)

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
        chances = self._chances_of(outcomes, over, rows)
        possible = self._rows_of(chances.flatten())
        dealt = GameStates(self.env, len(possible), rows.device)
        rewards, ended = chances.new_zeros(len(dealt)), chances.flatten()[possible] == 0
        self._deal(len(dealt), outcomes, rows, possible, dealt, rewards, ended)
        best = self.action_values(dealt, depth, width, ended).amax(1)
        best.masked_fill_(best.isneginf(), 0)  # no legal action is an ending too
        returns = torch.zeros_like(chances)
        returns.view(-1)[possible] = self.config.reward_scale * rewards + self.config.gamma * best
        return (chances * returns).sum(1) / chances.sum(1)

    def _chances_of(self, outcomes: GameStates, over: Tensor, rows: Tensor) -> Tensor:
        chances = rows.new_zeros((len(rows), self.env.deals), dtype=torch.float64)
        self._chances(len(rows), outcomes, over, rows, chances)
        return chances

    def _simulate(
        self, positions: GameStates, moves: Tensor, samples: Tensor, deeper: bool
    ) -> tuple[GameStates, Tensor, Tensor, Tensor]:
        """Outcomes, their rewards and endings, and how many samples each one's move needs."""
        outcomes = GameStates(self.env, len(moves), moves.device)
        kinds = torch.float64, torch.bool, torch.int64
        rewards, ended, needed = (torch.zeros_like(moves, dtype=kind) for kind in kinds)
        self._play(len(moves), positions, moves, samples, deeper, outcomes, rewards, ended, needed)
        return outcomes, rewards, ended, needed

    def observe(self, games: GameStates, ended: Tensor | None = None) -> Tensor:
        """Their afterstates, or for positions, those that they were dealt from."""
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
        if moves[row] == NO_MOVE:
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
        else:
            ended[row] = True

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
