"""Freezes a policy: saved, read back, fingerprinted, and with outputs that it must reproduce."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from raydqn.base.errors import RaydqnError
from raydqn.checkpoints import Checkpoint
from raydqn.learner.policy import Policy
from raydqn.runs.stored.policies import open_policy

_TOLERANCE = 1e-3  # another machine may round differently


def freeze(
    source: Path, path: Path, config: dict[str, Any], fixtures: np.ndarray
) -> dict[str, Any]:
    """Store the policy in `source` under `config`, and return its golden record."""
    frozen = replace(Checkpoint.read(source).policy_only(), config=config)
    frozen.save(path)
    if fingerprint(Checkpoint.read(path)) != fingerprint(frozen):
        raise RaydqnError(f"{path} does not read back as it was written")
    logits = _logits(open_policy(path)[0], fixtures)
    return {"fingerprint": fingerprint(frozen), "logits": logits.tolist()}


def thaw(path: Path, golden: Mapping[str, Any], fixtures: np.ndarray) -> Policy:
    """The frozen policy, if its weights and the code that runs them still give the same."""
    policy = open_policy(path)[0]
    same = np.allclose(_logits(policy, fixtures), golden["logits"], _TOLERANCE, _TOLERANCE)
    if not same or fingerprint(Checkpoint.read(path)) != golden["fingerprint"]:
        raise RaydqnError(f"{path} no longer gives its golden output")
    return policy


def fingerprint(checkpoint: Checkpoint) -> str:
    """The SHA-256 of the weights alone."""
    digest = hashlib.sha256()
    for name, array in sorted(checkpoint.tensors.items()):
        digest.update(f"{name}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def _logits(policy: Policy, stored: np.ndarray) -> np.ndarray:
    return policy.stored_scores(torch.from_numpy(stored)).numpy()
