"""Optional dependencies, and the command that installs each."""

import importlib.util
import shlex
import sys

from raydqn.base.errors import RaydqnError

# extra -> (the modules that it must provide, the packages that do)
EXTRAS = {
    "atari": (("ale_py", "cv2"), ("ale-py", "opencv-python-headless")),
    "onnx": (("onnx", "onnxscript", "onnxruntime"), ("onnx", "onnxscript", "onnxruntime")),
    "pettingzoo": (("pettingzoo",), ("pettingzoo",)),
    "tensorboard": (("tensorboard",), ("tensorboard",)),
    "tune": (("pandas", "pyarrow", "fsspec"), ("ray[tune]",)),
}


def pip_install(*arguments: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])


def missing(extra: str) -> list[str]:
    return [name for name in EXTRAS[extra][0] if importlib.util.find_spec(name) is None]


def require(extra: str, purpose: str) -> None:
    if names := missing(extra):
        raise RaydqnError(
            f"{purpose} needs {', '.join(names)}, from the {extra} extra; "
            f"run: {pip_install(*EXTRAS[extra][1])}"
        )
