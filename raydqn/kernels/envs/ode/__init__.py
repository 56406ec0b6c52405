"""Step-size control for Dormand-Prince 5(4), as an environment and as parts for solvers."""

from raydqn.kernels.envs.ode.environment import OdeStep

__all__ = ["OdeStep"]
