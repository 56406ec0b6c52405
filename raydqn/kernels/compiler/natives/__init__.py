"""The functions that the library is built on. Each runs during lowering, and emits code."""

from raydqn.kernels.compiler.natives import arrays, loops, python, scalars, ufuncs

__all__ = ["arrays", "loops", "python", "scalars", "ufuncs"]
