"""Many games of one environment, stepped together on a device."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from raydqn.base.errors import unknown
from raydqn.base.seeds import ALL_SEEDS
from raydqn.kernels.compiler import Table, kernel
from raydqn.kernels.environment import Act, Environment, declared_state, spaces_of
from raydqn.kernels.intrinsics import attributes
from raydqn.kernels.records import copy_array, torch_dtype
from raydqn.kernels.spaces import Spaces, get_flag

_TOTALS = ("episodes", "return", "return_squared", "length")


@dataclass(frozen=True)
class Seeds:
    """Lane `i` plays its episode `k` with seed `first + (start + i + k * stride) % count`."""

    first: int = 0
    count: int = len(ALL_SEEDS)
    start: int = 0
    stride: int = 0  # 0 means the number of lanes; batches that share a job give their sum


class Batch:
    """The arrays through which roles see any batch of environments. They never move in memory.

    A step that ends an episode starts the next one: `obs` and `mask` are then the new episode's,
    while `next_obs` and `next_mask` always hold what the action itself led to.
    """

    evaluation_episodes = 100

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
        self.total_names = (*_TOTALS, *tracked)
        self.totals = self._zeros("float64", len(self.total_names))  # over finished episodes

    def reset(self, seeds: Seeds, episodes: int | None = None) -> None:
        """Start again. Given `episodes`, only that many are played: the first of `seeds`."""
        raise NotImplementedError

    def step(self, actions: torch.Tensor) -> None:
        raise NotImplementedError

    def report(self, act: Act) -> dict[str, float]:
        """The environment's own figures for a policy."""
        return {}

    def take_totals(
        self, read: Callable[[torch.Tensor], list[float]] = torch.Tensor.tolist
    ) -> dict[str, float]:
        """Sums over the episodes that have ended since the last call."""
        sums = read(self.totals.sum(0))
        self.totals.zero_()
        return dict(zip(self.total_names, sums, strict=True))

    def _zeros(self, dtype: Any, *shape: int) -> torch.Tensor:
        return torch.zeros((self.lanes, *shape), dtype=torch_dtype(dtype), device=self.device)


class Games(Table):
    """A column for each attribute that the environment declares with `state`."""

    def __init__(self, env: Environment, lanes: int, device: torch.device | str) -> None:
        self._prototype = env
        fields = declared_state(env)
        sizes = [
            -(-field.dtype.itemsize * math.prod(field.shape) // 8) for field in fields.values()
        ]
        # Each game's state is contiguous, so that it can be cleared, copied and stored whole.
        # Views of fewer than two rows would get other strides, which compiled code relies on.
        block = torch.zeros((max(lanes, 2), sum(sizes)), dtype=torch.int64, device=device)
        self._words = block[:lanes]
        for (name, field), words in zip(fields.items(), block.split(sizes, 1), strict=True):
            flat = words.view(torch_dtype(field.dtype))[:, : math.prod(field.shape)]
            column = flat.unflatten(1, field.shape) if field.shape else flat[:, 0]
            setattr(self, name, column[:lanes])
        self._layout = (id(env), self._words.device)

    def __len__(self) -> int:
        return len(self._words)


class CompiledBatch(Batch):
    """An `Environment`, compiled. A lane that has played its last episode stands still."""

    def __init__(self, env: Environment, lanes: int, device: torch.device | str) -> None:
        super().__init__(spaces_of(env), lanes, device, tuple(env.tracked))
        self.env = env
        self.evaluation_episodes = env.evaluation_episodes
        self.games = Games(env, lanes, device)
        for name in env.tracked.values():
            if name not in declared_state(env):
                raise unknown("state attribute in `tracked`:", name, declared_state(env))
        self._tracked = tuple(env.tracked.values())
        self._masks_apart = self.spaces.mask_bytes > 0
        self._return = self._zeros("float64")
        self._episode = self._zeros("int64")  # the place of each lane's episode in the seeds
        self._plan = torch.zeros(5, dtype=torch.int64, device=device)

    def reset(self, seeds: Seeds, episodes: int | None = None) -> None:
        plan = (
            seeds.first,
            seeds.count,
            seeds.start,
            seeds.stride or self.lanes,
            episodes or 2**62,
        )
        self._plan.copy_(torch.tensor(plan))
        self.totals.zero_()
        self._reset(self.lanes)

    def step(self, actions: torch.Tensor) -> None:
        self._step(self.lanes, actions)

    def playing(self) -> torch.Tensor:
        """The lanes that have not played their last episode."""
        return (self._episode < self._plan[4]).nonzero()[:, 0]

    def report(self, act: Act) -> dict[str, float]:
        return self.env.report(act)

    @kernel
    def _reset(self, lane: int) -> None:
        self._episode[lane] = lane
        self.begin(lane)

    @kernel
    def _step(self, lane: int, actions: torch.Tensor) -> None:
        self.move(lane, actions[lane])

    # The methods below run inside kernels.

    def move(self, lane: int, action: Any) -> None:
        """Play one action, and start the next episode if it ends this one."""
        if self._episode[lane] >= self._plan[4]:
            return
        self.advance(lane, action)
        if self.terminated[lane] or self.truncated[lane]:
            self.finish(lane)
            if self._episode[lane] < self._plan[4]:
                self.begin(lane)

    def begin(self, lane: int) -> None:
        """Start the lane's current episode."""
        game = self.games[lane]
        game._words[:] = 0
        game.seed = self._plan[0] + (self._plan[2] + self._episode[lane]) % self._plan[1]
        game.reset()
        self._return[lane] = 0
        self.show(lane)

    def advance(self, lane: int, action: Any) -> None:
        """Play one action, and start nothing new."""
        game = self.games[lane]
        if action < 0 or action >= game.actions or not is_legal(self.mask, lane, action):
            raise ValueError("an illegal action was played, or no action was legal")
        reward, terminated = game.step(action)
        game.steps += 1
        self.reward[lane] = reward
        self.terminated[lane] = bool(terminated)
        self.truncated[lane] = not terminated and game.steps >= game.max_steps
        self._return[lane] += reward
        self.show(lane)
        copy_array(self.next_obs[lane], self.obs[lane])
        if self._masks_apart:
            copy_array(self.next_mask[lane], self.mask[lane])

    def finish(self, lane: int) -> None:
        """Count the episode that has ended, and turn to the next."""
        game, totals, total = self.games[lane], self.totals[lane], self._return[lane]
        totals[0] += 1
        totals[1] += total
        totals[2] += total * total
        totals[3] += game.steps
        if self._tracked:
            for index, value in enumerate(attributes(game, self._tracked)):
                totals[4 + index] += value
        self._episode[lane] += self._plan[3]

    def show(self, lane: int) -> None:
        """Write the lane's observation and mask."""
        game = self.games[lane]
        game.observe(self.obs[lane])
        if self._masks_apart:
            for byte in range(len(self.mask[lane])):
                bits = 0
                for action in range(8 * byte, min(8 * byte + 8, game.actions)):
                    bits |= bool(game.legal(action)) << (action & 7)
                self.mask[lane, byte] = bits


def is_legal(masks: Any, row: int, action: Any) -> bool:
    return masks is None or get_flag(masks[row], action)


def summarize(totals: Mapping[str, float]) -> dict[str, float]:
    """Means, and the 95% interval of the mean return, from totals over episodes."""
    episodes = totals.get("episodes", 0)
    if not episodes:
        return {}
    means = {name: total / episodes for name, total in totals.items()}
    variance = max(means["return_squared"] - means["return"] ** 2, 0) / max(episodes - 1, 1)
    return {
        "episodes": round(episodes),
        "return_mean": means["return"],
        "return_ci95": 1.96 * variance**0.5,
        "length_mean": means["length"],
        **{name: mean for name, mean in means.items() if name not in _TOTALS},
    }
