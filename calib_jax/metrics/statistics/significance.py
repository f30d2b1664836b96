"""Confidence intervals and tests that tell a real effect from sampling noise.

These run in NumPy, not under `jit`. Each takes either `[N, K]` probabilities with labels, or a
`TopLabel` alone. They assume that the rows are independent, unless `clusters` says otherwise.
"""

from collections.abc import Callable, Collection

import numpy as np

from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array
from calib_jax.metrics.outcomes import TopLabel
from calib_jax.metrics.statistics.assessment import assess
from calib_jax.metrics.statistics.dependence import widening
from calib_jax.metrics.statistics.differences import Comparison, Difference
from calib_jax.metrics.statistics.influences import linear_metrics
from calib_jax.metrics.statistics.noise import NoiseFloor, simulate_noise
from calib_jax.metrics.statistics.resampling import Bootstrap, Resampled
from calib_jax.metrics.statistics.sample import Sample, make_sample
from calib_jax.metrics.statistics.standard_errors import (
    Interval,
    Linearised,
    largest_gap,
    proportion,
)

_MIN_FREEDOM = 3  # with almost no errors, the allowance for one more takes over
_RANGES = {  # of the metrics that aren't fractions
    "negative_log_likelihood": (0.0, np.inf),
    "brier": (0.0, 2.0),
    "calibration_slope": (-np.inf, np.inf),
    "calibration_intercept": (-np.inf, np.inf),
}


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

    The intervals allow for rare outcomes, uneven weights and few clusters. Where the rows say
    nothing, as with one cluster, an interval is the metric's whole range. Calibration errors are
    biased upward, so their intervals are not centred on the estimate.

    Args:
      probs: `[N, K]` probabilities, or a `TopLabel`.
      labels: `[N]` integer classes. Omit them with a `TopLabel`.
      mask: optional `[N]` booleans. Rows where it is false are ignored. Omit it with a `TopLabel`.
      weights: optional `[N]` non-negative weights. Omit them with a `TopLabel`.
      clusters: optional `[N]` identifiers, such as patients. A cluster's rows may err together.
      names: the metrics to compute. The default is all that the input supports. Each is named after
        its function, except that NLL is "negative_log_likelihood".
      level: the confidence level of the intervals.
      num_bins: the number of bins of the binned metrics.
      threshold: the confidence threshold of `thresholded_ece`.
      seed: the seed of the resampling.

    Returns:
      An `Interval` for each metric, by name.

    Example:
      >>> from calib_jax.metrics import from_confidence
      >>> top = from_confidence([0.9] * 100, [True] * 70 + [False] * 30)
      >>> [round(x, 2) for x in intervals(top, names=["accuracy"])["accuracy"]]
      [0.7, 0.6, 0.78]
    """
    sample = make_sample(probs, labels, mask, weights, clusters)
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
    """Compares two models' metrics on the same examples, with a paired test.

    Args:
      probs_a: the first model's `[N, K]` probabilities, or its `TopLabel`.
      probs_b: the second model's, for the same examples in the same order.
      labels: `[N]` integer classes. Omit them with a `TopLabel`.
      mask: optional `[N]` booleans. Rows where it is false are ignored. Omit it with a `TopLabel`.
      weights: optional `[N]` non-negative weights. Omit them with a `TopLabel`.
      clusters: optional `[N]` identifiers, such as patients. A cluster's rows may err together.
      names: the metrics to compute. The default is all that the input supports. Each is named after
        its function, except that NLL is "negative_log_likelihood".
      level: the confidence level of the intervals.
      num_bins: the number of bins of the binned metrics.
      threshold: the confidence threshold of `thresholded_ece`.
      seed: the seed of the resampling.

    Returns:
      A `Comparison` for each metric, by name.
    """
    a, b = (make_sample(probs, labels, mask, weights, clusters) for probs in (probs_a, probs_b))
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
      >>> from calib_jax.metrics import from_confidence
      >>> noise = noise_floor(from_confidence([0.9] * 100, [True] * 70 + [False] * 30))
      >>> round(noise.ece, 2), round(noise.floor, 2)
      (0.2, 0.02)
    """
    sample = make_sample(probs, labels, mask, weights, clusters)
    return simulate_noise(sample.top, sample.design, sample.resolution, num_bins, seed)[0]


def sample_intervals(
    sample: Sample,
    names: Collection[str] | None,
    level: float,
    num_bins: int,
    threshold: float,
    seed: int,
    p_value: float | None = None,
) -> dict[str, Interval]:
    """Computes `intervals` for a validated sample. `p_value` is that of `assess`, if known."""
    checks.confidence_level(level)
    results = {}
    for name, result in _estimate(sample, names, num_bins, threshold, seed).items():
        if name == "accuracy":
            results[name] = proportion(sample.top.correct, sample.design, level)
        elif isinstance(result, Linearised):
            results[name] = result.interval(level, *_RANGES.get(name, (0.0, 1.0)))
        elif np.isnan(estimate := result.estimate):
            results[name] = Interval(np.nan, np.nan, np.nan)
        else:
            if name == "maximum_calibration_error":
                low, high = largest_gap(sample.top, sample.design, num_bins, level)
            else:
                low, high = _resampled_bounds(result, sample, level)
            # No calibration error is said to exceed 0 unless the verdict's tests find one.
            if p_value is None:
                p_value = assess(sample, num_bins=num_bins, level=level, seed=seed).p_value
            low = float(np.clip(low, 0, estimate)) if p_value <= 1 - level else 0.0
            results[name] = Interval(estimate, low, max(min(high, 1.0), estimate))
    return results


def _resampled_bounds(result: Resampled, sample: Sample, level: float) -> tuple[float, float]:
    stretch, freedom = _resampling_correction(sample)
    if not freedom:
        return 0.0, 1.0
    fall, rise = (
        stretch * widening(freedom, level) * max(_quantile(x, (1 + level) / 2), 0)
        for x in (result.null_errors, result.errors)
    )
    # Resampling can't show the noise of outcomes that never occurred, so allow for one more.
    rise += sample.design.share(sample.top.correct, sample.top.confidence)
    return float(result.estimate - fall), float(result.estimate + rise)


def _resampling_correction(sample: Sample) -> tuple[float, float]:
    """The factor by which resampling few clusters understates an error, and its freedom."""
    design = sample.design
    freedom = min(design.freedom, max(design.num_rarer(sample.top.correct), _MIN_FREEDOM))
    return (np.sqrt(1 + 1 / freedom) if freedom else 1.0), freedom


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
    checks.confidence_level(level)
    found = differences(a, b, names, num_bins, threshold, seed)
    return {name: difference.tested(level) for name, difference in found.items()}


def differences(
    a: Sample, b: Sample, names: Collection[str] | None, num_bins: int, threshold: float, seed: int
) -> dict[str, Difference]:
    if len(a.top.correct) != len(b.top.correct):
        raise InputError(
            f"A paired test needs the same examples, but there are {len(a.top.correct)} and "
            f"{len(b.top.correct)} rows."
        )
    # The same seed gives both models the same resamples, which makes the test paired.
    first, second = (_estimate(sample, names, num_bins, threshold, seed) for sample in (a, b))
    return {
        name: _difference(name, x, second[name], (a, b))
        for name, x in first.items()
        if name in second
    }


def _difference(
    name: str,
    a: Linearised | Resampled,
    b: Linearised | Resampled,
    samples: tuple[Sample, Sample],
) -> Difference:
    unknown = Difference(a.estimate, b.estimate)
    if not np.isfinite(a.estimate - b.estimate):
        return unknown
    if isinstance(a, Linearised) and isinstance(b, Linearised):
        return Difference.of_linearised(a, b, is_a_rate=name == "accuracy")
    assert isinstance(a, Resampled) and isinstance(b, Resampled)
    plain, null = a.errors - b.errors, a.null_errors - b.null_errors
    if not (usable := np.isfinite(plain + null)).any():
        return unknown
    stretch, freedom = max(map(_resampling_correction, samples))
    spread = stretch * max(plain[usable].std(), null[usable].std())
    return unknown._replace(spread=spread, freedom=freedom, bias=float(null[usable].mean()))


def _estimate(
    sample: Sample, names: Collection[str] | None, num_bins: int, threshold: float, seed: int
) -> dict[str, Linearised | Resampled]:
    available: dict[str, Callable[[], Linearised | Resampled]] = {
        **dict(linear_metrics(sample)),
        **dict(Bootstrap(sample, seed).metrics(num_bins, threshold)),
    }
    names = [names] if isinstance(names, str) else names
    for name in names or ():
        checks.choice("metric for this input", name, available)
    return {name: available[name]() for name in (available if names is None else names)}


def _quantile(values: np.ndarray, fraction: float) -> float:
    finite = values[np.isfinite(values)]
    return float(np.quantile(finite, fraction)) if len(finite) else np.nan
