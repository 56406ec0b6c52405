"""The coefficients of Dormand-Prince 5(4), and the sums of its stages that a controller sees."""

import numpy as np

STAGES = 7  # the last is the slope at the step's end, and serves as the next step's first
NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
    ]
)
ERROR = np.array([-71 / 57600, 0, 71 / 16695, -71 / 1920, 17253 / 339200, -22 / 525, 1 / 40])
# What Shampine's quartic interpolant adds to the cubic through both ends and their slopes.
BULGE = np.array(
    [
        -12715105075 / 11282082432,
        0,
        87487479700 / 32700410799,
        -10690763975 / 1880347072,
        701980252875 / 199316789632,
        -1453857185 / 822651844,
        69997945 / 29380423,
    ]
)

_STAGE = np.eye(STAGES)
# Each row weighs the stages into a vector. The last two stages share a time, so the "response"
# between their slopes is the Jacobian applied to the "gap" between their states.
_VECTORS = {
    "error": ERROR,
    "departure": _STAGE[0],
    "velocity": _STAGE[6],
    "bend": _STAGE[6] - _STAGE[0],
    "jerk": 2 * ((_STAGE[6] - _STAGE[2]) / 0.7 - (_STAGE[2] - _STAGE[0]) / 0.3),
    "gap": WEIGHTS[6] - WEIGHTS[5],
    "response": _STAGE[6] - _STAGE[5],
}
_CROSSED = (
    ("error", "velocity"),
    ("error", "bend"),
    ("velocity", "bend"),
    ("velocity", "jerk"),
    ("gap", "response"),
)
VECTORS = np.array(list(_VECTORS.values()))
# The inner products that describe an attempt: each vector with itself, and then _CROSSED.
PAIRS = np.array(
    [(row, row) for row in range(len(VECTORS))]
    + [[list(_VECTORS).index(name) for name in pair] for pair in _CROSSED]
)
