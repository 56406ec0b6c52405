"""What a runner may give in place of hundreds of scores, which would be slow to write and to read.

A summary has the shape (rows, fields, parts), where a *part* is `PART` neighbouring scores.
`distributions.Summary` reads it. Its gradient has the first `SLOPES` columns of the scores' own.
"""

from typing import NamedTuple

from torch import Tensor

PART = 64
FEWEST_SCORES = 256  # a chain holds fewer whole, and mixes a dueling head as it goes
# Options are held as floats, and are -1 where there is none. Only legal options count.
(
    BEST,
    BEST_SCORE,
    GIVEN_SCORE,
    DRAWN,
    DRAWN_SCORE,
    DRAWN_KEY,  # the part with the highest one has the row's draw
    LOG_MASS,  # the log of the sum of the scores' exponentials
    MEAN,  # of the scores, under their softmax
    SHIFT,  # the parts' shifts add up to what a dueling head adds to every score
) = range(FIELDS := 9)
# The gradient is `BY_GIVEN` times the given option's score, less as much of the log-partition
# if there is a softmax, plus `BY_ENTROPY` times its entropy.
BY_GIVEN, BY_ENTROPY, PARTITION, ENTROPY = range(SLOPES := 4)


class Question(NamedTuple):
    """What the caller wants to know of one choice's scores."""

    masks: Tensor | None
    given: Tensor | None = None  # an option for each row, or for each part, whose score is wanted
    best: bool = False
    softmax: bool = False
    key: Tensor | None = None  # with which to draw an option from the softmax
    salt: int = 0  # with which one key gives other draws
