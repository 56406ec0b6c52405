"""N-tuple tables for 2048: two straight lines and three squares, each in all its symmetries."""

from raydqn import NTuples, square_symmetries

SHAPES = [(0, 1, 2, 3), (4, 5, 6, 7), (0, 1, 4, 5), (1, 2, 5, 6), (5, 6, 9, 10)]


def network(observation, outputs):
    return NTuples(observation, outputs, SHAPES, square_symmetries(4))
