"""Decides whether predictions are miscalibrated, from several tests that share one error rate."""

import math
import statistics
from typing import NamedTuple

import numpy as np

from calib_jax.metrics.arrays import widen
from calib_jax.metrics.class_tests import ClassCounts, Mismatch
from calib_jax.metrics.outcomes import TopLabel, from_confidence
from calib_jax.metrics.sample import Sample
from calib_jax.metrics.significance import NoiseFloor, noise_floor

# Rows that can't rule out an ECE this large are too few to call a model calibrated.
LARGE_ECE = 0.1


class Assessment(NamedTuple):
    """What the tests found.

    Attributes:
      miscalibrated: None if no test rejects but the rows are too few to rule out `LARGE_ECE`.
      p_value: of all the tests together, by Bonferroni's correction.
      ece_upper_bound: a one-sided confidence bound on the true ECE of the top label and, with two
        classes, of the positive class.
      top, positive: the test of each of those two ECEs.
      overall, in_range: the classes whose own probabilities are most clearly wrong.
      counts: what those two were found in.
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
    """Half of `1 - level` goes to the top label, and half to the tests of the classes."""
    size = len(sample.top.correct)
    top = noise_floor(sample.top, num_bins=num_bins, seed=seed)
    p_value, bound = _p_value(top, size), _upper_bound(sample.top, top, level)
    positive = overall = in_range = counts = None
    if sample.probs is not None and sample.labels is not None:
        is_binary = sample.probs.shape[1] == 2
        classes = np.array([sample.positive]) if is_binary else np.arange(sample.probs.shape[1])
        counts = ClassCounts(sample.probs, sample.labels, rounding_step)
        overall, in_range = counts.worst_overall(classes), counts.worst_range(classes)
        of_classes = [overall.p_value, in_range.p_value]
        if is_binary:
            chance = np.minimum(sample.probs.column(sample.positive), 1)
            outcomes = from_confidence(chance, sample.labels == sample.positive)
            positive = noise_floor(outcomes, num_bins=num_bins, seed=seed)
            of_classes.append(_p_value(positive, size))
            bound = max(bound, _upper_bound(outcomes, positive, level))
        p_value = min(1.0, 2 * p_value, 2 * len(of_classes) * min(of_classes))
    miscalibrated = True if p_value <= 1 - level else None if bound >= LARGE_ECE else False
    return Assessment(miscalibrated, p_value, bound, top, positive, overall, in_range, counts)


def _p_value(noise: NoiseFloor, size: int) -> float:
    """Simulations can't show a p-value below 1 in 2,000, but McDiarmid's inequality can."""
    return min(noise.p_value, math.exp(-2 * size * max(noise.ece - noise.high, 0) ** 2))


def _upper_bound(outcomes: TopLabel, noise: NoiseFloor, level: float) -> float:
    """The measured ECE is at least the sum of the bins' gaps, each with its true sign.

    That sum is a mean over rows whose expectation is the true ECE, so it has a normal bound. An ECE
    below the noise floor is luck, and doesn't tighten it.
    """
    ece = max(noise.ece, noise.floor)
    chance = np.minimum(widen(outcomes.confidence), 1)
    variance_if_calibrated = float(np.mean(chance * (1 - chance)))
    z, bound = max(statistics.NormalDist().inv_cdf(level), 0), 1.0
    for _ in range(20):  # an error raises the outcomes' variance by at most its own size
        bound = ece + z * math.sqrt(min(0.25, variance_if_calibrated + bound) / len(chance))
    return min(bound, 1.0)
