"""Writes a run's metrics where TensorBoard reads them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from raydqn.run_folder import Run


@contextmanager
def tensorboard_log(run: Run) -> Iterator[Callable[[dict[str, Any]], None]]:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(run.path / "tensorboard") as writer:

        def write(record: dict[str, Any]) -> None:
            for name, value in record.items():
                writer.add_scalar(name, value, record["env_steps"])

        yield write
