"""Lets a warp run code that was written for one thread, such as a user's `observe`.

All 32 threads run the code alike, each with its own variables and small objects. Where the turns of
a loop do not depend on each other, each thread takes every 32nd turn. Such a loop ends sooner, and
what it writes falls side by side in memory.
"""

from raydqn.kernels.compiler.sharing.rewrite import shared

__all__ = ["shared"]
