"""Trains runs that differ only in their seeds and float settings as one pack, on one GPU."""

import gc
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise

import torch

from raydqn.base.devices import device_type
from raydqn.base.errors import describe
from raydqn.base.sources import frozen
from raydqn.config.schema import Config
from raydqn.envs.lookup import stays_in_python
from raydqn.kernels.lockstep.numbers import Unpackable
from raydqn.kernels.lockstep.pack import Pack
from raydqn.layouts.packed import packed_layout
from raydqn.runs.folder import Run
from raydqn.runs.many.pack_driver import Member, PackDriver
from raydqn.runs.many.pack_entries import Entry, NewRuns, ResumedRuns
from raydqn.runs.supervision.dashboard import dashboard
from raydqn.runs.supervision.interrupts import interruptible
from raydqn.runs.supervision.journal import Journal
from raydqn.runs.supervision.tensorboard_log import tensorboard_log
from raydqn.runs.surroundings import attended

MOST_MEMBERS = 256
_MOST_LANES = 2**18  # of all members; more would take memory, and keep no card any busier


@dataclass(frozen=True)
class Outcome:
    error: str = ""
    alone_because: str = ""  # why the run has yet to be trained, or resumed, outside the pack


_STRAYED = Outcome(alone_because="they fell out of step with their pack, as at a NaN in a frame")


def obstacle(config: Config) -> str:
    """Why such runs cannot share a pack, as far as that is known before they start."""
    device = device_type(config.device)
    reasons = {
        f"{config.algo} has no network": not config.algorithm_class.has_actors,
        "the environment is not compiled": stays_in_python(config.env, config.options),
        "their roles are on different devices": bool(
            {config.rollout.device, config.replay.device} - {"auto", device}
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def split_into_packs(
    entries: Sequence[Entry], least: int = 1, most_members: int = MOST_MEMBERS
) -> list[Sequence[Entry]]:
    """At least so many packs, and all of about one size, so that a second is as long in each."""
    config = entries[0].config
    most = min(max(_MOST_LANES // (config.rollout.envs * config.actors), 1), most_members)
    count = min(max(-(-len(entries) // most), least), len(entries))
    ends = [len(entries) * index // count for index in range(count + 1)]
    return [entries[start:end] for start, end in pairwise(ends)]


def train_pack(
    entries: Sequence[Entry], quiet: bool, on_ready: Callable[[], None] | None = None
) -> list[Outcome]:
    """Runs that do not fit in memory together become two packs."""
    try:
        if outcomes := _train_together(entries, quiet, on_ready):
            return outcomes
    except Unpackable as reason:
        return [Outcome(alone_because=str(reason))] * len(entries)
    finally:
        gc.collect()  # the roles refer to each other
    if len(entries) < 4:
        return [Outcome(alone_because="they do not fit in memory together")] * len(entries)
    halves = split_into_packs(entries, 2)
    return [outcome for half in halves for outcome in train_pack(half, quiet, on_ready)]


def _train_together(
    entries: Sequence[Entry], quiet: bool, on_ready: Callable[[], None] | None
) -> list[Outcome]:
    """It returns nothing if memory runs out before they start."""
    with attended(quiet), frozen(), ExitStack() as stack:
        try:
            runs = (NewRuns if entries[0].changes is None else ResumedRuns)(entries, stack)
            algorithm = runs.algorithm
            pack = Pack([entry.config.seed for entry in entries], algorithm.device())
            layout = stack.enter_context(packed_layout(runs.for_all(), runs.starts, pack))
        except torch.OutOfMemoryError:
            return []
        except Exception as error:  # if it is the setup's own fault, each run will meet it again
            raise Unpackable(describe(error).splitlines()[0]) from error
        members: list[Member] = []
        for entry, books in zip(entries, runs.commit(), strict=True):
            sinks = list(entry.callbacks)
            if algorithm.config.tensorboard:
                sinks.append(stack.enter_context(tensorboard_log(entry.run)))
            members.append(Member(len(members), Journal(entry.run, algorithm, books), sinks))
        outer, rated = Run(entries[0].run.path.parent), algorithm.spaces.players == 2
        show = stack.enter_context(dashboard(outer, algorithm.config, quiet, rated))
        with interruptible() as stop:
            PackDriver(layout, members, show, stop).drive(on_ready)
    if stop.requested:
        raise KeyboardInterrupt  # all have saved themselves
    return [_STRAYED if m.error is None else Outcome(m.error) for m in members]
