"""Decides whether predictions are miscalibrated, by combining several hypothesis tests."""

import math
import statistics
from typing import NamedTuple

import numpy as np

from calib_jax.metrics.arrays import widen
from calib_jax.metrics.class_tests import ClassCounts, Mismatch
from calib_jax.metrics.outcomes import TopLabel, from_confidence
from calib_jax.metrics.sample import Sample
from calib_jax.metrics.significance import NoiseFloor, noise_floor

# A model is only called calibrated if there are enough rows to rule out an ECE this large.
LARGE_ECE = 0.1


class Assessment(NamedTuple):
    """The results of the tests for miscalibration.

    Attributes:
      miscalibrated: whether the combined test rejects calibration. It is None if the test doesn't
        reject, but there are too few rows to rule out an ECE of `LARGE_ECE`.
      p_value: the p-value of all the tests together, with Bonferroni's correction.
      ece_upper_bound: a one-sided confidence bound on the true ECE of the top label and, with two
        classes, of the positive class.
      top: the test of the top label's ECE against its noise floor.
      positive: the same test for the positive class, if there are two classes.
      overall: the class whose mean probability differs most significantly from its frequency.
      in_range: the class and range of probability with the most significant difference.
      counts: the counts from which `overall` and `in_range` were computed.
    """

    miscalibrated: bool | None
    p_value: float
    ece_upper_bound: float
    top: NoiseFloor
    positive: NoiseFloor | None = None
    overall: Mismatch | None = None
    in_range: Mismatch | None = None
    counts: ClassCounts | None = None


def assess(
    sample: Sample,
    *,
    num_bins: int = 15,
    level: float = 0.95,
    seed: int = 0,
    rounding_step: float = 0.0,
) -> Assessment:
    """Runs all the tests, with a joint false-positive rate of at most `1 - level`.

    Half of that rate is allotted to the top label's test, and half to the per-class tests. If the
    sample has only confidences, the top label's test gets all of it.
    """
    size = len(sample.top.correct)
    top = noise_floor(sample.top, num_bins=num_bins, seed=seed)
    p_value, bound = _p_value(top, size), _upper_bound(sample.top, top, level)
    positive = overall = in_range = counts = None
    if sample.probs is not None and sample.labels is not None:
        is_binary = sample.probs.shape[1] == 2
        classes = np.array([sample.positive]) if is_binary else np.arange(sample.probs.shape[1])
        counts = ClassCounts(sample.probs, sample.labels, rounding_step)
        overall, in_range = counts.worst_overall(classes), counts.worst_range(classes)
        class_p_values = [overall.p_value, in_range.p_value]
        if is_binary:
            probability = np.minimum(sample.probs.column(sample.positive), 1)
            outcomes = from_confidence(probability, sample.labels == sample.positive)
            positive = noise_floor(outcomes, num_bins=num_bins, seed=seed)
            class_p_values.append(_p_value(positive, size))
            bound = max(bound, _upper_bound(outcomes, positive, level))
        p_value = min(1.0, 2 * p_value, 2 * len(class_p_values) * min(class_p_values))
    miscalibrated = True if p_value <= 1 - level else None if bound >= LARGE_ECE else False
    return Assessment(miscalibrated, p_value, bound, top, positive, overall, in_range, counts)


def _p_value(noise: NoiseFloor, size: int) -> float:
    """Returns the smaller of the simulated p-value and the bound from McDiarmid's inequality.

    The simulations alone can't give a p-value below 1 in 2,000.
    """
    return min(noise.p_value, math.exp(-2 * size * max(noise.ece - noise.high, 0) ** 2))


def _upper_bound(outcomes: TopLabel, noise: NoiseFloor, level: float) -> float:
    """Computes a one-sided upper confidence bound on the true ECE.

    The measured ECE is at least the sum of the bins' gaps, each taken with the sign of its true
    gap. That sum is a mean over rows whose expectation is the true ECE, so a normal approximation
    bounds it. An ECE below the noise floor is due to chance, so the floor is used in its place.
    """
    ece = max(noise.ece, noise.floor)
    probability = np.minimum(widen(outcomes.confidence), 1)
    variance_if_calibrated = float(np.mean(probability * (1 - probability)))
    z, bound = max(statistics.NormalDist().inv_cdf(level), 0), 1.0
    # Miscalibration raises the outcomes' variance by at most the ECE, so iterate to a fixed point.
    for _ in range(20):
        bound = ece + z * math.sqrt(min(0.25, variance_if_calibrated + bound) / len(probability))
    return min(bound, 1.0)
