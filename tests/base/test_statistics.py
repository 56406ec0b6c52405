"""The intervals against SciPy's tests, and their coverage by simulation."""

import numpy as np
import pytest
from scipy import stats

from raydqn.base.statistics import (
    bootstrap_estimates,
    difference_estimate,
    half_widths,
    mean_estimate,
)


def test_single_runs_get_the_intervals_of_student_s_tests():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 12))
    assert mean_estimate(ours)[1:] == pytest.approx(
        stats.ttest_1samp(ours, 0).confidence_interval()
    )
    paired = stats.ttest_rel(ours, theirs).confidence_interval()
    assert difference_estimate(ours, theirs)[1:] == pytest.approx(paired)


def test_seeds_on_games_without_luck_get_welch_s_interval():
    ours, theirs = np.array([1.0, 4, 2, 8]), np.array([0.0, 1, 3])
    welch = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    tables = (np.repeat(seeds[:, None], 9, 1) for seeds in (ours, theirs))
    assert difference_estimate(*tables)[1:] == pytest.approx(welch)


@pytest.mark.parametrize("seeds", [3, 5, 20])
@pytest.mark.parametrize(
    "deviations", [(1, 1, 1), (0, 1, 1), (0, 0, 1), (0.2, 3, 1), (0.1, 0.2, 1), (1, 0, 0.1)]
)
def test_the_intervals_cover_the_truth_95_times_in_100(seeds, deviations):
    generator, games, trials = np.random.default_rng(1), 64, 1000
    by_seed, by_game, by_both = deviations
    covered = np.zeros(3)
    for _ in range(trials):
        luck = by_game * generator.normal(size=games)

        def table(rows, mean, by_seed=by_seed, luck=luck):
            own = by_both * (generator.exponential(size=(rows, games)) - 1)
            return mean + luck + by_seed * generator.normal(size=(rows, 1)) + own

        ours, theirs, rule = table(seeds, 2), table(seeds, 0), table(1, 0, by_seed=0)
        found = mean_estimate(ours), *(difference_estimate(ours, t) for t in (theirs, rule))
        covered += [estimate.low <= 2 <= estimate.high for estimate in found]
    assert np.all((covered / trials > 0.90) & (covered / trials < 0.99)), covered


def test_half_widths_leave_out_missing_samples():
    widths = half_widths(np.array([[1.0, 1, 5], [2, 4, np.nan], [6, np.nan, np.nan]]))
    wanted = [
        np.ptp(stats.ttest_1samp(x, 0).confidence_interval()) / 2 for x in ([1, 2, 6], [1, 4])
    ]
    assert widths == pytest.approx([*wanted, 0])


def test_the_bootstrap_of_a_mean_is_near_student_s_interval():
    scores = np.random.default_rng(0).normal(size=400)
    mean, double = bootstrap_estimates(lambda rows: [scores[rows].mean() * n for n in (1, 2)], 400)
    assert mean == pytest.approx(mean_estimate(scores), abs=0.01)
    assert double == pytest.approx(2 * np.array(mean))
