"""The ordered list of runners. Each takes a network or passes it on to the next."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from raydqn.kernels.spaces import Observation
from raydqn.learner.runners.audit import audited
from raydqn.learner.runners.base import Backward, Job, KnownSlopes, Runner
from raydqn.learner.runners.layers import Unfit
from raydqn.learner.runners.layerwise import Layerwise
from raydqn.learner.runners.lookups import Lookups
from raydqn.learner.runners.modules import Autograd, Compiled
from raydqn.learner.runners.summaries import Question
from raydqn.learner.runners.tiled.runner import Tiled
from raydqn.learner.runners.views import or_each_view

_log = logging.getLogger("raydqn")


def _generated(job: Job) -> Runner:
    if job.device.type != "cuda":
        raise Unfit("it is on the CPU")
    from raydqn.learner.runners.generated import runner  # Triton is slow to import

    return runner.for_this_card(job)


RUNNERS: dict[str, Callable[[Job], Runner]] = {
    "lookups": Lookups,
    "generated": or_each_view(_generated),
    "tiled": or_each_view(audited(Tiled)),
    "layerwise": or_each_view(audited(Layerwise)),
    "compiled": Compiled,
    "autograd": Autograd,
}


class FirstThatWorks:
    """A `Runner`. Kernels are built when they are first called, so even a call can pass on."""

    def __init__(self, job: Job, names: list[str]) -> None:
        self.job = job
        if job.device.type == "cpu":
            _keep_freed_memory()
        self._names = list(names)
        self._runner = self._build()

    @property
    def name(self) -> str:
        return self._names[0]

    def __call__(self, stored: Tensor) -> Tensor:
        try:
            return self._runner(stored)
        except Exception as error:
            self._pass_on(error)
        return self(stored)

    def differentiate(self, stored: Tensor, by_inputs: bool = False) -> tuple[Tensor, Backward]:
        try:
            outputs, backward = self._runner.differentiate(stored, by_inputs)
        except Exception as error:
            self._pass_on(error)
            return self.differentiate(stored, by_inputs)
        if isinstance(backward, KnownSlopes):  # it builds no kernel, and so cannot fail
            return outputs, backward

        def backward_or_next(gradient: Tensor) -> Any:
            try:
                return backward(gradient)
            except Exception as error:
                self._pass_on(error)
            return self.differentiate(stored, by_inputs)[1](gradient)

        return outputs, backward_or_next

    def answer(
        self, stored: Tensor, question: Question | None, learns: bool = False
    ) -> tuple[Tensor, Any]:
        """A summary of the outputs if the runner has one, or else all. Then their backward pass."""
        if question and (answer := getattr(self._runner, "answer", None)):
            try:
                if found := answer(stored, question, learns):
                    return found
            except Exception as error:
                self._pass_on(error)
        return self.differentiate(stored) if learns else (self(stored), None)

    def _build(self) -> Runner:
        while True:
            try:
                return RUNNERS[self.name](self.job)
            except Exception as error:
                self._drop(error)

    def _pass_on(self, error: Exception) -> None:
        self._drop(error)
        self._runner = self._build()

    def _drop(self, error: Exception) -> None:
        if len(self._names) == 1:
            raise error from None
        name = self._names.pop(0)
        if isinstance(error, Unfit):
            _log.debug("the %s runner passes on a network: %s", name, error)
        else:
            cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
            _warn_once(f"the {name} runner failed, so a slower one takes over: {cause}")


def acting_runner(
    network: nn.Module, observation: Observation, device: torch.device, dtype: torch.dtype
) -> Runner:
    """For a network that does not learn. These runners read its own memory, and start at once."""
    nothing = torch.empty(0, device=device)
    job = Job(network, observation, nothing, nothing, nullcontext, dtype)
    return FirstThatWorks(job, ["lookups", "layerwise", "autograd"])


def _keep_freed_memory() -> None:
    """Or each pass would fault its pages in anew.

    glibc keeps blocks as large as the largest that it has seen freed, up to 32 MiB.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


@cache
def _warn_once(line: str) -> None:
    _log.warning("%s", line)
