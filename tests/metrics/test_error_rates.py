"""Verdicts and intervals keep their stated rates, in short runs of benchmarks/error_rates."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.error_rates import designs, rates
from calib_jax import calibrators, metrics, plots
from calib_jax.audit import analysis, by_class, decisions, evaluate, groups
from calib_jax.audit.request import Settings
from calib_jax.metrics.statistics.dependence import Design
from calib_jax.metrics.statistics.standard_errors import proportion

SETTINGS = Settings(num_bins=15, threshold=0.6, level=0.95, seed=0)


def draws(title, repeats):
    return list(rates.draws(designs.CALIBRATED[title], title, repeats, seed=0))


def coverage(samples, name, truth):
    found = [
        metrics.intervals(x.values, x.labels, clusters=x.sample.clusters, names=name)[name]
        for x in samples
    ]
    return np.mean([low <= truth <= high for estimate, low, high in found if estimate >= 0])


@pytest.mark.parametrize(
    "title",
    [
        "60 uneven clusters of identical rows",
        "40 equal clusters, a sharp model",
        "About 9 positives, weighted by 100",
        "20,000 small probabilities, two decimals",
    ],
)
def test_calibrated_rows_raise_few_false_alarms(title):
    found = rates.verdict_rates(designs.CALIBRATED[title], title, 40, seed=0)
    assert found["miscalibrated"] <= 0.05


@pytest.mark.parametrize(
    "title", ["8 groups of 6 clusters of 12 rows", "3 groups, each with about 2 weighted positives"]
)
def test_groups_of_few_units_raise_few_false_alarms(title):
    alarms = []
    for saved in draws(title, 20):
        overall, each = groups.assess_each(
            saved, analysis.assessment(saved, SETTINGS), SETTINGS, saved
        )
        alarms.append(any(x.miscalibrated for x in (overall, *each.values())))
    assert np.mean(alarms) <= 0.05


def test_accuracys_interval_holds_with_uneven_clusters():
    truth = designs.independent(np.random.default_rng(0), 200_000, 3).values.max(axis=1).mean()
    assert coverage(draws("60 uneven clusters of identical rows", 150), "accuracy", truth) >= 0.93


def test_roc_aucs_interval_holds_with_eight_positives():
    population = designs.detector(np.random.default_rng(0), 500_000, -5.6, 1.5)
    truth = metrics.roc_auc(population.values, population.labels)
    assert coverage(draws("800 rows, 1% positive", 150), "roc_auc", truth) >= 0.93


@pytest.mark.parametrize(
    "design",
    [
        lambda rng: designs.clustered(rng, np.full(40, 15), 3, correlation=0.3),
        lambda rng: designs.clustered(rng, np.full(8, 300), 3, correlation=0),
        lambda rng: designs.heavy_weights(rng, designs.independent(rng, 1000, 3), 1),
    ],
)
def test_overconfidence_is_still_found_in_clusters_and_under_weights(design):
    found = rates.verdict_rates(lambda rng: designs.sharpened(design(rng), 2.5), "", 10, seed=0)
    assert found["miscalibrated"] == 1


def test_clusters_of_independent_rows_are_not_too_few():
    title = "30 clusters of independent rows"
    assert rates.verdict_rates(designs.CALIBRATED[title], title, 10, seed=0)["too_few_rows"] == 0


def test_a_calibration_errors_interval_starts_at_zero_unless_the_verdict_finds_one():
    (saved,) = draws("200 rows, 20 classes", 1)
    assert not analysis.assessment(saved, SETTINGS).miscalibrated
    for model, is_off in ((saved, False), (designs.sharpened(saved, 3), True)):
        found = metrics.intervals(model.values, model.labels)
        lows = [found[name].low for name in rates.CALIBRATION_ERRORS if name in found]
        assert any(lows) == is_off


def test_rare_outcomes_get_clopper_and_pearsons_interval():
    found = proportion(np.arange(50) < 2, Design(np.ones(50)), 0.95)
    assert found[1:] == pytest.approx(stats.binomtest(2, 50).proportion_ci(method="exact"))


def test_clusters_without_an_error_count_as_one_row_each():
    found = proportion(np.ones(600, bool), Design(np.ones(600), np.arange(600) // 50), 0.95)
    assert found.low == pytest.approx(0.025 ** (1 / 12))


def test_one_cluster_says_nothing_about_others():
    saved = designs.clustered(np.random.default_rng(0), np.array([200]), 3, correlation=0.5)
    record = analysis.measure(saved, analysis.assessment(saved, SETTINGS), SETTINGS)
    assert record["miscalibrated"] is None and record["ece_interval"] == [0, 1]
    assert record["negative_log_likelihood_interval"] == [0, np.inf]


def test_a_group_that_lacks_the_heavy_class_has_a_wide_precision():
    labels = 1 * (np.arange(203) >= 200)
    whole = designs.predictions(np.full((203, 2), 0.5), labels, weights=1.0 + 49 * labels)
    record = decisions.measure(whole.take(slice(100)), np.ones(100, bool), 0.95, whole)
    assert record["precision"] == 0 and record["precision_interval"][1] > 150 / 350


def test_one_bad_cluster_does_not_make_a_class_sacrificed():
    labels, clusters = np.arange(400) // 200, designs.categories(np.arange(400) // 50)
    saved = designs.predictions(np.eye(2)[labels], labels)
    arguments = np.ones(400, bool), np.arange(400) < 50, 0.1, 0.95
    assert by_class.failing_classes(saved, *arguments) == ["0"]
    assert by_class.failing_classes(saved.replace(clusters=clusters), *arguments) == []


def test_a_paired_test_on_few_clusters_is_students():
    rng = np.random.default_rng(0)
    a, b = (designs.independent(rng, 120, 3).values for _ in range(2))
    labels, clusters = rng.integers(3, size=120), np.arange(120) // 30
    found = metrics.paired_test(a, b, labels, clusters=clusters, names="brier")["brier"]
    means = [[metrics.brier(x, labels, mask=clusters == k) for k in range(4)] for x in (a, b)]
    assert found.p_value >= stats.ttest_rel(*means).pvalue - 1e-9


def test_the_noise_band_widens_with_clusters():
    probs, labels = np.tile([0.7, 0.3], (400, 1)), 1 * (np.arange(400) < 120)
    ax = plots.reliability_diagram(probs, labels, clusters=np.arange(400) // 40)
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    expected = np.divide(stats.binom.interval(0.95, 10, 0.7), 10)
    assert [heights.min(), heights.max()] == pytest.approx(expected)


def test_rounding_is_remembered_after_a_calibrator():
    test, validation = (
        {"probs": x.values, "labels": x.labels}
        for x in draws("20,000 small probabilities, two decimals", 2)
    )
    found = evaluate(test, validation=validation).results
    assert found["miscalibrated"] is False and found["calibrated_miscalibrated"] is False


def test_calibrators_are_not_compared_on_a_few_heavy_rows():
    saved = designs.independent(np.random.default_rng(0), 200, 3)
    weights = np.where(np.arange(200) < 5, 1000, 1)
    choice = calibrators.choose(probs=saved.values, labels=saved.labels, weights=weights)
    assert "too few rows" in choice.reason and choice.calibrator.kind == "temperature"
