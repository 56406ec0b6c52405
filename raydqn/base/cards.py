"""What the NVIDIA driver says of its cards, and which build of torch runs on them.

It needs only the standard library, so that the Makefile can run it before anything is installed.
"""

import csv
import re
import subprocess
from dataclasses import dataclass

Version = tuple[int, int]
_OLDEST, _TURING, _BLACKWELL = (6, 0), (7, 5), (10, 0)  # compute capabilities
_SMI_SECONDS = 30


@dataclass(frozen=True)
class ListedCard:
    name: str
    capability: Version | None  # old drivers do not say
    exclusive: bool  # whether only one process may use it at a time


@dataclass(frozen=True)
class TorchBuild:
    cuda: Version
    requirement: str = "torch>=2.11,<2.15"

    @property
    def pip_arguments(self) -> tuple[str, ...]:
        major, minor = self.cuda
        return self.requirement, "--index-url", f"https://download.pytorch.org/whl/cu{major}{minor}"


def driver_cuda() -> Version | None:
    """The newest version of CUDA that the driver runs, if it has a GPU."""
    found = re.search(r"CUDA (?:UMD )?Version: *(\d+)\.(\d+)", _nvidia_smi())
    return (int(found[1]), int(found[2])) if found else None


def driver_trouble() -> str | None:
    """The complaint of a driver that has been updated, but not yet loaded."""
    return "Driver/library version mismatch" if "version mismatch" in _nvidia_smi() else None


def cards() -> list[ListedCard]:
    listed = _nvidia_smi("--query-gpu=name,compute_cap,compute_mode", "--format=csv,noheader")
    rows = csv.reader(listed.splitlines(), skipinitialspace=True)
    return [ListedCard(r[0], _version(r[1]), "Exclusive" in r[2]) for r in rows if len(r) == 3]


def torch_build(capability: Version | None, driver: Version) -> TorchBuild | None:
    """CUDA 13 dropped the cards before Turing, and CUDA 12.6 does not know Blackwell."""
    capability = capability or _TURING
    if capability < _OLDEST or driver < (12, 0):
        return None
    if capability >= _TURING and driver >= (13, 0):
        return TorchBuild((13, 0))
    if capability < _BLACKWELL:
        return TorchBuild((12, 6))
    return TorchBuild((12, 8), "torch==2.11.*") if driver >= (12, 8) else None


def build_for_this_machine() -> TorchBuild | None:
    driver = driver_cuda()
    return (
        torch_build(next((card.capability for card in cards()), None), driver) if driver else None
    )


def _version(text: str) -> Version | None:
    found = re.fullmatch(r"(\d+)\.(\d+)", text.strip())
    return (int(found[1]), int(found[2])) if found else None


def _nvidia_smi(*arguments: str) -> str:
    try:
        command = ["nvidia-smi", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=_SMI_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


if __name__ == "__main__":
    if (build := build_for_this_machine()) == TorchBuild((12, 6)):  # PyPI's is for CUDA 13
        print(build.pip_arguments[-1])
