"""Tries each thing that raydqn depends on, and knows the command that mends it."""

import importlib
import importlib.util
import platform
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from raydqn.base.extras import EXTRAS, missing, pip_install
from raydqn.base.limits import usable_cores

_REQUIRED = ("torch", "llvmlite", "ray")


@dataclass(frozen=True)
class Diagnosis:
    status: Literal["ok", "absent", "broken"]  # absent: optional, and not installed
    subject: str
    detail: str
    remedy: str = ""


def diagnose() -> Iterator[Diagnosis]:
    yield Diagnosis("ok", "Python", f"{platform.python_version()}, {usable_cores()} cores")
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
            yield Diagnosis("absent", extra, f"no {', '.join(names)}", pip_install(*packages))
        else:
            yield Diagnosis("ok", extra, "installed")


def driver_cuda() -> int | None:
    """The newest major version of CUDA that the NVIDIA driver runs, if there is a GPU."""
    if not shutil.which("nvidia-smi"):
        return None
    shown = subprocess.run(["nvidia-smi"], capture_output=True, text=True).stdout
    found = re.search(r"CUDA (?:UMD )?Version: *(\d+)", shown)
    return int(found[1]) if found else None


def _gpu() -> Iterator[Diagnosis]:
    import torch

    built_for = int(torch.version.cuda.split(".")[0]) if torch.version.cuda else None
    if not torch.cuda.is_available():
        yield _no_gpu(driver_cuda(), built_for)
        return
    properties = torch.cuda.get_device_properties(0)
    yield Diagnosis("ok", "GPU", f"{properties.name}, {properties.total_memory / 2**30:.0f} GiB")
    wanted = f"cupy-cuda{built_for}x"
    install = pip_install(f"{wanted}>=14,<15")
    if importlib.util.find_spec("cupy") is None:
        yield Diagnosis("broken", "CuPy", "there is a GPU, but no CuPy to run games on it", install)
        return
    if others := [n for n in metadata.packages_distributions().get("cupy", ()) if n != wanted]:
        install = (
            f"{pip_install().replace(' install', ' uninstall')} -y {' '.join(others)} && {install}"
        )
    yield _attempt("CuPy", _version_of("cupy"), install)
    yield _attempt("GPU kernels", lambda: _play_on("cuda"), install)
    yield _attempt("Triton", _version_of("triton"), pip_install("--force-reinstall", "torch"))
    if not (shutil.which("gcc") or shutil.which("clang")):
        detail = "Triton needs one to launch the fused networks"
        yield Diagnosis("broken", "C compiler", detail, "apt-get install gcc")


def _no_gpu(driver: int | None, built_for: int | None) -> Diagnosis:
    if driver is None:
        return Diagnosis("absent", "GPU", "no NVIDIA GPU was found; training uses the CPU")
    if built_for is not None and built_for <= driver:
        detail = "the driver has a GPU, but torch is not shown it"
        return Diagnosis("broken", "GPU", detail, "unset CUDA_VISIBLE_DEVICES")
    build = f"for CUDA {built_for}" if built_for else "for the CPU only"
    index = f"https://download.pytorch.org/whl/{'cu130' if driver >= 13 else 'cu126'}"
    remedy = pip_install("--force-reinstall", "torch", "--index-url", index)
    detail = f"the driver runs CUDA {driver}, but this torch is built {build}"
    return Diagnosis("broken", "GPU", detail, remedy)


def _attempt(subject: str, action: Callable[[], str], remedy: str) -> Diagnosis:
    try:
        return Diagnosis("ok", subject, action())
    except Exception as error:  # a damaged installation can raise anything
        detail = " ".join(f"{type(error).__name__}: {error}".split())
        return Diagnosis("broken", subject, detail[:300], remedy)


def _version_of(module: str) -> Callable[[], str]:
    return lambda: str(importlib.import_module(module).__version__)


def _play_on(device: str) -> str:
    from raydqn.envs.gym_vector import make

    envs = make("cartpole", 2, 0, device=device, arrays="numpy")
    envs.reset()
    if not envs.step([0, 1])[1].all():
        raise ArithmeticError("a step of cartpole gave the wrong reward")
    return "compile and run"
