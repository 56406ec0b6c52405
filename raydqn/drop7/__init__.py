"""The networks that are particular to Drop7. Its rules are in `raydqn.kernels.envs.drop7`."""
