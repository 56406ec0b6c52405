"""Tries each thing that raydqn depends on, and knows the command that mends it."""

import importlib
import importlib.util
import platform
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from raydqn.base import cards
from raydqn.base.caches import cache_folder
from raydqn.base.extras import EXTRAS, missing, pip_install
from raydqn.base.limits import total_memory, usable_cores

_REQUIRED = ("torch", "llvmlite", "ray")


@dataclass(frozen=True)
class Diagnosis:
    status: Literal["ok", "absent", "broken"]  # absent: optional, and not installed
    subject: str
    detail: str
    remedy: str = ""


def diagnose() -> Iterator[Diagnosis]:
    yield from _machine()
    usable = True
    for name in _REQUIRED:
        package = "ray[default]" if name == "ray" else name
        found = _attempt(name, _version_of(name), pip_install("--force-reinstall", package))
        usable &= found.status == "ok"
        yield found
    if usable:
        remedy = pip_install("--upgrade", "llvmlite")
        yield _attempt("CPU kernels", lambda: _play_on("cpu"), remedy)
        yield from _gpu()
    for extra, (_, packages) in EXTRAS.items():
        if names := missing(extra):
            yield Diagnosis(
                "absent", extra, f"no {', '.join(names)}", f"run: {pip_install(*packages)}"
            )
        else:
            yield Diagnosis("ok", extra, "installed")


def _machine() -> Iterator[Diagnosis]:
    memory = total_memory() / 2**30
    yield Diagnosis("ok", "Python", platform.python_version())
    yield Diagnosis("ok", "machine", f"{usable_cores()} cores and {memory:.1f} GiB may be used")
    yield Diagnosis("ok", "cache", str(cache_folder()))


def _gpu() -> Iterator[Diagnosis]:
    import torch

    from raydqn.kernels import availability

    if obstacle := availability.torch_obstacle():
        yield Diagnosis("broken", "GPU", obstacle.cause, obstacle.remedy)
        return
    if not torch.cuda.is_available():
        hidden = availability.gpus_are_hidden()
        cause = "CUDA_VISIBLE_DEVICES hides any GPU" if hidden else "no NVIDIA GPU was found"
        yield Diagnosis("absent", "GPU", f"{cause}; training uses the CPU")
        return
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        yield Diagnosis(
            "ok", "GPU", f"cuda:{index}, {card.name}, {card.total_memory / 2**30:.0f} GiB"
        )
    if any(listed.exclusive for listed in cards.cards()):
        detail = "a card in exclusive-process mode admits one process, and Ray needs four"
        yield Diagnosis("absent", "GPU sharing", detail, availability.EXCLUSIVE_REMEDY)
    if obstacle := availability.cupy_obstacle():
        yield Diagnosis("broken", "CuPy", obstacle.cause, obstacle.remedy)
        return
    install = availability.cupy_install()
    wanted = availability.cupy_package()
    if others := [n for n in metadata.packages_distributions().get("cupy", ()) if n != wanted]:
        install = (
            f"{shlex.join([sys.executable, '-m', 'pip', 'uninstall', '-y', *others])} && {install}"
        )
    yield _attempt("CuPy", _version_of("cupy"), install)
    yield _attempt("GPU kernels", lambda: _play_on("cuda"), install)
    build = cards.build_for_this_machine()
    same_torch = pip_install("--force-reinstall", *(build.pip_arguments if build else ["torch"]))
    yield _attempt("Triton", _version_of("triton"), same_torch)
    headers = Path(sysconfig.get_path("include"), "Python.h")
    if not ((shutil.which("gcc") or shutil.which("clang")) and headers.exists()):
        detail = "Triton needs one, and Python's headers, to launch the fastest networks"
        yield Diagnosis("broken", "C compiler", detail, "run: apt-get install gcc python3-dev")


def _attempt(subject: str, action: Callable[[], str], command: str) -> Diagnosis:
    try:
        return Diagnosis("ok", subject, action())
    except Exception as error:  # a damaged installation can raise anything
        detail = " ".join(f"{type(error).__name__}: {error}".split())
        return Diagnosis("broken", subject, detail[:300], f"run: {command}")


def _version_of(module: str) -> Callable[[], str]:
    return lambda: str(importlib.import_module(module).__version__)


def _play_on(device: str) -> str:
    from raydqn.envs.make import make

    envs = make("cartpole", 2, 0, device=device, arrays="numpy")
    envs.reset()
    if not envs.step([0, 1])[1].all():
        raise ArithmeticError("a step of cartpole gave the wrong reward")
    return "compile and run"
