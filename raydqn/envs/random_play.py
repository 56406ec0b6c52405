"""Random legal play of a batch on the CPU, and what it saw."""

import math
import time
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from raydqn.base.errors import RaydqnError
from raydqn.base.seeds import TRAINING_SEEDS
from raydqn.envs.clock import ClockFinder
from raydqn.envs.shown import unpacked
from raydqn.kernels.batch import Batch
from raydqn.kernels.episodes import Seeds
from raydqn.kernels.spaces import Mixed

STEPS = 1024
Bias = Literal["random", "steady"] | None
_RELUCTANCE = 1e-9  # a steady lane's liking for the other options, in case its own is not legal


@dataclass(frozen=True)
class RandomPlay:
    rewards: np.ndarray  # (step, lane)
    actions: np.ndarray  # zeros, unless an action is one integer
    ended: np.ndarray
    truncated: np.ndarray
    absent: np.ndarray  # an agent that had left the game
    low: np.ndarray  # (lane, element of the stored observation)
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    steps_per_s: float  # of the environments alone
    shows_clock: bool

    @property
    def is_cut(self) -> bool:
        return len(self.rewards) < STEPS

    @property
    def ages(self) -> np.ndarray:
        """For each reward, the steps before it in its episode."""
        ages = np.zeros(self.rewards.shape, int)
        for step in range(1, len(ages)):
            ages[step] = (ages[step - 1] + 1) * ~self.ended[step - 1]
        return ages


def random_actions(
    envs: Batch, generator: np.random.Generator, preferences: np.ndarray | float = 1
) -> torch.Tensor:
    """Legal actions, in proportion to `preferences`. A lane that has none gets -1."""
    return torch.from_numpy(envs.spaces.action.sample(generator, envs.legal_actions(), preferences))


def play_randomly(
    envs: Batch, bias: Bias = None, seconds: float = math.inf, steps: int = STEPS
) -> RandomPlay:
    """Always the same games, from the seeds of training, though `seconds` may cut them short.

    With a `bias`, each lane has its own liking for each action, so that some play better. A steady
    lane keeps to one option of each choice.
    """
    generator = np.random.default_rng(0)
    preferences = envs.spaces.action.likings(generator, envs.lanes) if bias else np.ones(1)
    if bias == "steady":
        lanes = np.arange(envs.lanes)
        for span in envs.spaces.action.spans:
            options = preferences[:, span]
            options *= _RELUCTANCE
            options[lanes, lanes * options.shape[1] // len(lanes)] = 1
    envs.reset(Seeds(TRAINING_SEEDS.start, len(TRAINING_SEEDS)))
    low = high = mean = _numbers(envs, envs.obs).astype(float)
    squares = np.zeros_like(mean)
    rewards = np.zeros((steps, envs.lanes))
    ended, truncated, absent = np.zeros((3, *rewards.shape), bool)
    chosen, ages = np.zeros(rewards.shape, int), np.zeros(envs.lanes, int)
    clock = ClockFinder(mean, steps)
    deadline, durations = math.inf, []
    for step in range(steps):
        actions, began = random_actions(envs, generator, preferences), time.perf_counter()
        envs.step(actions)
        durations.append(time.perf_counter() - began)
        rewards[step], truncated[step] = envs.reward.numpy(), envs.truncated.numpy()
        ended[step] = envs.terminated.numpy() | truncated[step]
        absent[step] = envs.absent.numpy() if envs.serves_agents else False
        seen = _numbers(envs, envs.obs)
        if not all(np.isfinite(x).all() for x in (seen, envs.next_obs.numpy(), rewards[step])):
            raise RaydqnError("random play gave a NaN or an infinity; see raydqn check")
        chosen[step] = actions.numpy().clip(0) if envs.spaces.action.is_single else 0
        goes_on = ~envs.terminated.numpy()  # an ending's observation may be anything
        clock.see(ages[goes_on] + 1, _numbers(envs, envs.next_obs)[goes_on])
        ages = (ages + 1) * ~ended[step]
        low, high, change = np.minimum(low, seen), np.maximum(high, seen), seen - mean
        mean = mean + change / (step + 2)
        squares += change * (seen - mean)
        if (now := time.perf_counter()) > (deadline := min(deadline, now + seconds)):
            break  # the clock starts after the first step, which may compile
    played, speed = len(durations), envs.lanes / float(np.mean(durations[1:]))
    variance = squares / (played + 1)
    by_step = (rewards[:played], chosen[:played], ended[:played], truncated[:played])
    return RandomPlay(
        *by_step, absent[:played], low, high, mean, variance, speed, clock.has_found()
    )


def _numbers(envs: Batch, stored: torch.Tensor) -> np.ndarray:
    space = envs.spaces.observation
    return unpacked(stored.numpy(), space) if isinstance(space, Mixed) else stored.numpy()
