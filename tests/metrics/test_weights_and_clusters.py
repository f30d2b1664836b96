"""Weights, clusters, and the metrics of two classes."""

import functools

import numpy as np
import pytest
from core_helpers import simulated
from scipy import special
from sklearn import linear_model
from sklearn import metrics as reference

from calib_jax import calibrators, metrics
from calib_jax.calibrators.selection import FITS
from calib_jax.errors import InputError
from calib_jax.metrics.statistics.assessment import assess
from calib_jax.metrics.statistics.sample import Probabilities, Sample

TRACEABLE = [
    "accuracy",
    "mean_confidence",
    "nll",
    "nll_from_logits",
    "brier",
    "ece",
    "ace",
    "adaptive_ece",
    "thresholded_ece",
    "maximum_calibration_error",
    "debiased_rms_calibration_error",
    "smooth_ece",
    "auroc",
    "aurc",
    "augrc",
    "classwise_ece",
    "confusion_matrix",
    "positive_class_ece",
    "roc_auc",
    "average_precision",
    "decision_rates",
]


def detector(size, seed=0, decimals=6):
    rng = np.random.default_rng(seed)
    chance = special.expit(rng.normal(-1, 2, size)).round(decimals).clip(0.01, 0.99)
    labels = (rng.random(size) < chance**1.3).astype(int)
    return np.stack([1 - chance, chance], axis=1), labels, rng.integers(4, size=size)


@pytest.mark.filterwarnings("ignore:These were passed")
@pytest.mark.parametrize("name", [*TRACEABLE, "calibration_slope", "calibration_intercept"])
def test_whole_weights_equal_repeated_rows(name):
    metric = getattr(metrics, name)
    for decimals in (6, 1):  # without ties, and with many
        probs, labels, weights = detector(203, decimals=decimals)
        expected = metric(probs.repeat(weights, axis=0), labels.repeat(weights))
        np.testing.assert_allclose(metric(probs, labels, weights=weights), expected, atol=1e-9)


def test_weights_work_under_jit_and_their_scale_means_nothing(jax):
    probs, labels, weights = detector(203)
    probs, weights = probs.astype(np.float32), weights * 0.37

    def everything(weights):
        names = set(TRACEABLE) - {"confusion_matrix", "decision_rates"}
        return {x: getattr(metrics, x)(probs, labels, weights=weights) for x in names}

    expected, traced = everything(weights), jax.jit(everything)
    assert everything(weights * 1e-6) == pytest.approx(expected)
    assert jax.tree.map(float, traced(weights)) == pytest.approx(expected, abs=1e-4)
    assert np.isnan(list(traced(-weights).values())).all()


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_a_bad_weight_is_refused_by_row(bad):
    with pytest.raises(InputError, match="Row 1 has a negative, infinite or NaN weight"):
        metrics.ece([[0.5, 0.5]] * 2, [0, 1], weights=[1, bad])


@pytest.mark.parametrize("kind", FITS)
def test_a_fit_with_whole_weights_equals_one_on_repeated_rows(kind):
    probs, labels = simulated(0, 400, 3, sharpen=2)
    weights = np.random.default_rng(0).integers(4, size=400)
    weighted = FITS[kind](probs=probs, labels=labels, weights=weights)
    repeated = FITS[kind](probs=probs.repeat(weights, axis=0), labels=labels.repeat(weights))
    np.testing.assert_allclose(weighted.apply(probs=probs), repeated.apply(probs=probs), atol=1e-4)


@pytest.mark.parametrize("decimals", [6, 1])
def test_the_binary_metrics_match_scikit_learn(decimals):
    probs, labels, _ = detector(500, decimals=decimals)
    weights, chance = np.random.default_rng(1).lognormal(size=500), probs[:, 1]
    theirs = {"y_true": labels, "sample_weight": weights}
    regression = linear_model.LogisticRegression(C=1e12, tol=1e-10)
    regression.fit(special.logit(chance)[:, None], labels, weights)
    for metric, expected in {
        metrics.roc_auc: reference.roc_auc_score(y_score=chance, **theirs),
        metrics.average_precision: reference.average_precision_score(y_score=chance, **theirs),
        metrics.calibration_slope: regression.coef_[0, 0],
        metrics.confusion_matrix: reference.confusion_matrix(y_pred=probs.argmax(1), **theirs),
        functools.partial(metrics.decision_rates, threshold=0.3): [
            reference.recall_score(y_pred=chance >= 0.3, **theirs),
            reference.recall_score(y_pred=chance >= 0.3, pos_label=0, **theirs),
            reference.precision_score(y_pred=chance >= 0.3, **theirs),
        ],
    }.items():
        np.testing.assert_allclose(metric(probs, labels, weights=weights), expected, atol=1e-6)
    intercept = metrics.calibration_intercept(chance, labels, weights=weights)
    shifted = special.expit(special.logit(chance) + intercept)
    assert weights @ shifted == pytest.approx(weights @ labels)


def test_separated_classes_have_no_slope_and_saturated_probabilities_have_one():
    assert np.isnan(metrics.calibration_slope([0.1, 0.2, 0.8], [0, 0, 1]))
    chance, labels = np.repeat([0.0, 1.0], 10), np.repeat([0, 1, 0, 1], [9, 1, 1, 9])
    assert metrics.calibration_slope(chance, labels) == pytest.approx(np.log(9) / np.log(2**24))
    assert metrics.calibration_intercept([1e-9] * 10, [1] + [0] * 9) == pytest.approx(
        np.log(2**24 / 9)
    )


def test_augrc_follows_from_accuracy_and_auroc():
    probs, labels, _ = detector(500, decimals=1)
    right, auroc = metrics.accuracy(probs, labels), metrics.auroc(probs, labels)
    expected = (1 - auroc) * right * (1 - right) + (1 - right) ** 2 / 2
    assert metrics.augrc(probs, labels) == pytest.approx(expected)


def test_the_new_intervals_are_as_wide_as_a_plain_bootstraps():
    probs, labels, weights = detector(2000)
    names = ["roc_auc", "average_precision", "calibration_slope", "calibration_intercept"]
    names += ["augrc", "aurc", "auroc", "brier", "accuracy"]
    draws = np.random.default_rng(0).integers(2000, size=(200, 2000))
    for name, x in metrics.intervals(probs, labels, weights=weights, names=names).items():
        values = [getattr(metrics, name)(probs[i], labels[i], weights=weights[i]) for i in draws]
        assert x.high - x.low == pytest.approx(2 * 1.96 * np.std(values), rel=0.2), name


def test_copies_in_one_cluster_add_no_information():
    probs, labels, _ = detector(400)
    copies = probs.repeat(9, axis=0), labels.repeat(9)
    clusters = np.array([f"patient {i}" for i in range(400)]).repeat(9)
    once, clustered = (
        metrics.intervals(probs, labels),
        metrics.intervals(*copies, clusters=clusters),
    )
    for name in ("accuracy", "brier", "ece", "roc_auc"):
        assert clustered[name] == pytest.approx(once[name], abs=2e-3)
    floor = metrics.noise_floor(*copies, clusters=clusters).floor
    assert floor == pytest.approx(metrics.noise_floor(probs, labels).floor, rel=0.15)


def test_the_weighted_noise_floor_matches_a_simulation_of_every_row():
    (probs, labels, _), rng = detector(2000), np.random.default_rng(1)
    weights, confidence = rng.lognormal(size=2000), probs.max(axis=1)
    ideal = (rng.random(2000) < confidence for _ in range(400))
    expected = np.mean(
        [metrics.from_confidence(confidence, x, weights=weights).ece() for x in ideal]
    )
    floor = metrics.noise_floor(probs, labels, weights=weights).floor
    assert floor == pytest.approx(expected, rel=0.15)


def test_undersampled_positives_that_are_weighted_up_raise_no_false_alarms():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(60):
        chance = special.expit(rng.normal(-2, 2, 4000))
        labels = (rng.random(4000) < chance).astype(int)
        kept = (labels == 0) | (rng.random(4000) < 0.1)
        probs, labels = np.stack([1 - chance, chance], axis=1)[kept], labels[kept]
        top = metrics.top_label(probs, labels, weights=1 + 9 * labels)
        alarms += bool(assess(Sample(top, Probabilities(probs), labels)).miscalibrated)
    assert alarms <= 5


def test_decision_thresholds_worked_by_hand():
    fit = functools.partial(
        calibrators.fit_decision_threshold, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], [0, 1, 0, 0, 1, 1]
    )
    assert (fit(sensitivity=0.6), fit(sensitivity=0.7)) == (0.5, 0.2)
    assert (fit(specificity=0.6), fit(precision=0.6), fit(precision=0.7)) == (0.4, 0.2, 0.5)
    assert (fit(costs=(1, 1)), fit(costs=(1, 3))) == (0.5, 0.2)
    with pytest.raises(InputError, match="No threshold reaches a precision"):
        calibrators.fit_decision_threshold([0.1, 0.9], [1, 0], precision=0.9)
