"""The rule behind the verdicts, against values worked by hand and by simulation."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import records, verdict_error_rates
from calib_jax.studies.verdict_rule import Difference, halves


def between(low, high):
    """A difference whose interval is this one, all from its seeds."""
    variance = 4 * ((high - low) / 2 / stats.t.ppf(0.975, 3)) ** 2
    return Difference((low + high) / 2, 4, variance, shared=0, own=0, num_units=10**9)


def test_without_noise_in_the_data_it_is_the_paired_t_interval():
    whole = np.array([0.3, 0.1, 0.4, 0.15])
    difference = Difference.of(whole, np.zeros((4, 20)), num_units=10**9)
    assert difference.interval() == pytest.approx(stats.ttest_1samp(whole, 0).confidence_interval())


def test_noise_that_all_seeds_share_does_not_shrink_with_them():
    noise = np.tile([-1.0, 1.0], 10)
    for count in (2, 50):
        difference = Difference.of(np.zeros(count), np.tile(noise, (count, 1)), num_units=10**9)
        assert difference.interval()[1] == pytest.approx(2.093 * np.sqrt(20 / 19), rel=1e-4)
        assert difference.more_seeds("lower", 0.5) is None


@pytest.mark.parametrize(
    ("low", "high", "higher", "no_lower", "same"),
    [
        (0.1, 3, "holds", "holds", "fails"),
        (-3, -0.1, "fails", "fails", "fails"),
        (-0.9, 0.9, "no difference", "holds", "holds"),
        (0.1, 0.9, "no difference", "holds", "holds"),
        (-0.9, -0.1, "no difference", "holds", "holds"),
        (-0.5, 2, "undecided", "holds", "undecided"),
        (-2, 0.5, "undecided", "undecided", "undecided"),
    ],
)
def test_each_verdict_with_a_margin_of_1(low, high, higher, no_lower, same):
    rising, falling = between(low, high), between(-high, -low)
    assert rising.verdict("higher", 1) == falling.verdict("lower", 1) == higher
    assert rising.verdict("no lower", 1) == falling.verdict("no higher", 1) == no_lower
    assert rising.verdict("same", 1) == falling.verdict("same", 1) == same


def test_the_number_of_seeds_that_would_decide_it():
    # t / sqrt(n) first falls below 0.5 at n = 18: 2.110 / 4.243, after 2.120 / 4.123.
    difference = Difference(0.5, 3, between_seeds=1, shared=0, own=0, num_units=10**9)
    assert difference.more_seeds("higher", 0.01) == 15


def test_halves_keep_groups_whole_and_never_change():
    masks = halves(np.arange(20) // 2)
    assert (masks.sum(axis=1) == 10).all() and (masks[:, ::2] == masks[:, 1::2]).all()
    assert np.flatnonzero(masks[0, ::2]).tolist() == [0, 2, 4, 7, 8]


def test_the_interval_keeps_its_level_where_one_over_seeds_alone_does_not():
    rates = verdict_error_rates.error_rates("Accuracy, 10 seeds that nearly agree", 200, seed=1)
    assert 0.01 <= rates["missed"] <= 0.08 and rates["seeds_alone"] > 0.5


def test_the_manual_has_the_saved_error_rates():
    assert verdict_error_rates.table() in verdict_error_rates.PAGE.read_text()
    assert records.load(verdict_error_rates.NAME).keys() == verdict_error_rates.DESIGNS.keys()
