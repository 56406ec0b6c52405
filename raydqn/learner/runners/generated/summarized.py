"""Runs a network's wide last layer into a summary of its scores."""

from itertools import compress
from typing import Any

import torch
from torch import Tensor

from raydqn.learner.runners import summaries
from raydqn.learner.runners.base import Backward
from raydqn.learner.runners.generated.plans import Plan
from raydqn.learner.runners.generated.steps import Memory
from raydqn.learner.runners.generated.summarize import Summarizing, head_errors, summarize
from raydqn.learner.runners.summaries import Question

_SIZES = {"num_warps": 4, "num_stages": 2}  # small, so that many programs run side by side
MOST_ROWS = 2**21  # that a grid's second axis has room for


def summarized(plan: Plan, question: Question, memory: Memory) -> tuple[Tensor, Backward]:
    """`plan` has left the last hidden layer in `work`, and goes back from the last one's errors."""
    assert plan.head is not None
    masks, given, best, softmax, key, salt = question
    head = Summarizing(*plan.head, best, softmax)
    grid = (head.head.chunks, memory.height // head.rows)
    summary = memory.exact.new_empty((memory.count, summaries.FIELDS, head.head.chunks))
    asked: Any = (masks, _stride(masks, 0), given, _stride(given, 0))
    summarize[grid](
        memory._replace(ends=summary), *asked, _stride(given, 1), key, salt, head, **_SIZES
    )

    def backward(slopes: Tensor) -> None:
        head_errors[grid](memory._replace(ends=slopes), *asked, slopes.stride(0), head, **_SIZES)
        for launch in plan.backward:
            launch(memory)

    return summary, backward


def _stride(tensor: Tensor | None, axis: int) -> int:
    return tensor.stride(axis) if tensor is not None and axis < tensor.ndim else 0


def trial(question: Question, plan: Plan, memory: Memory) -> tuple[Tensor, Backward]:
    """For `check`: the same kernels, with all options legal, giving what `trial_ending` does."""
    masks, given = (x if x is None else torch.empty_like(x) for x in question[:2])
    masks, given = (
        masks if masks is None else masks.fill_(255),
        given if given is None else given.zero_(),
    )
    summary, backward = summarized(plan, question._replace(masks=masks, given=given), memory)
    shift = summary[:, summaries.SHIFT].sum(1)
    slopes = summary.new_zeros((len(summary), summaries.SLOPES))
    if question.softmax:
        slopes[:, summaries.PARTITION] = summary[:, summaries.LOG_MASS].logsumexp(1)
    partition = slopes[:, summaries.PARTITION] + shift * question.softmax
    shift = shift - partition
    first = summary[:, summaries.GIVEN_SCORE, 0] + shift
    highest = summary[:, summaries.BEST_SCORE].amax(1) + shift

    def extended(gradient: Tensor) -> None:
        slopes[:, summaries.BY_GIVEN] = gradient[:, 0]
        backward(slopes)

    return _asked(question, first, highest, partition), extended


def trial_ending(question: Question, scores: Tensor) -> Tensor:
    partition = scores.logsumexp(1) if question.softmax else 0 * scores[:, 0]
    first, highest = scores[:, 0] - partition, scores.amax(1) - partition
    return _asked(question, first, highest.detach(), partition.detach())


def _asked(question: Question, first: Tensor, highest: Tensor, partition: Tensor) -> Tensor:
    wanted = (question.given is not None, question.best, question.softmax)
    return torch.stack(list(compress((first, highest, partition), wanted)), 1)
