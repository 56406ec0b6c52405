"""Compiles a subset of Python for the CPU (LLVM) and the GPU (CuPy).

Objects exist at compile time only. Lowering follows their attributes and methods, and leaves flat
functions over 64-bit scalars and raw arrays, which `cpu` and `cuda` then build. Every check
happens during lowering, so what compiles for one device compiles for the other.
"""

from raydqn.kernels.compiler.launch import check_faults, kernel
from raydqn.kernels.compiler.values import Table

__all__ = ["Table", "check_faults", "kernel"]
