"""Now and then, compares a runner with the module itself on the rows that it is given.

Watching a module once cannot show all that it may do, such as read a global or branch on the size
of a batch.
"""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from raydqn.kernels.lockstep.pack import current_pack
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.runners.base import Backward, Job, Runner

_EARLY_CALLS, _INTERVAL = (1, 16, 128), 1024  # for each kind of call and rough size of batch
_MOST_ROWS = 256


class Audited:
    """It raises if the two differ, so that the next runner takes over."""

    def __init__(self, runner: Runner, job: Job) -> None:
        self._runner, self._job = runner, job
        self._encoder = Encoder(job.observation, job.network)
        self._calls: Counter[tuple[bool, bool, int]] = Counter()
        self._doubted: set[tuple[bool, bool, int]] = set()

    def __call__(self, stored: Tensor) -> Tensor:
        self._audit_if_due(stored, False, False)
        return self._runner(stored)

    def differentiate(self, stored: Tensor, by_inputs: bool = False) -> tuple[Tensor, Backward]:
        self._audit_if_due(stored, True, by_inputs)
        return self._runner.differentiate(stored, by_inputs)

    def _audit_if_due(self, stored: Tensor, learns: bool, by_inputs: bool) -> None:
        """A long run gets a second chance, since rounding may tip a ReLU or a comparison."""
        kind = learns, by_inputs, min(len(stored), _MOST_ROWS).bit_length()
        self._calls[kind] = call = self._calls[kind] + 1
        if call not in _EARLY_CALLS and call % _INTERVAL and kind not in self._doubted:
            return
        rows = stored[:_MOST_ROWS]
        if self._learns_alike(rows, by_inputs) if learns else self._acts_alike(rows):
            self._doubted.discard(kind)
        elif call == 1 or kind in self._doubted:
            raise RuntimeError("its results differ from the module's")
        else:
            self._doubted.add(kind)

    @torch.no_grad()
    def _acts_alike(self, stored: Tensor) -> bool:
        return _nearly_all_close(self._runner(stored), self._job.network(self._encoder(stored)))

    @torch.enable_grad()
    def _learns_alike(self, stored: Tensor, by_inputs: bool) -> bool:
        job, inputs = self._job, stored.detach().requires_grad_(by_inputs)
        with job.learning(job.network):
            wanted = job.network(self._encoder(inputs))
        probe = torch.randn(wanted.shape, generator=torch.Generator().manual_seed(0))
        total = (wanted * probe).sum()
        outputs, backward = self._runner.differentiate(stored, by_inputs)
        if by_inputs:
            ours, theirs = [backward(probe)], list(torch.autograd.grad(total, inputs))
        else:
            ours = self._gradients(lambda: backward(probe))
            theirs = self._gradients(total.backward if total.requires_grad else lambda: None)
        return _nearly_all_close(outputs, wanted.detach()) and _each_close(ours, theirs)

    def _gradients(self, backward: Callable[[], object]) -> list[Tensor]:
        """By each parameter. What the gradient has gathered so far stays as it is."""
        job, gathered = self._job, self._job.gradient.clone()
        job.gradient.zero_()
        try:
            backward()
            return [p.grad.clone() for p in job.network.parameters() if p.grad is not None]
        finally:
            job.gradient.copy_(gathered)


def audited(build: Callable[[Job], Runner]) -> Callable[[Job], Runner]:
    """For a network that learns on a CPU. On a GPU, passes are replayed from CUDA graphs."""

    def choose(job: Job) -> Runner:
        is_possible = job.device.type == "cpu" and len(job.gradient) and not current_pack.get()
        return Audited(build(job), job) if is_possible else build(job)

    return choose


def _nearly_all_close(got: Tensor, wanted: Tensor) -> bool:
    """A NaN of the module's own is the algorithm's to report."""
    is_off = ~torch.isclose(got, wanted.float(), rtol=1e-2, atol=1e-3) & ~wanted.isnan()
    return bool(is_off.sum() <= is_off.numel() / 100)


def _each_close(got: list[Tensor], wanted: list[Tensor]) -> bool:
    sizes = [float(each.norm()) for each in wanted]
    floor = 1e-4 * sum(sizes) + 1e-6
    errors = [float((a - b).norm()) for a, b in zip(got, wanted, strict=True)]
    return not floor < torch.inf or all(
        error <= size / 10 + floor for error, size in zip(errors, sizes, strict=True)
    )
