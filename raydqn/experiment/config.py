"""The settings in an experiment's TOML file."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

from raydqn.base.errors import RaydqnError
from raydqn.base.options import option
from raydqn.base.seeds import ALL_SEEDS

_LAST_SEED = ALL_SEEDS[-1]
_MOST_GAMES = 2**16


@dataclass(frozen=True)
class SeedRanges:
    """Each is a first and a last seed."""

    training: tuple[int, ...] = option((0x30000000, _LAST_SEED), "before the freeze", 0, _LAST_SEED)
    evaluation: tuple[int, ...] = option((0x20000000, 0x2FFFFFFF), "for the gate", 0, _LAST_SEED)
    protected: tuple[int, ...] = option((0, 0x1FFFFFFF), "that no stage may play", 0, _LAST_SEED)

    def __post_init__(self) -> None:
        for name, bounds in vars(self).items():
            if len(bounds) != 2 or bounds[0] > bounds[1]:
                raise RaydqnError(f"seeds.{name} must be a first and a last seed, in that order")
        ordered = sorted(vars(self), key=lambda name: getattr(self, name))
        for lower, upper in pairwise(ordered):
            if getattr(self, lower)[1] >= getattr(self, upper)[0]:
                raise RaydqnError(f"seeds.{lower} and seeds.{upper} overlap")

    def require(self, name: str, key: str, first: int, count: int) -> None:
        """Refuse the `count` seeds from the setting `key`, unless all lie in the range `name`."""
        low, high = getattr(self, name)
        if not low <= first <= high - count + 1:
            raise RaydqnError(
                f"the seeds from {key}, {first:#x} to {first + count - 1:#x}, are not all in "
                f"seeds.{name}, {low:#x} to {high:#x}"
            )


@dataclass(frozen=True)
class Limits:
    seconds: float = option(3600.0, "wall time, over all stages and all starts", 0)
    training_seconds: float = option(600.0, "training time of all runs together", 0)
    memory_gib: float = option(64.0, "of the process and its children, with its GPU memory", 0)


@dataclass(frozen=True)
class PlayerConfig:
    player: str = option("", "a player's class as file.py:Name or module:Name, or a stored policy")
    games: int = option(64, "how many it plays", 2, _MOST_GAMES)
    first_seed: int = option(0x30000000, "of those games", 0, _LAST_SEED)
    max_steps: int = option(1000, "at which a game is cut off", 1, 2**20)


@dataclass(frozen=True)
class Curriculum:
    states: int = option(4096, "distinct states kept from the oracle's games", 2, 2**18)
    after_steps: int = option(50, "states earlier in a game are left out", 0)
    share: float = option(0.5, "of training episodes that start from these states", 0, 1)


@dataclass(frozen=True)
class Admission:
    match: tuple[str, ...] = option((), "attributes of the game on which a pair's states agree")
    positives: int = option(0, "oracle states to match, if more than the curriculum", 0, 2**20)
    pairs: int = option(3000, "the fewest pairs", 2)
    auc: float = option(0.9, "least held-out AUC, in both folds", 0, 1)
    ranking: float = option(0.9, "least share of held-out pairs in the right order", 0, 1)


@dataclass(frozen=True)
class Gate:
    games: int = option(2048, "that each player plays", 4, _MOST_GAMES)
    first_seed: int = option(0x20000000, "of those games", 0, _LAST_SEED)
    max_steps: int = option(1000, "at which a game is cut off", 1, 2**20)
    score: str = option("return", "the figure of a game that counts as its score")


@dataclass(frozen=True)
class ExperimentConfig:
    env: str = option("", "a Restartable environment: a built-in name, file.py:Name or module:Name")
    device: Literal["auto", "cpu", "cuda"] = option("auto", "where every stage runs")
    seed: int = option(0, "of the sampling, the first weights and the training", 0, 2**52)
    control: bool = option(True, "also run the shaped stage with no shaping")
    pins: tuple[str, ...] = option((), "input files and their SHA-256, as lines of sha256sum")
    seeds: SeedRanges = field(default_factory=SeedRanges)
    limits: Limits = field(default_factory=Limits)
    oracle: PlayerConfig = field(default_factory=PlayerConfig)
    baseline: PlayerConfig = field(default_factory=PlayerConfig)
    curriculum: Curriculum = field(default_factory=Curriculum)
    admission: Admission = field(default_factory=Admission)
    gate: Gate = field(default_factory=Gate)
    oracle_options: dict[str, Any] = field(default_factory=dict)  # for the player's class
    baseline_options: dict[str, Any] = field(default_factory=dict)
    train: dict[str, Any] = field(default_factory=dict)  # settings of `raydqn train`, for all runs
    inherited: dict[str, Any] = field(default_factory=dict)  # and for one stage alone
    shaped: dict[str, Any] = field(default_factory=dict)
    floors: dict[str, Any] = field(default_factory=dict)  # the least that each measure may be
