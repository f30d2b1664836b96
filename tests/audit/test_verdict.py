"""The audit's verdict: miscalibrated, none found, or too few rows to tell."""

import functools
import itertools

import numpy as np
import pytest
from core_helpers import SHARED, needs_shared, simulated
from scipy import special, stats

from benchmarks.error_rates import designs, rates
from calib_jax import metrics
from calib_jax.cli import main
from calib_jax.metrics.statistics.class_tests import ClassCounts
from calib_jax.metrics.statistics.sample import Probabilities

CLASSES = (2, 10, 100)


def save_detector(file, seed, prevalence=0.02):
    """Calibrated for balanced classes, so its top label looks right at any prevalence."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(10_000) < prevalence).astype(int)
    chance = special.expit(2.2 * (rng.normal(size=10_000) + 1.1 * (2 * labels - 1)))
    np.savez(file, probs=chance, labels=labels)
    return chance, labels


def test_a_rare_class_is_overstated_though_the_top_label_is_calibrated(audit):
    (chance, labels), _ = save_detector("test.npz", 0), save_detector("fit.npz", 1)
    found = audit("test.npz", "--validation=fit.npz")
    assert found["p_value"] > 0.05 and found["miscalibrated"] and found["calibrated_miscalibrated"]
    assert found["positive_class_ece"] == pytest.approx(chance.mean() - labels.mean())
    assert found["verdict"].startswith("The model is miscalibrated: the ECE of the positive class")
    assert "a bias can: use --calibrator=beta" in found["calibrated_verdict"]
    for calibrator in ("beta", "vector"):
        found = audit("test.npz", "--validation=fit.npz", f"--calibrator={calibrator}")
        assert found["calibrated_positive_class_ece"] < 0.01


def test_no_bias_is_promised_where_validation_has_another_prevalence(audit):
    save_detector("test.npz", 0)
    save_detector("fit.npz", 1, prevalence=0.5)
    verdict = audit("test.npz", "--validation=fit.npz")["calibrated_verdict"]
    assert "more or less common" in verdict and "a bias can" not in verdict


def test_both_recalls_are_given_and_labelled(audit, capsys):
    (chance, labels), _ = save_detector("test.npz", 0), save_detector("fit.npz", 1)
    flags = ["test.npz", "--validation=fit.npz", "--calibrator=beta", "--per_class"]
    row = audit(*flags)["per_class"][1]
    assert row["recall"] == row["accuracy"] == np.mean(chance[labels == 1] > 0.5)
    # Bayes's rule at a prevalence of 2% moves the threshold to 0.98.
    assert row["calibrated_recall"] == pytest.approx(np.mean(chance[labels == 1] > 0.98), abs=0.06)
    assert main(["evaluate", *flags]) == 0
    raw, calibrated = capsys.readouterr().out.split("\n\n")[-3:-1]
    assert "Raw recall" in raw and f"{row['recall']:.2%}" in raw
    assert "Calibrated recall" in calibrated and f"{row['calibrated_recall']:.2%}" in calibrated


@needs_shared
def test_the_reference_detector(audit):
    test, fit = (SHARED / f"cases/binary/rare_{split}.csv" for split in ("test", "validation"))
    found = audit(test, "--validation", fit, "--calibrator=beta", "--per_class")
    assert found["miscalibrated"] and found["calibrated_positive_class_ece"] < 0.01
    assert found["positive_class_ece"] == pytest.approx(0.184392, abs=1e-6)
    assert [found["per_class"][1][key] for key in ("recall", "calibrated_recall")] == [0.86, 0.215]


def test_the_verdict_leads_with_the_class_that_is_called_positive(audit):
    chance, labels = save_detector("a.npz", 0)
    np.savez("a.npz", probs=np.c_[chance, 1 - chance], labels=1 - labels, classes=["ill", "well"])
    found = audit("a.npz", "--positive_class=ill")
    assert found["positive_class"] == "ill" and "'ill' has a mean probability" in found["verdict"]


def test_few_rows_can_hide_a_large_ece(audit):
    confidence = np.linspace(0.5, 0.95, 29)
    correct = np.random.default_rng(7).random(29) < confidence - 0.1
    np.savez("few.npz", label=1 * correct, pred=np.ones(29, int), confidence=confidence)
    found = audit("few.npz")
    assert found["ece"] > 0.2 and found["p_value"] > 0.05 and found["miscalibrated"] is None
    assert found["verdict"].startswith("Too few rows to tell: 29 rows can't rule out an ECE of 10%")
    np.savez("sure.npz", probs=[0.999] * 8, labels=[1] * 8)
    assert audit("sure.npz")["miscalibrated"] is None
    np.savez("wrong.npz", probs=[0.99] * 8, labels=[0, 1] * 4)
    assert audit("wrong.npz")["miscalibrated"] is True


def test_none_found_says_what_could_have_hidden(audit):
    probs, labels = simulated(0, 5000, 3)
    np.savez("a.npz", probs=probs, labels=labels)
    found = audit("a.npz")
    assert found["miscalibrated"] is False and found["ece"] < found["ece_upper_bound"] < 0.04
    assert f"hidden an ECE of up to {found['ece_upper_bound']:.1%}" in found["verdict"]


def test_a_strict_level_is_not_beyond_the_simulations_reach(audit):
    probs, labels = simulated(0, 5000, 3, sharpen=2)
    np.savez("a.npz", label=labels, pred=probs.argmax(axis=1), confidence=probs.max(axis=1))
    assert audit("a.npz", "--level=0.99999")["miscalibrated"] is True


def test_errors_in_both_directions_within_the_first_bin_are_found(audit):
    rng = np.random.default_rng(0)
    chance = rng.choice([0.002, 0.038], 5000) + rng.uniform(0, 1e-4, 5000)
    np.savez("a.npz", probs=chance, labels=1 * (rng.random(5000) < 0.02))
    found = audit("a.npz")
    assert found["positive_class_ece"] < 0.004 and "between 0% and 1%" in found["verdict"]


def test_the_class_tests_agree_with_scipys_binomial_test():
    probs, labels = np.tile([0.94, 0.06], (500, 1)), 1 * (np.arange(500) < 18)
    counts, positive = ClassCounts(Probabilities(probs), labels), np.array([1])
    exact = 2 * stats.binom.cdf(18, 500, 0.06)
    assert counts.worst_range(positive).p_value == pytest.approx(exact)
    assert counts.worst_overall(positive).p_value == pytest.approx(exact, rel=0.1)


def test_probabilities_in_blocks_are_the_softmax():
    probs, labels = simulated(0, 3000, 100)
    lazy = Probabilities(np.log(probs) + 7, are_logits=True)
    np.testing.assert_allclose(np.hstack([x for _, x in lazy.column_blocks(7)]), probs)
    assert lazy.brier(labels).mean() == pytest.approx(metrics.brier(probs, labels))
    assert lazy.nll(labels).mean() == pytest.approx(metrics.nll(probs, labels))


@pytest.mark.parametrize("classes", CLASSES)
def test_a_rare_class_that_is_overstated_threefold_is_caught(classes):
    def design(rng):
        return designs.rare_class_overstated(rng, 5000, classes, 3)

    assert rates.verdict_rates(design, "rare", 20, seed=0)["miscalibrated"] >= 0.95


def false_alarms(sizes, runs):
    """The rate for each size and number of classes, over weak to sharp models."""

    def design(size, classes, rng):
        return designs.independent(rng, size, classes, scale=rng.choice([0.5, 2, 5]))

    return [
        rates.verdict_rates(functools.partial(design, *x), str(x), runs, seed=0)["miscalibrated"]
        for x in itertools.product(sizes, CLASSES)
    ]


def test_calibrated_predictions_are_seldom_called_miscalibrated():
    assert np.mean(false_alarms([200, 1000], 40)) <= 0.06


@pytest.mark.slow
def test_false_alarms_over_five_thousand_draws():
    assert np.mean(false_alarms([200, 1000], 700)) <= 0.06
    assert np.mean(false_alarms([5000, 20_000], 140)) <= 0.06
