"""An `Environment` that is not compiled, stepped game by game as ordinary Python."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from raydqn.base.errors import RaydqnError, describe
from raydqn.envs.plain_play import advance, advance_agents, look
from raydqn.envs.shown import as_stored
from raydqn.kernels.batch import Batch
from raydqn.kernels.environment import Act, Environment, blank, spaces_of
from raydqn.kernels.fields import members
from raydqn.kernels.spaces import Mixed

_MOST_COPIED_BYTES = 2**20  # a larger array, such as a table of prices, is shared by all games


class PlainBatch(Batch):
    """Each lane has its own copy of the environment, so any of its attributes may change."""

    def __init__(self, env: Environment, games: int) -> None:
        super().__init__(spaces := spaces_of(env), games * spaces.agents, "cpu", tuple(env.tracked))
        self.env = env
        arrays = [item for item in members(env).values() if isinstance(item, np.ndarray)]
        shared = {id(array): array for array in arrays if array.nbytes > _MOST_COPIED_BYTES}
        self.games = [copy.deepcopy(env, dict(shared)) for _ in range(games)]
        self._episodes = self.episodes.for_plain_python()

    def begin_games(self, count: int) -> None:
        for lane in range(count):
            self._begin(lane)

    def step(self, actions: torch.Tensor) -> None:
        chosen, ended = actions.tolist(), []
        for lane in self.episodes.playing().tolist():
            with _blamed(game := self.games[lane]):
                if not self.spaces.action.exists(chosen[lane]):
                    raise ValueError("no action is legal, but the game has not ended")
                reward, terminated = advance(game, self.spaces.action.given(chosen[lane]))
                self._show(lane)
                is_cut = game.steps >= game.max_steps or self._episodes.runs_away(reward)
                truncated = not terminated and is_cut
                self.reward.numpy()[lane], self.terminated.numpy()[lane] = reward, terminated
                self.truncated.numpy()[lane] = truncated
                if self.turns is not None:
                    reward = self.turns.advance(lane, game, reward, terminated)
                self._episodes.returns[lane] += reward
                if terminated or truncated:
                    self._finish(lane)
                    ended.append(lane)
        self._go_on(ended)

    def _go_on(self, ended: list[int]) -> None:
        self.next_obs.copy_(self.obs)
        if self.spaces.mask_bytes:
            self.next_mask.copy_(self.mask)
        for lane in filter(self._episodes.remain, ended):
            self._begin(lane)

    def render(self, lane: int) -> str:
        return self.games[lane].render()

    def report(self, act: Act) -> dict[str, float]:
        return self.env.report(act)

    def _begin(self, lane: int) -> None:
        self.games[lane] = game = blank(self.games[lane])
        game.seed = int(self._episodes.begin(lane))
        with _blamed(game):
            game.reset()
            if self.turns is not None:
                self.turns.begin(lane, game)
            self._show(lane)

    def _finish(self, lane: int) -> None:
        game = self.games[lane]
        self._episodes.finish(lane, game.steps)
        for index, name in enumerate(game.tracked.values()):
            self._episodes.track(lane, index, getattr(game, name))

    def _show(self, lane: int) -> None:
        self._store(lane, *look(self.games[lane], self.spaces.action))

    def _store(self, lane: int, observation: np.ndarray, mask: np.ndarray) -> None:
        if isinstance(self.spaces.observation, Mixed) and not np.isfinite(observation).all():
            raise ValueError("the observation holds a NaN or an infinity")
        self.obs.numpy()[lane] = as_stored(observation[None], self.spaces.observation)[0]
        if self.spaces.mask_bytes:
            self.mask.numpy()[lane] = np.packbits(mask, bitorder="little")


class PlainAgentBatch(PlainBatch):
    serves_agents = True

    def step(self, actions: torch.Tensor) -> None:
        ended, given = [], (self.absent, self.gone, self.reward, self.terminated, self.truncated)
        for index in self.episodes.playing().tolist():
            lanes = slice(index * self.spaces.agents, (index + 1) * self.spaces.agents)
            absent, gone, reward, terminated, truncated = (t.numpy()[lanes] for t in given)
            rows, absent[:] = actions.numpy()[lanes].copy(), gone
            rows[absent] = 0
            with _blamed(game := self.games[index]):
                if not all(map(self.spaces.action.exists, rows)):
                    raise ValueError("no action is legal, but the game has not ended")
                rewards, endings = advance_agents(game, self.spaces.action, rows)
                self._show(index)
            reward[:] = rewards = np.where(absent, 0, rewards)
            terminated[:] = gone[:] = absent | (endings != 0)
            truncated[:] = ~terminated & (game.steps >= game.max_steps)
            self._episodes.returns[index] += rewards.mean()
            if (terminated | truncated).all():
                self._finish(index)
                ended.append(index)
        self._go_on(ended)
        if self.mask is not None:  # so that a policy still finds an action
            all_legal = np.packbits(np.ones(self.spaces.actions, bool), bitorder="little")
            self.mask.numpy()[self.gone.numpy()] = all_legal

    def _begin(self, index: int) -> None:
        self.gone.view(self.game_count, -1)[index] = False
        super()._begin(index)

    def _show(self, index: int) -> None:
        for agent in np.flatnonzero(~self.gone.view(self.game_count, -1)[index].numpy()).tolist():
            seen = look(self.games[index], self.spaces.action, agent)
            self._store(index * self.spaces.agents + agent, *seen)


@contextmanager
def _blamed(game: Environment) -> Iterator[None]:
    try:
        yield
    except RaydqnError:
        raise
    except Exception as error:
        raise RaydqnError(f"{describe(error)} (in the game of seed {game.seed})") from error
