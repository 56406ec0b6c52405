"""Compiles Python for the CPU (LLVM) and the GPU (CuPy).

`lowering` runs a function on values that stand for those of run time, and leaves the typed
instructions of `ir`. `llvm` and `cuda` print those. Every check happens before printing, so what
compiles for one device compiles for the other.
"""

from raydqn.kernels.compiler.launch import check_faults, kernel
from raydqn.kernels.compiler.values import Table

__all__ = ["Table", "check_faults", "kernel"]
