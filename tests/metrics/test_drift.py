"""The two-sample test of predictions, against SciPy's."""

import numpy as np
import pytest
from scipy import stats

from calib_jax.metrics.statistics import drift
from calib_jax.metrics.statistics.dependence import Design


def compared(first, second, clusters=None, tolerance=0.0):
    outputs = [drift.Outputs({"score": x}, np.empty(0, int)) for x in (first, second)]
    events = drift.Events.of_reference(outputs[0], ())
    designs = Design(np.ones(len(first))), Design(np.ones(len(second)), clusters)
    rates = [drift.Rates.of_sample(events, *pair) for pair in zip(outputs, designs, strict=True)]
    return drift.compare(*rates, tolerance)


def test_the_distance_is_nearly_kolmogorov_and_smirnovs():
    rng = np.random.default_rng(0)
    first, second = rng.beta(4, 2, 2000), rng.beta(3, 2, 500)
    exact, found = stats.ks_2samp(first, second), compared(first, second)
    assert exact.statistic - 0.02 < found.distance[0] <= exact.statistic
    assert exact.pvalue < found.p_value[0] < 1e-3
    assert compared(first, second, tolerance=0.15).p_value[0] == 1


@pytest.mark.parametrize("counts", [(1, 1000, 2, 3), (5, 100, 9, 20), (500, 1000, 100, 150)])
def test_the_bound_is_above_fishers_exact_p_value(counts):
    hits, size, other_hits, other_size = counts
    table = [[hits, size - hits], [other_hits, other_size - other_hits]]
    exact = stats.fisher_exact(table, alternative="less").pvalue
    bound = np.exp(-drift.evidence(hits / size, size, other_hits / other_size, other_size))
    assert exact < bound < 20 * exact


def test_repeating_each_row_within_its_cluster_changes_nothing():
    rng = np.random.default_rng(0)
    first, second = rng.beta(4, 2, 500), rng.beta(2, 2, 60)
    repeated = compared(first, second.repeat(7), np.arange(60).repeat(7))
    assert repeated.p_value == pytest.approx(compared(first, second).p_value)
