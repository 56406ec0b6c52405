"""Many games of one environment, stepped together on a device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from raydqn.base.errors import RaydqnError, unknown
from raydqn.kernels.compiler import kernel
from raydqn.kernels.declarations import write_mask
from raydqn.kernels.environment import Act, Environment, needs_clearing, spaces_of
from raydqn.kernels.episodes import Episodes, Seeds
from raydqn.kernels.fields import own_state
from raydqn.kernels.intrinsics import attributes
from raydqn.kernels.mixed import MixedWriter, is_drafted
from raydqn.kernels.named import Named
from raydqn.kernels.parties import has_agents
from raydqn.kernels.records import copy_array, torch_dtype
from raydqn.kernels.spaces import Mixed, Spaces, get_flag
from raydqn.kernels.states import GameStates, Viewer
from raydqn.kernels.turns import Turns


class Batch:
    """The arrays through which roles see any batch of environments. They never move in memory.

    A step that ends an episode starts the next one: `obs` and `mask` are then the new episode's,
    while `next_obs` and `next_mask` always hold what the action itself led to.

    A game with agents has a lane for each, side by side, and one row in `episodes`. An agent that
    is `gone` waits for the next game. Its steps meanwhile are `absent`: they are endings without a
    reward, and nothing may be learned from them.
    """

    evaluation_episodes = 100
    serves_agents = False

    def __init__(
        self, spaces: Spaces, lanes: int, device: torch.device | str, tracked: tuple[str, ...] = ()
    ) -> None:
        self.spaces = spaces
        self.lanes = lanes
        self.device = torch.device(device)
        self.obs = self._zeros(spaces.observation.dtype, spaces.observation.size)
        self.next_obs = self._zeros(spaces.observation.dtype, spaces.observation.size)
        self.mask: Any = None  # packed flags, where some actions can be illegal
        self.next_mask: Any = None
        if spaces.observation_is_mask:
            self.mask, self.next_mask = self.obs, self.next_obs
        elif spaces.masked:
            self.mask, self.next_mask = (self._zeros("uint8", spaces.mask_bytes) for _ in range(2))
        self.reward = self._zeros("float32")
        self.terminated = self._zeros("bool")
        self.truncated = self._zeros("bool")
        self.game_count = lanes // spaces.agents
        self.episodes = Episodes(self.game_count, self.device, tracked)
        self.turns: Any = Turns(lanes, self.device) if spaces.players == 2 else None
        self.gone: Any = self._zeros("bool") if self.serves_agents else None
        self.absent: Any = self._zeros("bool") if self.serves_agents else None

    def reset(self, seeds: Seeds, episodes: int | None = None) -> None:
        """Start again. Given `episodes`, only that many are played: the first of `seeds`."""
        self.episodes.schedule(seeds, episodes)
        self.begin_games(self.game_count)

    def begin_games(self, count: int) -> None:
        """Play the current episodes of the first `count` games from their start."""
        raise NotImplementedError

    def new_actions(self) -> torch.Tensor:
        """Room for what `step` takes: an integer or a row for each lane (`kernels/actions.py`)."""
        return self._zeros(self.spaces.action.dtype, *self.spaces.action.shape)

    def step(self, actions: torch.Tensor) -> None:
        raise NotImplementedError

    def render(self, lane: int) -> str | np.ndarray:
        """The lane's game as text, which may have ANSI colours, or as RGB pixels."""
        raise NotImplementedError

    def report(self, act: Act) -> dict[str, float]:
        """The environment's own figures for a policy."""
        return {}

    def playing(self) -> torch.Tensor:
        """The lanes whose next action counts."""
        games = self.episodes.playing()
        if self.gone is None:
            return games
        lanes = torch.arange(self.lanes, device=self.device).view(self.game_count, -1)[games]
        return lanes[~self.gone[lanes]]

    def legal_actions(self) -> np.ndarray:
        """A bool for each lane and action, or option of a choice, on the host."""
        if self.mask is None:
            return np.ones((self.lanes, self.spaces.actions), bool)
        return np.unpackbits(self.mask.cpu().numpy(), 1, self.spaces.actions, "little").view(bool)

    def take_totals(
        self, read: Callable[[torch.Tensor], list[float]] = torch.Tensor.tolist
    ) -> dict[str, float]:
        """Sums over the episodes that have ended since the last call."""
        sums = read(self.episodes.totals.sum(0))
        self.episodes.totals.zero_()
        return dict(zip(self.episodes.names, sums, strict=True))

    def continuation(self, lane: int) -> float:
        """In a kernel: what the value of `next_obs` is worth to the one who acted."""
        if self.terminated[lane]:
            return 0.0
        return -1.0 if self.turns is not None and self.turns.passed[lane] else 1.0

    def is_out_of_time(self, lane: int) -> bool:
        """In a kernel: whether the time limit has cut the game, and not a runaway cost."""
        return bool(self.truncated[lane]) and not self.episodes.runs_away(self.reward[lane])

    def _zeros(self, dtype: Any, *shape: int) -> torch.Tensor:
        return torch.zeros((self.lanes, *shape), dtype=torch_dtype(dtype), device=self.device)


class CompiledBatch(Batch):
    """An `Environment`, compiled. A lane that has played its last episode stands still."""

    _may_draft = True  # in a thread's own memory, which the rest of a warp could not write

    def __init__(self, env: Environment, lanes: int, device: torch.device | str) -> None:
        super().__init__(spaces_of(env), lanes, device, tuple(env.tracked))
        if has_agents(env) and not self.serves_agents:
            raise RaydqnError(
                f"{type(env).__name__} has agents, and this needs a game with one action a step; "
                "raydqn.parallel_env gives it PettingZoo's interface"
            )
        self.env = env
        self.evaluation_episodes = env.evaluation_episodes
        self.games = GameStates(env, self.game_count, device)
        for name in env.tracked.values():
            if name not in (known := own_state(env)) and not hasattr(type(env), name):
                raise unknown("state attribute in `tracked`:", name, known)
        self._tracked = tuple(env.tracked.values())
        self._clears = needs_clearing(env.observe)
        observation = self.spaces.observation
        self._drafts = self._may_draft and is_drafted(observation, self.device)
        self._parts = None
        if isinstance(observation, Mixed):
            self._parts = MixedWriter(observation, self.obs, self._may_draft)
        self._masks_apart = self.spaces.mask_bytes > 0

    def begin_games(self, count: int) -> None:
        self._reset(count)

    def step(self, actions: torch.Tensor) -> None:
        self._step(self.game_count, actions)

    def report(self, act: Act) -> dict[str, float]:
        return self.env.report(act)

    def render(self, lane: int) -> str:
        return Viewer(self.games)(self.games._words[lane].cpu().numpy()).render()

    @kernel
    def _reset(self, lane: int) -> None:
        self.begin(lane)

    @kernel
    def _step(self, lane: int, actions: torch.Tensor) -> None:
        self.move(lane, actions[lane])

    # The methods below run inside kernels.

    def move(self, lane: int, action: Any) -> None:
        """Play one action, and start the next episode if it ends this one."""
        if not self.episodes.remain(lane):
            return
        self.advance(lane, action)
        self.replace_if_ended(lane)

    def replace_if_ended(self, lane: int) -> None:
        if self.terminated[lane] or self.truncated[lane]:
            self.finish(lane)
            if self.episodes.remain(lane):
                self.begin(lane)

    def begin(self, lane: int) -> None:
        """Start the lane's current episode."""
        self.reset_game(lane)
        self.show(lane)

    def reset_game(self, lane: int) -> None:
        game = self.games[lane]
        if not game._outlasts_episodes:
            self.games._clear(lane)
        game.seed = self.episodes.begin(lane)
        game.reset()
        if self.turns is not None:
            self.turns.begin(lane, game)

    def advance(self, lane: int, action: Any) -> None:
        """Play one action, and start nothing new."""
        game = self.games[lane]
        self.require_legal(lane, action)
        reward, terminated = game.step(self.spaces.action.given(action, Named))
        game.steps += 1
        self.reward[lane] = reward
        self.terminated[lane] = bool(terminated)
        is_cut = game._is_out_of_time(game.steps) or self.episodes.runs_away(reward)
        self.truncated[lane] = not terminated and is_cut
        if self.turns is not None:
            reward = self.turns.advance(lane, game, reward, terminated)
        self.episodes.returns[lane] += reward
        self.show_outcome(lane)

    def show_outcome(self, lane: int) -> None:
        self.show(lane)
        self.keep_outcome(lane)

    def keep_outcome(self, lane: int) -> None:
        copy_array(self.next_obs[lane], self.obs[lane])
        if self._masks_apart:
            copy_array(self.next_mask[lane], self.mask[lane])

    def require_legal(self, lane: int, action: Any) -> None:
        if not (self.spaces.action.exists(action) and self.allows(lane, action)):
            raise ValueError("an illegal action was played, or no action was legal")

    def allows(self, lane: int, action: Any) -> bool:
        space, allowed = self.spaces.action, True
        for choice in range(space.choices):
            allowed &= is_legal(self.mask, lane, space.span(choice)[0] + space.code(action, choice))
        return allowed

    def finish(self, lane: int) -> None:
        game = self.games[lane]
        self.episodes.finish(lane, game.steps)
        if self._tracked:
            for index, value in enumerate(attributes(game, self._tracked)):
                self.episodes.track(lane, index, value)

    def show(self, lane: int) -> None:
        self.write_view(lane, self.games[lane])

    def write_view(self, lane: int, game: Any) -> None:
        """Write the lane's observation and mask."""
        if self._parts is not None:
            self._parts.write(game, lane)
        elif self._drafts:
            draft: Any = np.zeros_like(self.obs[lane])
            game.observe(draft)
            self.obs[lane] = draft
        else:
            if self._clears:
                self.obs[lane] = 0
            game.observe(self.obs[lane])
        if self._masks_apart and not self.spaces.action.is_single:
            write_mask(game, self.spaces.action.placed_parts, self.mask[lane])
        elif self._masks_apart:
            for byte in range(len(self.mask[lane])):
                bits = 0
                for action in range(8 * byte, min(8 * byte + 8, self.spaces.actions)):
                    bits |= bool(game.legal(action)) << (action & 7)
                self.mask[lane, byte] = bits


def is_legal(masks: Any, row: int, action: Any) -> bool:
    return masks is None or get_flag(masks[row], action)
