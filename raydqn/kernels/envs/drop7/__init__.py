"""Drop7, by the rules of keshavsaharia/drop7-bench (MIT, Keshav Saharia)."""

from raydqn.kernels.envs.drop7.game import Drop7

__all__ = ["Drop7"]
