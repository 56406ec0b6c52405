"""What a POLICY can be: a stored policy, a folder of seeds, a user's function, or `random`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from raydqn.base.errors import RaydqnError
from raydqn.base.imports import import_object
from raydqn.base.passwords import without_passwords
from raydqn.base.storage import is_uri
from raydqn.base.values import plain_settings
from raydqn.checkpoints import Checkpoint, find_policy
from raydqn.config.schema import Config
from raydqn.config.settings import build, flatten
from raydqn.envs.gym_make import is_gym
from raydqn.envs.lookup import make_batch
from raydqn.kernels.batch import Batch
from raydqn.kernels.environment import Act
from raydqn.learner.play import Greedy, Player
from raydqn.learner.policy import Policy
from raydqn.learner.rules import RulePlayer, random_player
from raydqn.runs.folder import Run, runs_in
from raydqn.runs.stored.keeping import apart_from_the_seed, differences
from raydqn.runs.stored.policies import open_playable

Reference = str | Path | Act
RANDOM = "random"
_MOST_NAMED = 4  # of the settings in which two runs differ
_log = logging.getLogger("raydqn")


@dataclass(frozen=True)
class Entrant:
    """One player, with the game that it is to play."""

    name: str
    config: Config
    policy: Policy | None = None
    rule: Act | None = None  # with neither, it plays at random
    stored: Mapping[str, Any] = field(default_factory=dict)  # the config that trained the policy
    runs: Sequence[Path] = ()  # for a folder of seeds; the policy takes their weights in turn

    @property
    def is_random(self) -> bool:
        return not (self.policy or self.rule)

    def each_seed(self) -> Iterator[str]:
        """Become each run of a folder of seeds in turn, and yield its name."""
        if not (self.runs and self.policy):
            yield self.name
            return
        for path in self.runs:
            self.policy.take(Checkpoint.read(find_policy(path)).policy_weights())
            yield str(path)

    def batch(self, lanes: int, device: torch.device | str) -> Batch:
        where = device if self.policy else "cpu"
        return make_batch(self.config.env, self.config.options, lanes, where)

    def player(self, envs: Batch) -> Player:
        if self.policy:
            return Greedy(envs, self.policy)
        return RulePlayer(envs, self.rule) if self.rule else random_player(envs)


def is_stored(reference: Reference) -> bool:
    if callable(reference):
        return False
    text = str(reference)
    if isinstance(reference, Path) or is_uri(text) or Path(text).expanduser().exists():
        return True
    return text.startswith("builtin:") or not (text == RANDOM or ":" in text)


def name_of(reference: Reference) -> str:
    if callable(reference):
        return getattr(reference, "__name__", type(reference).__name__)
    return without_passwords(str(reference))


def seeds_in(reference: Reference) -> list[Path]:
    """The runs in a folder of seeds. Any other player has none."""
    runs = runs_in(Path(str(reference))) if is_stored(reference) else []
    if not runs:
        return []
    scored = [run for run in runs if run.checkpoint("best").exists()]
    if not scored:
        raise RaydqnError(f"no run in {reference} has a best checkpoint yet")
    if len(scored) < len(runs):
        names = ", ".join(run.path.name for run in runs if run not in scored)
        _log.warning(
            "%s of %s never reached a score, so the mean leaves out the worst", names, reference
        )
    _require_alike(scored, str(reference))
    return [run.path for run in scored]


def open_entrant(
    reference: Reference,
    env: Any = None,
    options: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Entrant:
    """A stored policy knows its game. Any other player needs `env`."""
    name = name_of(reference)
    if name.endswith(".py"):
        raise RaydqnError(f"name the rule that is to play, as in {name}:function")
    if not callable(reference) and is_stored(reference):
        policy, config, stored = open_playable(reference, env, options, trust_code)
        return Entrant(name, config, policy, stored=stored)
    if not env:
        raise RaydqnError(f"{name} needs an environment to play; name it with --env")
    config = build(Config, plain_settings(flatten({"env": env, "options": options or {}})))
    if is_gym(config.env):  # the original is what counts, as it is for a stored policy
        config = replace(config, options={"compile": False, **config.options})
    if reference == RANDOM:
        return Entrant(name, config)
    if isinstance(reference, Policy):
        if reference.state_size:
            raise RaydqnError("a policy that remembers is played from its run folder or checkpoint")
        return Entrant(name, config, rule=reference.act)
    rule = reference if callable(reference) else import_object(str(reference))
    if not callable(rule):
        raise RaydqnError(f"{name} is not a function of (observations, mask)")
    return Entrant(name, config, rule=rule)


def open_seeds(
    reference: Reference,
    runs: Sequence[Path],
    env: Any,
    options: Mapping[str, Any] | None,
    trust_code: bool,
) -> Entrant:
    """`open_entrant`, where `runs` are the `seeds_in` the reference."""
    first = open_entrant(runs[0] if runs else reference, env, options, trust_code)
    return replace(first, name=name_of(reference), runs=runs)


def _require_alike(runs: list[Run], folder: str) -> None:
    """A sweep's folder, say, holds runs that are not samples of one method."""
    first, *others = (Checkpoint.read(run.checkpoint("best")).config for run in runs)
    for run, other in zip(runs[1:], others, strict=True):
        if apart_from_the_seed(other) == apart_from_the_seed(first):
            continue
        unlike = [key for key in differences(first, other) if "." in key or key in ("env", "algo")]
        if unlike:
            named = ", ".join(unlike[:_MOST_NAMED]) + (" and more" if unlike[_MOST_NAMED:] else "")
            raise RaydqnError(
                f"{folder} is not a folder of seeds: {runs[0].path.name} and {run.path.name} "
                f"differ in {named}; give them to raydqn compare one by one"
            )
