"""Spreads runs, and packs of them, over the GPUs of this machine or of a cluster."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from raydqn.base.devices import device_type
from raydqn.config.schema import Config
from raydqn.layouts.ray.start import connected
from raydqn.runs.many.pack_entries import Entry
from raydqn.runs.many.packs import Outcome, obstacle, train_pack
from raydqn.runs.surroundings import is_local, require_resources

PACKING_DEVICES = {"cuda"}  # a CPU can, but it takes the members in turn and gains nothing
Job = Callable[[], object]
_log = logging.getLogger("raydqn")


def cards_for_packs(where: Config, count: int) -> int:
    """How many GPUs there are for packs. It is 0 if so many runs are to be trained one by one."""
    if count < 2 or device_type(where.device) not in PACKING_DEVICES:
        return 0
    if reason := obstacle(where):
        tell_of_turns(count, reason)
        return 0
    if is_local(where):
        return torch.cuda.device_count() if (where.layout, where.device) == ("ray", "cuda") else 1
    import ray

    return max(int(ray.cluster_resources().get("GPU", 0)), 1)


def train_packs(
    packs: Sequence[Sequence[Entry]],
    where: Config,
    cards: int,
    quiet: bool,
    on_ready: Callable[[], None] | None = None,
) -> Iterator[tuple[Entry, str]]:
    """Each run that has ended, with its error. Those that are missing have to go on alone."""
    if is_local(where) and cards == 1:  # Ray would only add its start
        results: Any = enumerate(train_pack(pack, quiet, on_ready) for pack in packs)
    else:
        tasks = {index: partial(train_pack, pack, True) for index, pack in enumerate(packs)}
        results = on_ray(tasks, where, 1, lambda index, lost: [Outcome(lost)] * len(packs[index]))
    reasons = Counter[str]()
    for index, outcomes in results:
        for entry, outcome in zip(packs[index], outcomes, strict=True):
            if outcome.alone_because:
                reasons[outcome.alone_because] += 1
            else:
                yield entry, outcome.error
    for reason, count in reasons.items():
        tell_of_turns(count, reason)


def tell_of_turns(count: int, reason: str) -> None:
    _log.warning("%d of the runs cannot share a pack, and so take turns: %s", count, reason)


def on_ray(
    tasks: Mapping[Any, Job], config: Config, gpu_share: float, if_lost: Callable[[Any, str], Any]
) -> Iterator[tuple[Any, Any]]:
    """Each task's name and result. `if_lost` makes one from the name and Ray's error."""
    import ray

    needs = {"CPU": config.threads or 1, "GPU": 0 if config.device == "cpu" else gpu_share}
    with connected(config.address):
        require_resources(needs, config.cluster.wait)
        task = ray.remote(num_cpus=needs["CPU"], num_gpus=needs["GPU"], max_calls=0, max_retries=0)
        start = task(_call).remote
        running: dict[Any, Any] = {start(job): name for name, job in tasks.items()}
        try:
            while running:
                [call], _ = ray.wait(list(running))
                try:
                    result = ray.get(call)
                except ray.exceptions.RayError as lost:
                    result = if_lost(running[call], str(getattr(lost, "cause", lost)))
                yield running.pop(call), result
        finally:  # a cancelled run saves itself, as at Ctrl-C
            for call in running:
                ray.cancel(call)
            ray.wait(list(running), num_returns=len(running), timeout=config.cluster.hang_seconds)


def _call(job: Job) -> object:
    return job()
