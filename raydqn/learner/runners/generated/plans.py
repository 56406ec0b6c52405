"""Chooses among the ways to make a pass. All its kernels are built before any of them runs."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import triton

from raydqn.learner.runners.generated import passes, schedule
from raydqn.learner.runners.generated.launch import Card, Launch
from raydqn.learner.runners.generated.packing import Offsets
from raydqn.learner.runners.generated.stem import Stem
from raydqn.learner.runners.generated.steps import ABSENT, Memory, Step
from raydqn.learner.runners.layers import Unfit
from raydqn.learner.runners.summaries import PART


@dataclass(frozen=True)
class Plan:
    forward: list[Launch]
    backward: list[Launch]
    columns: int  # of `Memory.work`
    head: tuple[Step, Step] | None = None  # the last layer's source and step, if left to a summary


@dataclass(frozen=True)
class Planner:
    """`memory` is like that of the calls to come. `branches` forward passes share the card."""

    steps: list[Step]
    offsets: list[Offsets]
    card: Card
    memory: Memory
    stem: Stem | None = None  # its last convolution takes the place of the first step
    summarizes: bool = False

    def acting(self, branches: int) -> Plan:
        work = passes.Work()
        stem, steps = self._after_stem(work, learns=False)
        if self.summarizes:
            steps[-2] = replace(steps[-2], write=work.take(steps[-2].width))
        forward = [*stem, *self._chain(self._chained(steps), work, branches)]
        return Plan(forward, [], work.columns, self._head(steps))

    def learning(self, branches: int) -> Plan:
        """The more of the backward pass that stays on the chip, the better."""
        if self.stem or self.summarizes:
            return self._through_memory()
        return self._all_resident(branches) or self._resident_after_one() or self._through_memory()

    def input_gradient(self, branches: int) -> Plan:
        """With no backward launch, the forward one leaves the slopes of the one output."""
        if self.stem:
            raise Unfit("it wants the gradient by a large image")
        launch = schedule.slopes_launch(self.steps, self.card, self.memory.height, branches)
        if both_ways := self._if_it_fits(launch):
            return Plan([both_ways], [], 0)
        work = passes.Work()
        kept = passes.keeping(self.steps, work, layers=len(self.steps) - 2)
        forward = self._chain([self.steps[0], *kept[1:]], work)
        return Plan(forward, self._chain(passes.input_gradient_steps(kept), work), work.columns)

    def _all_resident(self, branches: int) -> Plan | None:
        resident = self._resident(self.steps, self.offsets)
        return replace(self.acting(branches), backward=[resident]) if resident else None

    def _resident_after_one(self) -> Plan | None:
        """For a small network with many inputs."""
        if len(self.steps) < 4:
            return None
        work = passes.Work()
        kept = passes.keeping(self.steps, work, layers=1)
        first = replace(kept[1], source="work", read=kept[1].write, write=work.take(kept[1].width))
        if not (resident := self._resident([first, *kept[2:]], self.offsets[1:])):
            return None
        backward = [resident, self._products(kept, [first])]
        return Plan(self._chain(kept, work), backward, work.columns)

    def _through_memory(self) -> Plan:
        work = passes.Work()
        stem, steps = self._after_stem(work, learns=True)
        kept = passes.keeping(steps, work, layers=len(steps) - 2)
        first, *errors = passes.backward_steps(kept, work, bool(self.stem))
        backward = self._chain([passes.reading(first) if self.summarizes else first, *errors], work)
        backward.append(self._products(kept, [first, *errors][len(kept) - 2 :: -1]))
        if self.stem:
            height = self.memory.height
            backward += self._built(self.stem.backward(stem, errors[-1], work, self.card, height))
        forward = [*stem, *self._chain(self._chained(kept), work)]
        return Plan(forward, backward, work.columns, self._head(kept, first.write))

    def _after_stem(self, work: passes.Work, learns: bool) -> tuple[list[Launch], list[Step]]:
        if not self.stem:
            return [], list(self.steps)
        launches, source = self.stem.forward(self.steps[0], work, self.memory, learns)
        return self._built(launches), [source, *self.steps[1:]]

    def _chained(self, steps: list[Step]) -> list[Step]:
        return steps[:-1] if self.summarizes else steps

    def _head(self, steps: list[Step], errors: int = ABSENT) -> tuple[Step, Step] | None:
        hidden = replace(passes.reading(steps[-2]), chunk=passes.CHUNK)
        return (hidden, replace(steps[-1], chunk=PART, write=errors)) if self.summarizes else None

    def _chain(self, steps: list[Step], work: passes.Work, branches: int = 1) -> list[Launch]:
        card, height = self.card, self.memory.height
        if launch := self._if_it_fits(schedule.persistent_launch(steps, card, height, branches)):
            return [launch]
        return self._built(schedule.streaming_launches(steps, work, card, height))

    def _built(self, launches: Iterable[Launch]) -> list[Launch]:
        return [launch.built(self.memory, self.card) for launch in launches]

    def _resident(self, steps: list[Step], offsets: list[Offsets]) -> Launch | None:
        return self._if_it_fits(schedule.resident_launch(steps, offsets, self.memory.height))

    def _products(self, kept: list[Step], errors: list[Step]) -> Launch:
        products = passes.kept_products(kept, errors, self.offsets)
        launch = schedule.products_launch(products, self.card, self.memory.height)
        return launch.built(self.memory, self.card)

    def _if_it_fits(self, launch: Launch | None) -> Launch | None:
        with suppress(triton.OutOfResources):
            return launch and launch.built(self.memory, self.card, frugal=True)
        return None
