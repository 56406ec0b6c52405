"""Chooses among the ways to make a pass. All its kernels are built before any of them runs."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import triton

from raydqn.learner.runners.generated import passes, schedule
from raydqn.learner.runners.generated.launch import Card, Launch
from raydqn.learner.runners.generated.packing import Offsets
from raydqn.learner.runners.generated.stem import Stem
from raydqn.learner.runners.generated.steps import Memory, Step
from raydqn.learner.runners.layers import Unfit


@dataclass(frozen=True)
class Plan:
    forward: list[Launch]
    backward: list[Launch]
    columns: int  # of `Memory.work`


@dataclass(frozen=True)
class Planner:
    """`memory` is like that of the calls to come. `branches` forward passes share the card."""

    steps: list[Step]
    offsets: list[Offsets]
    card: Card
    memory: Memory

    def acting(self, branches: int) -> Plan:
        work = passes.Work()
        return Plan(self._chain(self.steps, work, branches), [], work.columns)

    def learning(self, branches: int) -> Plan:
        """The more of the backward pass that stays on the chip, the better."""
        return self._all_resident(branches) or self._resident_after_one() or self._through_memory()

    def input_gradient(self, branches: int) -> Plan:
        """With no backward launch, the forward one leaves the slopes of the one output."""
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
        kept = passes.keeping(self.steps, work, layers=len(self.steps) - 2)
        errors = passes.backward_steps(kept, work)
        backward = [*self._chain(errors, work), self._products(kept, errors[::-1])]
        return Plan(self._chain(kept, work), backward, work.columns)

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


@dataclass(frozen=True)
class StemPlanner(Planner):
    """For a network with convolutions, whose last one takes the place of the first step."""

    stem: Stem

    def acting(self, branches: int) -> Plan:
        work = passes.Work()
        launches, source = self.stem.forward(work, self.memory, learns=False)
        rest = self._chain([source, *self.steps[1:]], work, branches)
        return Plan([*self._built(launches), *rest], [], work.columns)

    def learning(self, branches: int) -> Plan:
        work = passes.Work()
        launches, source = self.stem.forward(work, self.memory, learns=True)
        kept = passes.keeping([source, *self.steps[1:]], work, layers=len(self.steps) - 2)
        errors = passes.backward_steps(kept, work)
        below = self.stem.backward(launches, errors[-1], work, self.card, self.memory.height)
        forward = [*self._built(launches), *self._chain(kept, work)]
        backward = [*self._chain(errors, work), self._products(kept, errors[-2::-1])]
        return Plan(forward, [*backward, *self._built(below)], work.columns)

    def input_gradient(self, branches: int) -> Plan:
        raise Unfit("it wants the gradient by a large image")
