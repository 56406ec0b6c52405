"""Lets a runner for chains take a `ViewNet`."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from raydqn.kernels.spaces import Flags
from raydqn.learner.networks.views import ViewNet
from raydqn.learner.runners.base import Backward, Job, Runner, through


class EachView:
    def __init__(self, build: Callable[[Job], Runner], job: Job, network: ViewNet) -> None:
        self._network, view = network, Flags(8 * network.view_bytes)
        self._judge = build(replace(job, network=network.judge, observation=view))

    def __call__(self, stored: Tensor) -> Tensor:
        return self._network.scores(self._judge(self._rows(stored)))

    def differentiate(self, stored: Tensor, by_inputs: bool = False) -> tuple[Tensor, Backward]:
        judged, backward = self._judge.differentiate(self._rows(stored), by_inputs)
        return through(self._network.scores, judged, backward)

    def _rows(self, stored: Tensor) -> Tensor:
        return self._network.rows(stored, self._network.view_bytes)


def or_each_view(build: Callable[[Job], Runner]) -> Callable[[Job], Runner]:
    def choose(job: Job) -> Runner:
        return EachView(build, job, job.network) if isinstance(job.network, ViewNet) else build(job)

    return choose
