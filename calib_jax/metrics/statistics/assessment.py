"""Decides whether predictions are miscalibrated, by combining several hypothesis tests."""

import math
import statistics
from typing import NamedTuple

import numpy as np

from calib_jax.metrics.arrays import widen
from calib_jax.metrics.outcomes import TopLabel
from calib_jax.metrics.statistics.class_tests import ClassCounts, Mismatch
from calib_jax.metrics.statistics.dependence import Design
from calib_jax.metrics.statistics.noise import NoiseFloor, simulate_noise
from calib_jax.metrics.statistics.sample import Sample

# A model is only called calibrated if there are enough rows to rule out an ECE this large.
LARGE_ECE = 0.1
_FAR_TAIL = 1 - 1e-5  # a level beyond the reach of the simulations


class Assessment(NamedTuple):
    """The results of the tests for miscalibration.

    Attributes:
      miscalibrated: whether the combined test rejects calibration. It is None if the test doesn't
        reject, but there are too few rows to rule out an ECE of `LARGE_ECE`.
      own_p_value: the p-value of these rows' tests together, with Bonferroni's correction.
      ece_upper_bound: a one-sided confidence bound on the true ECE of the top label and, with two
        classes, of the positive class.
      top: the test of the top label's ECE against its noise floor.
      positive: the same test for the positive class, if there are two classes.
      overall: the class whose mean probability differs most significantly from its frequency.
      in_range: the class and range of probability with the most significant difference.
      num_tests: how many such assessments share the false-alarm rate.
    """

    miscalibrated: bool | None
    own_p_value: float
    ece_upper_bound: float
    top: NoiseFloor
    positive: NoiseFloor | None = None
    overall: Mismatch | None = None
    in_range: Mismatch | None = None
    num_tests: int = 1

    @property
    def p_value(self) -> float:
        return min(1.0, self.num_tests * self.own_p_value)

    def corrected(self, num_tests: int, level: float) -> "Assessment":
        """The same result as one of several tests, with Bonferroni's correction."""
        result = self._replace(num_tests=num_tests)
        return result._replace(miscalibrated=_outcome(result.p_value, self.ece_upper_bound, level))


def assess(sample: Sample, *, num_bins: int = 15, level: float = 0.95, seed: int = 0) -> Assessment:
    """Runs all the tests, with a joint false-positive rate of at most `1 - level`.

    Half of that rate is allotted to the top label's test, and half to the per-class tests. If the
    sample has only confidences, the top label's test gets all of it.
    """
    design, step = sample.design, sample.resolution
    top, p_value, bound = _test_ece(sample.top, design, step, num_bins, level, seed)
    positive = overall = in_range = None
    if sample.probs is not None and sample.labels is not None:
        is_binary = sample.probs.shape[1] == 2
        classes = np.array([sample.positive]) if is_binary else np.arange(sample.probs.shape[1])
        counts = ClassCounts(sample.probs, sample.labels, design, step)
        overall, in_range = counts.worst_overall(classes), counts.worst_range(classes)
        class_p_values = [overall.p_value, in_range.p_value]
        if outcomes := sample.positive_class():
            positive, positive_p_value, positive_bound = _test_ece(
                outcomes, design, step, num_bins, level, seed
            )
            class_p_values.append(positive_p_value)
            bound = max(bound, positive_bound)
        p_value = min(1.0, 2 * p_value, 2 * len(class_p_values) * min(class_p_values))
    miscalibrated = _outcome(p_value, bound, level)
    return Assessment(miscalibrated, p_value, bound, top, positive, overall, in_range)


def _outcome(p_value: float, ece_upper_bound: float, level: float) -> bool | None:
    return True if p_value <= 1 - level else None if ece_upper_bound >= LARGE_ECE else False


def _test_ece(
    outcomes: TopLabel, design: Design, step: float, num_bins: int, level: float, seed: int
) -> tuple[NoiseFloor, float, float]:
    """Returns the noise floor, the p-value, and an upper bound on the true ECE."""
    noise, unexplained = simulate_noise(outcomes, design, step, num_bins, seed)
    probability = np.clip(widen(outcomes.confidence), step / 2, 1 - step / 2)
    variance = float(np.average(probability * (1 - probability), weights=design.weights))
    units, total = design.units(outcomes.correct, probability), design.weights.sum()
    p_value = _p_value(noise._replace(ece=unexplained), variance, total / units.at(_FAR_TAIL)[0])
    return noise, p_value, _upper_bound(noise, variance, total / units.at(2 * level - 1)[0], level)


def _p_value(noise: NoiseFloor, variance: float, size: float) -> float:
    """Returns the smallest of the simulated p-value and McDiarmid's and Bousquet's bounds on it.

    The simulations alone can't give a p-value below 1 in 2,000, which many groups would need.
    """
    excess = max(noise.ece - noise.high, 0)
    spread = min(0.5, 2 * (variance + 2 * noise.high) + 2 * excess / 3)
    return min(noise.p_value, math.exp(-size * excess**2 / spread) if excess else 1.0)


def _upper_bound(
    noise: NoiseFloor, variance_if_calibrated: float, size: float, level: float
) -> float:
    """Computes a one-sided upper confidence bound on the true ECE.

    The measured ECE is at least the sum of the bins' gaps, each taken with the sign of its true
    gap. That sum is a mean over rows whose expectation is the true ECE, so a normal approximation
    bounds it. An ECE below the noise floor is due to chance, so the floor is used in its place.
    """
    ece = max(noise.ece, noise.floor)
    z, bound = max(statistics.NormalDist().inv_cdf(level), 0), 1.0
    # Miscalibration raises the outcomes' variance by at most the ECE, so iterate to a fixed point.
    for _ in range(20):
        bound = ece + z * math.sqrt(min(0.25, variance_if_calibrated + bound) / size)
    return min(bound, 1.0)
