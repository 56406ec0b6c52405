"""The runner that plans, builds and launches the generated kernels."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from raydqn.kernels.lockstep.pack import current_pack
from raydqn.kernels.spaces import Categories, Values
from raydqn.learner.chunks import in_chunks
from raydqn.learner.networks.encoder import Encoder
from raydqn.learner.runners.base import Backward, Job, KnownSlopes, through
from raydqn.learner.runners.generated import passes
from raydqn.learner.runners.generated.check import check
from raydqn.learner.runners.generated.launch import Card
from raydqn.learner.runners.generated.packing import Packed
from raydqn.learner.runners.generated.plans import Plan, Planner
from raydqn.learner.runners.generated.schedule import TALLEST_TILE
from raydqn.learner.runners.generated.stem import Stem
from raydqn.learner.runners.generated.steps import STORED, Memory, Purpose, Source, Step
from raydqn.learner.runners.generated.summarized import MOST_ROWS, summarized, trial, trial_ending
from raydqn.learner.runners.generated.wide_duel import WideDuel
from raydqn.learner.runners.layers import Unfit
from raydqn.learner.runners.summaries import Question

_LARGEST_MATRIX = 2**24  # beyond this, a library's products are all that counts
_WIDEST_NORM = 4096
_MOST_NUMBERS = 2**28  # in one layer's activations, unless they are kept for a backward pass
_MOST_PLANS = 256  # a search calls with ever new numbers of rows


def for_this_card(job: Job) -> "Generated":
    if job.dtype != torch.bfloat16:
        raise Unfit("it runs in float32")
    properties: Any = torch.cuda.get_device_properties(job.device)
    share = properties.multi_processor_count / (pack.size if (pack := current_pack.get()) else 1)
    return Generated(job, Card(share, properties.shared_memory_per_block_optin, properties.major))


class Generated:
    def __init__(self, job: Job, card: Card) -> None:
        self.job, self.card = job, card
        stack = job.stack
        if any(layer.units * layer.inputs > _LARGEST_MATRIX for layer in stack.layers):
            raise Unfit("a layer is very large")
        if any(layer.norm and layer.units > _WIDEST_NORM for layer in stack.layers):
            raise Unfit("a normalised layer is very wide")
        widths, features = passes.padded_widths(stack), passes.padded(stack.features)
        self._encoder = Encoder(job.observation, job.network).to(job.device)
        self._packed = Packed(stack, widths, features, job.values, self._running_scales())
        source: Source = "values" if isinstance(self._encoder.flat, Values) else "flags"
        self._steps = passes.forward_steps(stack, self._packed.offsets, source)
        self._stem = None
        if stack.convolutions:
            self._stem = Stem(stack.convolutions, self._packed, self._direct())
        self._widest = max(features, *widths, self._stem.widest if self._stem else 0)
        self._packed.seal(job.dtype)
        self._tables = self._scaling(features)
        is_wide = stack.dueling and not self._steps[-1].dueling
        self._end = WideDuel(stack.outputs).through if is_wide else partial(through, stack.ending)
        self._plans: dict[Any, Plan] = {}
        self._checked: set[Any] = set()
        Packed.refresh([*(c for c in job.copies if type(c) is Packed), self._packed])
        job.copies.append(self._packed)

    def _running_scales(self) -> Tensor | None:
        return getattr(self.job.network, "observation_scales", None)

    def _direct(self) -> Step | None:
        """The first step with the scale of the stored values in it, if all have the same one."""
        first = self._steps[0]
        if first.source != "values" or self._running_scales() is not None:
            return None
        scales = self._encoder.scales.cpu()
        if not (scales == scales[:, :1]).all():
            return None
        (scale, shift), gain = scales[:, 0].tolist(), first.on - first.off
        return replace(first, off=first.off + gain * shift, on=first.off + gain * (shift + scale))

    def _scaling(self, width: int) -> Tensor:
        if self._running_scales() is not None:  # they change, and so are packed with the weights
            return self._packed.exact[self._packed.scales :]
        tables = self.job.values.new_zeros(2 * width + passes.WIDEST_HELD)  # chunks may overhang
        if isinstance(self._encoder.flat, Values):
            scales = self._encoder.scales
            tables[: 2 * width].view(2, -1)[:, : scales.shape[1]] = scales
        return tables

    def __call__(self, stored: Tensor) -> Tensor:
        return in_chunks(self._infer, max(_MOST_NUMBERS // self._widest, 1), stored)

    def answer(
        self, stored: Tensor, question: Question, learns: bool
    ) -> tuple[Tensor, Backward] | None:
        """A summary of the scores, if they come straight from a plain layer."""
        stack, head = self.job.stack, self._steps[-1]
        is_plain = len(stack.layers) > 1 and not (stack.ending or head.skip or current_pack.get())
        most = min(MOST_ROWS, (2**31 if learns else _MOST_NUMBERS) // self._widest)
        if not (is_plain and 0 < _height(stored) < most):
            return None
        plan = self._checked_plan(stored, "weights" if learns else "outputs", question)
        return summarized(plan, question, self._forward(plan, stored, self.job.gradient))

    def _infer(self, stored: Tensor) -> Tensor:
        return self._run(self._checked_plan(stored, "outputs"), stored, self.job.gradient)[0]

    def differentiate(self, stored: Tensor, by_inputs: bool = False) -> tuple[Tensor, Backward]:
        if _height(stored) * self._widest >= 2**31:
            raise Unfit("a batch's activations outgrow 32-bit offsets")
        if by_inputs:
            into = stored.new_empty(stored.shape)
            return self._run(self._checked_plan(stored, "inputs"), stored, into)
        return self._run(self._checked_plan(stored, "weights"), stored, self.job.gradient)

    def _forward(self, plan: Plan, stored: Tensor, into: Tensor) -> Memory:
        memory = self.memory(stored, plan.columns, has_ends=not plan.head)._replace(gradient=into)
        for launch in plan.forward:
            launch(memory)
        return memory

    def _run(self, plan: Plan, stored: Tensor, into: Tensor) -> tuple[Tensor, Backward]:
        memory = self._forward(plan, stored, into)

        def backward(gradient: Tensor) -> Tensor:
            gradient = gradient.contiguous()
            for launch in plan.backward:
                launch(memory._replace(ends=gradient))
            return into

        head = memory.ends[:, : self._steps[-1].units - self._steps[-1].dueling]
        return self._end(head, backward if plan.backward else KnownSlopes(into))

    def memory(self, stored: Tensor, columns: int, has_ends: bool = True) -> Memory:
        packed, height = self._packed, _height(stored)
        if stored.dtype == torch.bfloat16:
            scale, shift = self.job.stack.scale, self.job.stack.shift
            stored = (stored if (scale, shift) == (1, 0) else scale * stored + shift).to(
                self.job.dtype
            )
        elif isinstance(self.job.observation, Categories):
            stored = self._encoder.as_flags(stored)
        elif isinstance(self._encoder.flat, Values):
            stored = self._encoder.from_origin(self._encoder.joined(stored))
        stored = stored if stored.stride(1) == 1 else stored.contiguous()
        return Memory(
            stored=stored,
            stride=stored.stride(0),
            count=len(stored),
            tables=self._tables,
            rounded=packed.rounded,
            exact=packed.exact,
            work=packed.rounded.new_empty(height * columns),
            height=height,
            scales=packed.exact.new_empty(height * len(self._steps)),
            ends=packed.exact.new_empty(
                (len(stored) if has_ends else 1, self._steps[-1].stored_outputs)
            ),
            gradient=self.job.gradient,
            places=packed.places,
        )

    def _checked_plan(
        self, stored: Tensor, purpose: Purpose, question: Question | None = None
    ) -> Plan:
        # Triton builds a kernel anew for each alignment of its arguments.
        layout: Any = (
            stored.dtype,
            stored.stride(),
            stored.storage_offset() * stored.itemsize % 16,
        )
        layout += (question and (question.best, question.softmax, *(x is None for x in question)),)
        if (key := (len(stored), purpose, layout)) not in self._plans:
            plan = self.plan(stored, purpose, summarizes=question is not None)
            kernels = (layout, len(stored) % 16 == 0, *(x.plan for x in plan.forward), purpose)
            if len(stored) and kernels not in self._checked:
                self._check(plan, stored, purpose, question)
                self._checked.add(kernels)
            if len(self._plans) == _MOST_PLANS:
                self._plans.clear()
            self._plans[key] = plan
        return self._plans[key]

    def _check(self, plan: Plan, like: Tensor, purpose: Purpose, question: Question | None) -> None:
        if question is None:
            return check(self.job, partial(self._run, plan), like, purpose)

        def run(stored: Tensor, into: Tensor) -> tuple[Tensor, Backward]:
            return trial(question, plan, self._forward(plan, stored, into))

        return check(self.job, run, like, purpose, partial(trial_ending, question))

    def plan(self, stored: Tensor, purpose: Purpose, summarizes: bool = False) -> Plan:
        *steps, head = self._steps
        steps.append(replace(head, dueling=self.job.stack.dueling) if summarizes else head)
        memory = self.memory(stored, 0, has_ends=False)
        if stored.dtype == torch.bfloat16:
            steps[0] = Step(steps[0].units, steps[0].width, source="work", read=STORED)
        elif steps[0].source == "values" and steps[0].width > passes.CHUNK:
            values = memory.stored
            run = math.gcd(values.stride(0), values.storage_offset(), 16 // values.itemsize)
            steps[0] = replace(steps[0], run=run if self._stem or values.itemsize == 4 else 1)
        planner = Planner(steps, self._packed.offsets, self.card, memory, self._stem, summarizes)
        if purpose == "inputs":
            return planner.input_gradient(self.job.branches)
        if purpose == "weights":
            return planner.learning(self.job.branches)
        return planner.acting(self.job.branches)


def _height(stored: Tensor) -> int:
    return max(-(-len(stored) // TALLEST_TILE), 1) * TALLEST_TILE
