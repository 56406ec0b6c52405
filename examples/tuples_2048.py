"""N-tuple tables for 2048, each in all its symmetries. Cells are numbered row by row."""

from raydqn import NTuples, square_symmetries

FOURS = [(0, 1, 2, 3), (4, 5, 6, 7), (0, 1, 4, 5), (1, 2, 5, 6), (5, 6, 9, 10)]
SIXES = [(0, 1, 2, 3, 4, 5), (4, 5, 6, 7, 8, 9), (0, 1, 2, 4, 5, 6), (4, 5, 6, 8, 9, 10)]


def small(observation, outputs):
    """Two straight lines and three squares."""
    return NTuples(observation, outputs, FOURS, square_symmetries(4))


def large(observation, outputs):
    """The four shapes of Yeh and others (2017), with 67 million entries."""
    return NTuples(observation, outputs, SIXES, square_symmetries(4))
