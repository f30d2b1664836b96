"""Confidence intervals and tests that tell a real effect from sampling noise.

These run in NumPy, not under `jit`. Each takes either `[N, K]` probabilities with labels, or a
`TopLabel` alone. They assume that the rows are independent, unless `clusters` says otherwise.
"""

import statistics
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from calib_jax import _checks
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, ratio, widen
from calib_jax.metrics.bins import bin_index
from calib_jax.metrics.dependence import cluster_numbers, design_effect
from calib_jax.metrics.outcomes import TopLabel, as_top_label, counts_of, from_confidence
from calib_jax.metrics.resampling import Bootstrap, Resampled
from calib_jax.metrics.rows import as_floats
from calib_jax.metrics.sample import Probabilities, Sample

_NUM_SIMULATIONS = 1999
_SLICES_PER_BIN = 8
_MAX_DRAWS_AT_ONCE = 2**22
_RANGES = {  # of the metrics that aren't fractions
    "negative_log_likelihood": (0.0, np.inf),
    "brier": (0.0, 2.0),
    "calibration_slope": (-np.inf, np.inf),
    "calibration_intercept": (-np.inf, np.inf),
}
_NORMAL = statistics.NormalDist()


class Interval(NamedTuple):
    """A metric's estimate and its confidence interval.

    Attributes:
      estimate: the metric's value on the given rows.
      low, high: the ends of the interval.
    """

    estimate: float
    low: float
    high: float


class NoiseFloor(NamedTuple):
    """The observed ECE, compared with that of a calibrated model with the same confidences.

    Attributes:
      ece: the observed ECE.
      floor: the calibrated model's mean ECE, which is due to sampling noise alone.
      high: the 95th percentile of the calibrated model's ECE.
      p_value: the probability that the calibrated model's ECE is at least the observed one.
    """

    ece: float
    floor: float
    high: float
    p_value: float


class Comparison(NamedTuple):
    """A paired comparison of two models on one metric.

    Attributes:
      a, b: the metric's value for each model.
      difference: `a - b`.
      low, high: the ends of the confidence interval of the difference.
      p_value: the two-sided p-value of the hypothesis that there is no difference.
    """

    a: float
    b: float
    difference: float
    low: float
    high: float
    p_value: float


def intervals(
    probs: Array | TopLabel,
    labels: Array | None = None,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    clusters: Array | None = None,
    names: Collection[str] | None = None,
    level: float = 0.95,
    num_bins: int = 15,
    threshold: float = 0.6,
    seed: int = 0,
) -> dict[str, Interval]:
    """Computes metrics with confidence intervals for their values on unlimited data.

    Accuracy has a Wilson interval, and the others have bootstrap intervals. Calibration errors are
    biased upward, so their intervals are not centred on the estimate.

    Args:
      probs: `[N, K]` probabilities, or a `TopLabel`.
      labels: `[N]` integer classes. Omit them with a `TopLabel`.
      mask: optional `[N]` booleans. Rows where it is false are ignored. Omit it with a `TopLabel`.
      weights: optional `[N]` non-negative weights. Omit them with a `TopLabel`.
      clusters: optional `[N]` identifiers, such as patients. Each cluster is resampled whole.
      names: the metrics to compute. The default is all that the input supports. Each is named after
        its function, except that NLL is "negative_log_likelihood".
      level: the confidence level of the intervals.
      num_bins: the number of bins of the binned metrics.
      threshold: the confidence threshold of `thresholded_ece`.
      seed: the seed of the resampling.

    Returns:
      An `Interval` for each metric, by name.

    Example:
      >>> top = from_confidence([0.9] * 100, [True] * 70 + [False] * 30)
      >>> [round(x, 2) for x in intervals(top, names=["accuracy"])["accuracy"]]
      [0.7, 0.6, 0.78]
    """
    sample = _sample(probs, labels, mask, weights, clusters)
    return sample_intervals(sample, names, level, num_bins, threshold, seed)


def paired_test(
    probs_a: Array | TopLabel,
    probs_b: Array | TopLabel,
    labels: Array | None = None,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    clusters: Array | None = None,
    names: Collection[str] | None = None,
    level: float = 0.95,
    num_bins: int = 15,
    threshold: float = 0.6,
    seed: int = 0,
) -> dict[str, Comparison]:
    """Compares two models' metrics on the same examples, with a paired bootstrap.

    Args:
      probs_a: the first model's `[N, K]` probabilities, or its `TopLabel`.
      probs_b: the second model's, for the same examples in the same order.
      labels: `[N]` integer classes. Omit them with a `TopLabel`.
      mask: optional `[N]` booleans. Rows where it is false are ignored. Omit it with a `TopLabel`.
      weights: optional `[N]` non-negative weights. Omit them with a `TopLabel`.
      clusters: optional `[N]` identifiers, such as patients. Each cluster is resampled whole.
      names: the metrics to compute. The default is all that the input supports. Each is named after
        its function, except that NLL is "negative_log_likelihood".
      level: the confidence level of the intervals.
      num_bins: the number of bins of the binned metrics.
      threshold: the confidence threshold of `thresholded_ece`.
      seed: the seed of the resampling.

    Returns:
      A `Comparison` for each metric, by name.
    """
    a, b = (_sample(probs, labels, mask, weights, clusters) for probs in (probs_a, probs_b))
    return compare_samples(a, b, names, level, num_bins, threshold, seed)


def noise_floor(
    probs: Array | TopLabel,
    labels: Array | None = None,
    *,
    mask: Array | None = None,
    weights: Array | None = None,
    clusters: Array | None = None,
    num_bins: int = 15,
    seed: int = 0,
) -> NoiseFloor:
    """Estimates the ECE that sampling noise alone would give a perfectly calibrated model.

    It simulates predictions that are correct with a probability equal to their confidence.

    Args:
      probs: `[N, K]` probabilities, or a `TopLabel`.
      labels: `[N]` integer classes. Omit them with a `TopLabel`.
      mask: optional `[N]` booleans. Rows where it is false are ignored. Omit it with a `TopLabel`.
      weights: optional `[N]` non-negative weights. Omit them with a `TopLabel`.
      clusters: optional `[N]` identifiers, such as patients, whose rows may err together.
      num_bins: the number of equal-width bins.
      seed: the seed of the simulations.

    Returns:
      A `NoiseFloor`, with the observed ECE, the noise floor and a p-value.

    Example:
      >>> noise = noise_floor(from_confidence([0.9] * 100, [True] * 70 + [False] * 30))
      >>> round(noise.ece, 2), round(noise.floor, 2)
      (0.2, 0.02)
    """
    top = as_top_label(probs, labels, mask, weights)
    top, clusters = _unmasked(top), cluster_numbers(clusters, top.mask)
    return simulate_noise(top, design_effect(top, clusters, num_bins), num_bins, seed)


def simulate_noise(top: TopLabel, effect: float, num_bins: int, seed: int) -> NoiseFloor:
    """Computes `noise_floor`, with the outcomes' variance multiplied by `effect`."""
    confidence, observed = np.minimum(widen(top.confidence), 1), float(top.ece(num_bins=num_bins))
    # Confidences within a thin slice of a bin are nearly equal, so one binomial draw covers them.
    bins, weights = bin_index(top.confidence, num_bins), widen(counts_of(top))
    within = np.clip((confidence * num_bins - bins) * _SLICES_PER_BIN, 0, _SLICES_PER_BIN - 1)
    slices, size = bins * _SLICES_PER_BIN + within.astype(int), num_bins * _SLICES_PER_BIN
    count, total, squares = (
        np.bincount(slices, weights * x, size) for x in (1, confidence, weights)
    )
    probability = np.minimum(ratio(total, count, empty=0), 1)
    # As many draws as the slice has effective rows, scaled to the variance of its weighted sum.
    draws = np.ceil(ratio(count**2, effect * squares, empty=0) - 1e-9).astype(int)
    scale = np.sqrt(ratio(effect * squares, draws, empty=0))
    rng, simulated = np.random.default_rng(seed), np.empty(_NUM_SIMULATIONS)
    for part in np.array_split(simulated, -(-_NUM_SIMULATIONS * size // _MAX_DRAWS_AT_ONCE)):
        gaps = (draws * probability - rng.binomial(draws, probability, (len(part), size))) * scale
        part[:] = abs(gaps.reshape(len(part), num_bins, -1).sum(axis=-1)).sum(axis=-1) / count.sum()
    # A confidence that was rounded to above 1 is not evidence of miscalibration.
    excess = float(np.average(widen(top.confidence) - confidence, weights=weights))
    p_value = (1 + np.sum(simulated >= observed - excess - 1e-12)) / (1 + _NUM_SIMULATIONS)
    return NoiseFloor(
        observed, float(simulated.mean()), float(np.quantile(simulated, 0.95)), float(p_value)
    )


def sample_intervals(
    sample: Sample,
    names: Collection[str] | None,
    level: float,
    num_bins: int,
    threshold: float,
    seed: int,
) -> dict[str, Interval]:
    """Computes `intervals` for a sample that is already validated."""
    _checks.confidence_level(level)
    results = {}
    for name, resampled in _resample(sample, names, num_bins, threshold, seed).items():
        estimate, errors, null_errors = resampled
        if name == "accuracy":
            results[name] = proportion(
                sample.top.correct, counts_of(sample.top), sample.clusters, level
            )
            continue
        low, high = (estimate + _quantile(errors, (1 + sign * level) / 2) for sign in (-1, 1))
        if null_errors is not None:
            low = estimate - _quantile(null_errors, (1 + level) / 2)
        lowest, highest = _RANGES.get(name, (0.0, 1.0))
        results[name] = Interval(
            estimate,
            float(np.clip(low, lowest, estimate)),
            float(np.clip(high, estimate, max(highest, estimate))),
        )
    return results


def proportion(
    outcomes: np.ndarray, counts: np.ndarray, clusters: np.ndarray | None, level: float
) -> Interval:
    """The mean of booleans, with Wilson's interval on the effective number of rows."""
    if not counts.any():
        return Interval(np.nan, np.nan, np.nan)
    shares = counts / counts.sum()
    estimate, size = float((counts * outcomes).sum() / counts.sum()), 1 / (shares @ shares)
    residuals = shares * (outcomes - estimate)
    residuals = residuals if clusters is None else np.bincount(clusters, residuals)
    if 0 < estimate < 1:
        size = min(size, ratio(estimate * (1 - estimate), residuals @ residuals, empty=size))
    elif clusters is not None:  # nothing shows how much a cluster's rows depend on each other
        size = 1 / np.sum(np.bincount(clusters, shares) ** 2)
    low, high = _wilson(estimate, size, level)
    return Interval(estimate, float(np.clip(low, 0, estimate)), float(np.clip(high, estimate, 1)))


def compare_samples(
    a: Sample,
    b: Sample,
    names: Collection[str] | None,
    level: float,
    num_bins: int,
    threshold: float,
    seed: int,
) -> dict[str, Comparison]:
    """Computes `paired_test` for samples that are already validated."""
    _checks.confidence_level(level)
    if len(a.top.correct) != len(b.top.correct):
        raise InputError(
            f"A paired test needs the same examples, but there are {len(a.top.correct)} and "
            f"{len(b.top.correct)} rows."
        )
    # The same seed gives both models the same resamples, which makes the test paired.
    first, second = (_resample(sample, names, num_bins, threshold, seed) for sample in (a, b))
    return {name: _compare(x, second[name], level) for name, x in first.items() if name in second}


def _compare(a: Resampled, b: Resampled, level: float) -> Comparison:
    difference = a.estimate - b.estimate
    plain = null = a.errors - b.errors
    if a.null_errors is not None and b.null_errors is not None:
        null = a.null_errors - b.null_errors
    usable = np.isfinite(plain + null)
    if not (np.isfinite(difference) and usable.any()):
        return Comparison(a.estimate, b.estimate, difference, np.nan, np.nan, np.nan)
    # The difference between the models' biases lies between 0 and its value under the null.
    bias = 0.0 if null is plain else float(null[usable].mean())
    lower, upper = sorted([difference, difference - bias])
    spread = max(float(plain[usable].std()), float(null[usable].std()), 1e-12)
    half_width = _NORMAL.inv_cdf((1 + level) / 2) * spread
    p_value = 2 * _NORMAL.cdf(-max(lower, -upper, 0) / spread)
    return Comparison(
        a.estimate, b.estimate, difference, lower - half_width, upper + half_width, p_value
    )


def _resample(
    sample: Sample, names: Collection[str] | None, num_bins: int, threshold: float, seed: int
) -> dict[str, Resampled]:
    available = dict(Bootstrap(sample, seed).metrics(num_bins, threshold))
    names = [names] if isinstance(names, str) else names
    for name in names or ():
        _checks.choice("metric for this input", name, available)
    return {name: available[name]() for name in (available if names is None else names)}


def _sample(
    probs: Array | TopLabel,
    labels: Array | None,
    mask: Array | None,
    weights: Array | None,
    clusters: Array | None,
) -> Sample:
    top = as_top_label(probs, labels, mask, weights)
    kept = slice(None) if top.mask.all() else top.mask
    top, clusters = _unmasked(top), cluster_numbers(clusters, top.mask)
    if isinstance(probs, TopLabel):
        return Sample(top, clusters=clusters)
    every_class = Probabilities(np.asarray(as_floats(probs))[kept])
    return Sample(top, every_class, np.asarray(labels)[kept].astype(int), clusters=clusters)


def _unmasked(top: TopLabel) -> TopLabel:
    weights = None if top.weights is None else top.weights[top.mask]
    return from_confidence(top.confidence[top.mask], top.correct[top.mask], weights=weights)


def _quantile(values: np.ndarray, fraction: float) -> float:
    finite = values[np.isfinite(values)]
    return float(np.quantile(finite, fraction)) if len(finite) else np.nan


def _wilson(fraction: float, size: float, level: float) -> tuple[float, float]:
    """Computes Wilson's score interval for a binomial proportion."""
    weight = _NORMAL.inv_cdf((1 + level) / 2) ** 2 / size
    half_width = np.sqrt(weight * fraction * (1 - fraction) + weight**2 / 4)
    return (fraction + weight / 2 - half_width) / (1 + weight), (
        fraction + weight / 2 + half_width
    ) / (1 + weight)
