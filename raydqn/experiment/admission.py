"""Fits the discriminator on matched pairs, and admits it only on what it does with unseen ones."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import rankdata

from raydqn.algorithms.gail.discriminator import Discriminator, as_examples
from raydqn.base.errors import RaydqnError
from raydqn.checkpoints import Checkpoint
from raydqn.config.settings import to_dict
from raydqn.experiment.plan import ExperimentPlan
from raydqn.experiment.states import States, folds
from raydqn.kernels.records import Records


def admit(
    plan: ExperimentPlan,
    positives: States,
    negatives: States,
    path: Path,
    watch: Callable[[], None],
) -> dict[str, Any]:
    """Train on each fold and test on the other. `path` gets the discriminator of all pairs."""
    wanted, fold = plan.config.admission, folds(positives)
    if not 0 < fold.sum() < len(fold):
        raise RaydqnError("a fold has no pairs; play more games, or shorten admission.match")

    def sides(rows: np.ndarray) -> list[Records]:
        chosen = (side.observations[rows] for side in (positives, negatives))
        return [as_examples(plan.spaces, side, None, plan.device) for side in chosen]

    def fitted(rows: np.ndarray) -> Discriminator:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(plan.config.seed)
            discriminator = Discriminator(plan.shaped.gail, plan.spaces, plan.device)
        expert, others = sides(rows)
        discriminator.fit(expert, others, plan.config.seed, watch)
        return discriminator

    held_out = []
    for tested in (0, 1):
        judge = fitted(fold != tested).logits
        above, below = (judge(side.obs)[:, 0].cpu().numpy() for side in sides(fold == tested))
        held_out.append(
            {"pairs": len(above), "auc": auc(above, below), "ranking": ranking(above, below)}
        )
    tensors = {name: t.cpu().numpy() for name, t in fitted(fold >= 0).tensors().items()}
    Checkpoint(tensors, {"gail": to_dict(plan.shaped.gail)}).save(path)
    good = all(one["auc"] >= wanted.auc and one["ranking"] >= wanted.ranking for one in held_out)
    return {"admitted": good and len(fold) >= wanted.pairs, "pairs": len(fold), "folds": held_out}


def auc(positive: np.ndarray, negative: np.ndarray) -> float:
    """The chance that any positive is above any negative, where a tie counts half."""
    ranks = rankdata(np.concatenate([positive, negative], dtype=float))[: len(positive)]
    return float((ranks.mean() - (len(positive) + 1) / 2) / len(negative))


def ranking(positive: np.ndarray, negative: np.ndarray) -> float:
    """The share of pairs whose positive is above its own negative, where a tie counts half."""
    return float((np.sign(positive - negative).mean(dtype=float) + 1) / 2)
