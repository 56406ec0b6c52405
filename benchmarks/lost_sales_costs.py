"""The exact long-run cost of a policy for examples/lost_sales.py, and the least possible."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.stats import poisson

# By (penalty, lead), from value iteration. Zipkin (2008) has them to two decimals.
LEAST = {
    (penalty, lead): cost
    for penalty, costs in {
        4: (4.041, 4.395, 4.599, 4.729),
        9: (5.438, 6.094, 6.531, 6.836),
        19: (6.676, 7.664, 8.363, 8.887),
        39: (7.836, 9.106, 10.038, 10.794),
    }.items()
    for lead, cost in enumerate(costs, 1)
}
MEAN_DEMAND, MOST_STOCK, PERIODS = 5, 127, 1000
_NEGLIGIBLE = 1e-9  # the chance of a demand that is left out


def long_run_cost(act: Callable[[np.ndarray], np.ndarray], penalty: float, lead: int) -> float:
    """It follows the distribution of states from an empty store, until that has settled."""
    stocks, shape = np.arange(MOST_STOCK + 1), (MOST_STOCK + 1, *[21] * (lead - 1))
    left = poisson.pmf(stocks[:, None] - stocks, MEAN_DEMAND)  # by the stock before and after
    left[:, 0] = poisson.sf(stocks - 1, MEAN_DEMAND)
    kept = left @ stocks
    costs = kept + penalty * (MEAN_DEMAND - stocks + kept)

    known = new = np.zeros(1, int)
    moves = []
    while len(new):
        states = np.column_stack(np.unravel_index(new, shape))
        source, after = np.nonzero(left[states[:, 0]] > _NEGLIGIBLE)
        due = np.column_stack((states[:, 1:], act(states.astype(np.float32))))[source]
        due[:, 0] = np.minimum(due[:, 0] + after, MOST_STOCK)
        reached = np.ravel_multi_index(due.T, shape)
        moves.append((new[source], reached, left[states[source, 0], after]))
        new = np.setdiff1d(reached, known)
        known = np.union1d(known, new)

    sources, targets, chances = map(np.concatenate, zip(*moves, strict=True))
    places = np.searchsorted(known, (targets, sources))
    step = sparse.csr_array((chances, tuple(places)), (len(known), len(known)))
    shares = (known == 0) * 1.0
    for _ in range(PERIODS):
        shares, before = (shares + step @ shares) / 2, shares  # the half step evens out any cycle
        if abs(shares - before).sum() < 1e-7:
            break
    return float(shares @ costs[np.unravel_index(known, shape)[0]] / shares.sum())
