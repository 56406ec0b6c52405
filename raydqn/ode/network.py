"""A trained step policy in NumPy: torch would take longer to call than a step takes."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from raydqn.base.errors import RaydqnError
from raydqn.checkpoints import POLICY_PREFIX, Checkpoint, find_policy
from raydqn.kernels.envs.ode import OdeStep
from raydqn.kernels.spaces import Spaces
from raydqn.learner.numpy_activations import ACTIVATIONS

Choose = Callable[[list[float]], int]


def check_spaces(spaces: Spaces | None, policy: str | Path) -> None:
    if spaces != Spaces(OdeStep.observation, OdeStep.actions):
        raise RaydqnError(f"{policy} is not a policy for the ode environment")


def chooser(policy: str | Path, trust_code: bool = False) -> Choose:
    """The greedy action for a list of features."""
    path = find_policy(policy)
    return _load(path.absolute(), path.exists() and path.stat().st_mtime_ns, trust_code)


@lru_cache(maxsize=8)
def _load(path: Path, _version: int, trust_code: bool) -> Choose:
    checkpoint = Checkpoint.read(path)
    check_spaces(Spaces.from_json(checkpoint.spaces) if checkpoint.spaces else None, path)
    config = checkpoint.config["network"]
    names = config["activation"]
    unusual = config.get("module") or config["attention"] or config["normalization"] != "none"
    remembers = config.get("history") or config.get("memory")  # which `act` refuses
    if unusual or remembers or not set(names) <= set(ACTIVATIONS):
        from raydqn.runs.scoring.evaluation import load

        policy = load(path, trust_code=trust_code)
        return lambda features: int(policy.act([features])[0])

    def layer(index: int) -> tuple[np.ndarray, np.ndarray]:
        prefix, tensors = f"{POLICY_PREFIX}layers.{index}", checkpoint.tensors
        return tensors[f"{prefix}.weight"].astype("f4"), tensors[f"{prefix}.bias"].astype("f4")

    depth = len(config["hidden"])
    hidden = [(*layer(index), ACTIVATIONS[names[index % len(names)]]) for index in range(depth)]
    # A dueling head's last row is the value, which is the same for all actions.
    head, offset = (part[: OdeStep.actions] for part in layer(depth))

    def choose(features: list[float]) -> int:
        x = np.array(features, "f4")
        for weight, bias, activation in hidden:
            x = activation(weight.dot(x) + bias)
        return int((head.dot(x) + offset).argmax())

    return choose
