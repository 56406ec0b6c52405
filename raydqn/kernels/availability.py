"""Chooses a device. A GPU that cannot be used is an error with its remedy, and is never ignored."""

import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from raydqn.base import cards
from raydqn.base.caches import move_unwritable_gpu_caches
from raydqn.base.devices import card_index, check_device_name, check_system
from raydqn.base.errors import RaydqnError
from raydqn.base.extras import pip_install

EXCLUSIVE_REMEDY = (
    "pass --layout inline, which needs one process, or start NVIDIA's MPS "
    "(nvidia-cuda-mps-control -d), through which several share a card"
)
_OUT_OF_MEMORY = ("CUDA out of memory", "CUDA error: out of memory", "cudaErrorMemoryAllocation")


@dataclass(frozen=True)
class Obstacle:
    cause: str
    remedy: str


def checked_device(requested: str) -> str:
    """Resolve "auto" on this machine, and make sure that the device works."""
    check_system(sys.platform)
    check_device_name(requested)
    if requested == "cpu":
        return "cpu"
    card = card_index(requested) or 0
    if torch.cuda.is_available() and card and card >= (count := torch.cuda.device_count()):
        last = f"cuda:{count - 1}"
        raise RaydqnError(f"device {requested} was asked for, but the last GPU here is {last}")
    if obstacle := torch_obstacle(card) or cupy_obstacle():
        raise RaydqnError(f"{obstacle.cause}; {obstacle.remedy}, or pass --device cpu")
    if torch.cuda.is_available():
        move_unwritable_gpu_caches()
        return "cuda" if requested == "auto" else requested
    if requested != "auto":
        raise RaydqnError(
            f"device {requested} was asked for, but torch sees no GPU; see raydqn doctor"
        )
    return "cpu"


def choose_device(requested: str | torch.device) -> str:
    """`checked_device`. Kernels run on torch's current GPU, so cuda:N becomes that."""
    device = checked_device(str(requested))
    if (card := card_index(device)) is not None:
        torch.cuda.set_device(card)
    return device


def gpus_are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")


def torch_obstacle(card: int = 0) -> Obstacle | None:
    """What keeps torch from a GPU that this machine has."""
    if torch.cuda.is_available():
        if not torch.cuda.get_arch_list() or _has_kernels_for(
            capability := torch.cuda.get_device_capability(card)
        ):
            return None
        cause = f"this torch has no kernels for the {torch.cuda.get_device_name(card)}"
        return Obstacle(cause, _torch_remedy(capability, cards.driver_cuda()))
    if gpus_are_hidden():
        return None
    if (driver := cards.driver_cuda()) is None:
        trouble = cards.driver_trouble()
        return Obstacle(f"nvidia-smi says: {trouble}", "restart the machine") if trouble else None
    built_for = torch.version.cuda
    if built_for and int(built_for.partition(".")[0]) <= driver[0]:
        cause = "the driver has a GPU, but torch cannot open it"
        if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
            return Obstacle(f"{cause} with CUDA_VISIBLE_DEVICES={visible}", "unset that variable")
        return Obstacle(cause, "put the folder of the driver's libcuda.so.1 in LD_LIBRARY_PATH")
    build = f"CUDA {built_for}" if built_for else "the CPU only"
    cause = f"there is a GPU whose driver runs CUDA {driver[0]}.{driver[1]}"
    remedy = _torch_remedy(next((card.capability for card in cards.cards()), None), driver)
    return Obstacle(f"{cause}, but this torch is built for {build}", remedy)


def cupy_obstacle() -> Obstacle | None:
    if not torch.cuda.is_available() or importlib.util.find_spec("cupy"):
        return None
    return Obstacle("there is a GPU but no CuPy", f"run: {cupy_install()}")


def cupy_package() -> str:
    """CuPy must be built for the same major version of CUDA as torch."""
    return f"cupy-cuda{str(torch.version.cuda).partition('.')[0]}x"


def cupy_install() -> str:
    return pip_install(f"{cupy_package()}>=14,<15")


@contextmanager
def gpu_errors_explained() -> Iterator[None]:
    """torch, CuPy and Ray each wrap these in errors of their own, so the text tells them apart."""
    try:
        yield
    except (RuntimeError, MemoryError, RaydqnError) as error:
        if "busy or unavailable" in str(error):
            raise RaydqnError(
                "the GPU admits one process at a time (exclusive-process mode), and one has it; "
                f"if that is this run's, {EXCLUSIVE_REMEDY}"
            ) from error
        if any(text in str(error) for text in _OUT_OF_MEMORY):
            raise RaydqnError(
                "the GPU ran out of memory; end other programs on it, or lower rollout.envs, "
                "replay.capacity, eval.episodes or the algorithm's batch_size"
            ) from error
        raise


def _has_kernels_for(capability: cards.Version) -> bool:
    """Machine code runs within its major version, and PTX on anything newer."""
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    versions = [(kind, divmod(int(number), 10)) for kind, number in built]
    return any(
        version <= capability and (kind == "compute" or version[0] == capability[0])
        for kind, version in versions
    )


def _torch_remedy(capability: cards.Version | None, driver: cards.Version | None) -> str:
    if cards.torch_build(capability, (13, 0)) is None:
        return "it is too old for raydqn, so use a newer one"
    if (build := cards.torch_build(capability, driver or (13, 0))) is None:
        return "update the NVIDIA driver to version 580 or newer"
    return f"run: {pip_install('--force-reinstall', *build.pip_arguments)}"
