"""Intervals, the noise floor, paired tests and cut-offs, on independent rows."""

import numpy as np
import pytest
from core_helpers import binary_predictions, simulated
from scipy import stats

from calib_jax import calibrators, metrics


def outcomes(rng, size, gap=0.0):
    confidence = 0.3 + 0.7 * rng.beta(3, 1, size)
    return metrics.from_confidence(confidence, rng.random(size) < confidence - gap)


def test_every_estimate_is_the_metric_itself_inside_its_interval():
    probs, labels = simulated(0, 800, 2, sharpen=1.5)
    probs, mask = probs.round(2).clip(0.01, 0.99), np.arange(800) % 5 > 0
    found = metrics.intervals(probs, labels, mask=mask, num_bins=10)
    assert len(found) == 20
    for name, (estimate, low, high) in found.items():
        metric = getattr(metrics, name.replace("negative_log_likelihood", "nll"))
        binning = {"num_bins": 10} if "num_bins" in metric.__kwdefaults__ else {}
        assert estimate == pytest.approx(metric(probs, labels, mask=mask, **binning)), name
        assert low <= estimate < high, name


def test_intervals_agree_with_scipy():
    probs, labels = simulated(1, 1500, 3, sharpen=1.5)
    found, top = metrics.intervals(probs, labels), metrics.top_label(probs, labels)
    wilson = stats.binomtest(top.correct.sum(), 1500).proportion_ci(method="wilson")
    assert found["accuracy"][1:] == pytest.approx(wilson)
    for name in ("auroc", "aurc"):
        plain = stats.bootstrap(
            (top.confidence, top.correct),
            lambda *rows, name=name: getattr(metrics.from_confidence(*rows), name)(),
            paired=True,
            n_resamples=2000,
            method="percentile",
            random_state=np.random.default_rng(0),
        )
        assert np.ptp(found[name][1:]) == pytest.approx(np.ptp(plain.confidence_interval), rel=0.15)


@pytest.mark.parametrize("gap", [0.0, 0.05])
def test_eces_interval_covers_the_truth_even_at_zero(gap):
    rng = np.random.default_rng(0)
    found = [metrics.intervals(outcomes(rng, 1000, gap), names=["ece"])["ece"] for _ in range(60)]
    assert np.mean([low <= gap <= high for _, low, high in found]) >= 0.9
    assert np.mean([high - low for _, low, high in found]) < 0.08


def test_the_noise_floor_of_one_bin_is_a_binomials():
    found = metrics.noise_floor(*binary_predictions([0.7] * 50, np.arange(50) < 29))
    rights, binomial = np.arange(51), stats.binom(50, 0.7)
    assert found.ece == pytest.approx(0.12)
    assert found.floor == pytest.approx(binomial.pmf(rights) @ abs(rights / 50 - 0.7), rel=0.05)
    assert found.p_value == pytest.approx(binomial.cdf(29) + binomial.sf(40), abs=0.02)


def test_the_noise_floor_tells_a_calibrated_model_from_an_overconfident_one():
    rng = np.random.default_rng(0)

    def rejected(gap, times):
        return np.mean(
            [metrics.noise_floor(outcomes(rng, 5000, gap)).p_value <= 0.05 for _ in range(times)]
        )

    assert rejected(0, 100) <= 0.1
    assert rejected(0.05, 10) == 1


def test_the_paired_test_uses_the_pairing():
    probs, labels = simulated(2, 3000, 3)
    same = metrics.paired_test(probs, probs, labels, names=["accuracy", "ece"])
    assert [(x.difference, x.p_value) for x in same.values()] == [(0, 1)] * 2
    # Twenty more right of 3,000 is far inside either model's own interval.
    better = probs.copy()
    fixed = np.flatnonzero(probs.argmax(1) != labels)[:20]
    better[fixed] = 0.1 + 0.7 * np.eye(3)[labels[fixed]]
    found = metrics.paired_test(better, probs, labels, names=["accuracy"])["accuracy"]
    assert found.p_value < 0.001 and 0 < found.low < 20 / 3000 < found.high
    sharper, _ = simulated(2, 3000, 3, sharpen=1.6)
    assert metrics.paired_test(sharper, probs, labels, names=["ece"])["ece"].p_value < 0.01


def test_tiny_and_degenerate_samples_do_not_crash():
    for confidence, correct in [([1.0], [1]), ([1.0] * 3, [1, 1, 0]), ([0.5, 0.5], [0, 0])]:
        predictions = binary_predictions(confidence, correct)
        assert metrics.intervals(*predictions)["accuracy"].estimate == np.mean(correct)
        assert 0 < metrics.noise_floor(*predictions).p_value <= 1
        assert metrics.paired_test(predictions[0], *predictions)["ece"].p_value == 1


def test_the_cutoff_keeps_its_guarantee_and_is_not_timid():
    # Confidence is uniform on [0.5, 1] and calibrated, so the error above t is (1 - t) / 2.
    rng, risks = np.random.default_rng(0), []
    for _ in range(300):
        confidence = rng.uniform(0.5, 1, 3000)
        cutoff = calibrators.fit_cutoff(confidence, rng.random(3000) < confidence, target_risk=0.1)
        risks.append((1 - cutoff.raw_confidence) / 2)
    assert np.mean(np.array(risks) > 0.1) <= 0.05
    assert np.median(risks) > 0.075


def test_a_cutoff_needs_enough_evidence_and_never_splits_ties():
    def fit(confidence, correct):
        return calibrators.fit_cutoff(confidence, correct, target_risk=0.02)

    assert fit(np.linspace(0.5, 1, 148), np.ones(148)) is None  # 0.98 ** 148 is above 0.05
    assert fit(np.linspace(0.5, 1, 149), np.ones(149)).raw_confidence == 0
    assert fit(np.ones(1000), np.arange(1000) < 900) is None
    cutoff = fit(np.repeat([1.0, 0.9], 1000), np.arange(2000) < 1800)
    assert cutoff.accepts([1.0, 0.9]).tolist() == [True, False]


def test_classwise_ece_over_many_classes_is_resampled_in_parts():
    probs, labels = simulated(0, 100, 90)
    found = metrics.intervals(probs, labels, names=["classwise_ece"], num_bins=100)["classwise_ece"]
    assert found.estimate == pytest.approx(metrics.classwise_ece(probs, labels, num_bins=100))


def test_one_stray_row_in_a_bin_of_its_own_proves_nothing():
    top = metrics.from_confidence([0.3] + [0.9] * 100, [1] * 91 + [0] * 10)
    found = metrics.intervals(top, names=["ace", "maximum_calibration_error"])
    assert [interval.estimate for interval in found.values()] == pytest.approx([0.35, 0.7])
    assert [interval.low for interval in found.values()] == pytest.approx([0, 0], abs=1e-9)
