"""The names of devices: auto, cpu, cuda, and cuda:N for the GPU with that index."""

import re

from raydqn.base.errors import RaydqnError, unknown

_PLAIN = ("auto", "cpu", "cuda")


def check_device_name(name: str) -> None:
    if name not in _PLAIN and card_index(name) is None:
        raise unknown("device", name, (*_PLAIN, "cuda:1"))


def device_type(name: str) -> str:
    return name.partition(":")[0]


def card_index(name: str) -> int | None:
    return int(found[1]) if (found := re.fullmatch(r"cuda:([0-9]{1,2})", name)) else None


def check_system(platform: str) -> None:
    if platform == "win32":
        raise RaydqnError(
            "raydqn does not run on Windows itself; install it under WSL2 (`wsl --install`)"
        )
