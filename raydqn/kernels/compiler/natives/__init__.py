"""The functions that the library is built on. Each runs during lowering, and emits code."""

from raydqn.kernels.compiler.natives import arrays, copies, loops, python, scalars, ufuncs

__all__ = ["arrays", "copies", "loops", "python", "scalars", "ufuncs"]
