"""Writes a run's metrics where TensorBoard reads them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from raydqn.base.extras import require
from raydqn.runs.folder import Run


@contextmanager
def tensorboard_log(run: Run) -> Iterator[Callable[[dict[str, Any]], None]]:
    require("tensorboard", "--tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    # A resumed run goes back to its checkpoint, and TensorBoard must forget what came after.
    kept = run.metrics
    purge_from = kept[-1]["env_steps"] + 1 if kept else None
    with SummaryWriter(run.path / "tensorboard", purge_step=purge_from, flush_secs=10) as writer:

        def write(reading: dict[str, Any]) -> None:
            for name, value in reading.items():
                writer.add_scalar(name, value, reading["env_steps"])

        yield write
