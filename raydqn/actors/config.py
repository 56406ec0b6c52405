"""Settings of the rollout and replay roles."""

from dataclasses import dataclass
from typing import Literal

from raydqn.base.options import option
from raydqn.base.seeds import ALL_SEEDS, TRAINING_SEEDS

RoleDevice = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True)
class RolloutConfig:
    envs: int = option(256, "environments in each actor, or their agents", 1, 2**24)
    steps: int = option(16, "steps of every environment in each frame", 1, 4096)
    in_flight: int = option(1, "frames that an actor may send ahead of their replies", 1, 8)
    short_games: float = option(0.0, "share of the budget in which games restart early", 0, 1)
    device: RoleDevice = option("auto", "auto follows the learner")
    segments: bool = option(False, "frames and the replay hold each observation once")
    time_limit: int = option(1, "segments have room for a time limit once in so many steps", 1)
    finite_horizon: bool = option(False, "learn as if the time limit ended the game for good")
    stagger: int = option(0, "steps over which the games spread out their starts", 0)
    first_gamma: float | None = option(None, "a discount from which a run rises to its own", 0, 1)
    worst_reward: float | None = option(None, "early in a run, a lower one truncates its episode")
    first_seed: int = option(
        TRAINING_SEEDS.start, "first of the episode seeds that training uses", 0, ALL_SEEDS[-1]
    )
    seed_count: int = option(
        len(TRAINING_SEEDS), "how many such seeds there are", 1, len(ALL_SEEDS)
    )


@dataclass(frozen=True)
class ReplayConfig:
    capacity: int = option(2**18, "transitions kept", 1, 2**31)
    ratio: float = option(2.0, "samples learned for each step played", 1e-3, 1e3)
    warmup: int = option(4096, "transitions stored before learning starts", 0)
    alpha: float = option(0.6, "exponent of the priorities; 0 samples uniformly", 0, 2)
    prefetch: int = option(2, "batches that the learner asks for ahead", 1, 8)
    device: RoleDevice = option("auto", "auto follows the learner")
    save_limit_mb: int = option(1024, "a larger replay is left out of checkpoints", 0)
