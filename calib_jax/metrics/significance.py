"""Tells a real effect from sampling noise. These run on the host, not under `jit`.

Each takes `[N, K]` probabilities with labels, or a `TopLabel` alone. Rows must be independent.
"""

import statistics
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from calib_jax import _checks
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, ratio, widen
from calib_jax.metrics.bins import bin_index
from calib_jax.metrics.outcomes import TopLabel, as_top_label, from_confidence
from calib_jax.metrics.resampling import Bootstrap, Resampled
from calib_jax.metrics.rows import as_floats
from calib_jax.metrics.sample import Probabilities, Sample

_NUM_SIMULATIONS = 1999
_SLICES_PER_BIN = 8
_UPPER_LIMITS = {"negative_log_likelihood": np.inf, "brier": 2.0}
_NORMAL = statistics.NormalDist()


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class NoiseFloor(NamedTuple):
    """The ECE of a perfectly calibrated model with the same confidences.

    Attributes:
      ece: the observed ECE.
      floor: that model's mean ECE.
      high: the ECE that it stays under 95% of the time.
      p_value: its chance of an ECE as high as the observed one.
    """

    ece: float
    floor: float
    high: float
    p_value: float


class Comparison(NamedTuple):
    """One metric of two models. `low` and `high` bound `a - b`; `p_value` is two-sided."""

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
    names: Collection[str] | None = None,
    level: float = 0.95,
    num_bins: int = 15,
    threshold: float = 0.6,
    seed: int = 0,
) -> dict[str, Interval]:
    """Each metric, or those in `names`, with an interval for its value on unlimited data.

    A metric's name is its function's, except that NLL is `negative_log_likelihood`.
    """
    sample = _sample(probs, labels, mask)
    return sample_intervals(sample, names, level, num_bins, threshold, seed)


def paired_test(
    probs_a: Array | TopLabel,
    probs_b: Array | TopLabel,
    labels: Array | None = None,
    *,
    mask: Array | None = None,
    names: Collection[str] | None = None,
    level: float = 0.95,
    num_bins: int = 15,
    threshold: float = 0.6,
    seed: int = 0,
) -> dict[str, Comparison]:
    """Compares two models' metrics on the same examples, in the same order."""
    a, b = (_sample(probs, labels, mask) for probs in (probs_a, probs_b))
    return compare_samples(a, b, names, level, num_bins, threshold, seed)


def noise_floor(
    probs: Array | TopLabel,
    labels: Array | None = None,
    *,
    mask: Array | None = None,
    num_bins: int = 15,
    seed: int = 0,
) -> NoiseFloor:
    """Simulates outcomes that are right with exactly the stated confidence."""
    top = _unmasked(as_top_label(probs, labels, mask))
    confidence, observed = np.minimum(widen(top.confidence), 1), float(top.ece(num_bins=num_bins))
    # Confidences within a thin slice of a bin are nearly equal, so one binomial draws for them all.
    bins = bin_index(top.confidence, num_bins)
    within = np.clip((confidence * num_bins - bins) * _SLICES_PER_BIN, 0, _SLICES_PER_BIN - 1)
    slices, size = bins * _SLICES_PER_BIN + within.astype(int), num_bins * _SLICES_PER_BIN
    count, total = np.bincount(slices, None, size), np.bincount(slices, confidence, size)
    chance = np.minimum(ratio(total, count, empty=0), 1)
    right = np.random.default_rng(seed).binomial(count, chance, (_NUM_SIMULATIONS, size))
    gaps = (total - right).reshape(_NUM_SIMULATIONS, num_bins, -1).sum(axis=-1)
    simulated = abs(gaps).sum(axis=-1) / len(confidence)
    excess = float((widen(top.confidence) - confidence).mean())  # rounding above 1 is no evidence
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
    _checks.confidence_level(level)
    size, found = len(sample.top.correct), {}
    for name, (estimate, errors, null_errors) in _resample(
        sample, names, num_bins, threshold, seed
    ).items():
        if name == "accuracy":
            low, high = _wilson(estimate, size, level)
        else:
            low, high = (estimate + _quantile(errors, (1 + sign * level) / 2) for sign in (-1, 1))
        if null_errors is not None:
            low = estimate - _quantile(null_errors, (1 + level) / 2)
        top = max(_UPPER_LIMITS.get(name, 1.0), estimate)
        found[name] = Interval(
            estimate, float(np.clip(low, 0, estimate)), float(np.clip(high, estimate, top))
        )
    return found


def compare_samples(
    a: Sample,
    b: Sample,
    names: Collection[str] | None,
    level: float,
    num_bins: int,
    threshold: float,
    seed: int,
) -> dict[str, Comparison]:
    _checks.confidence_level(level)
    if len(a.top.correct) != len(b.top.correct):
        raise InputError(
            f"A paired test needs the same examples, but there are {len(a.top.correct)} and "
            f"{len(b.top.correct)} rows."
        )
    # One seed gives both the same resamples, which is what pairs them.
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
    # The models' biases differ by somewhere between nothing and what the null world shows.
    bias = 0.0 if null is plain else float(null[usable].mean())
    least, most = sorted([difference, difference - bias])
    spread = max(float(plain[usable].std()), float(null[usable].std()), 1e-12)
    reach = _NORMAL.inv_cdf((1 + level) / 2) * spread
    p_value = 2 * _NORMAL.cdf(-max(least, -most, 0) / spread)
    return Comparison(a.estimate, b.estimate, difference, least - reach, most + reach, p_value)


def _resample(
    sample: Sample, names: Collection[str] | None, num_bins: int, threshold: float, seed: int
) -> dict[str, Resampled]:
    offered = dict(Bootstrap(len(sample.top.correct), seed).metrics(sample, num_bins, threshold))
    names = [names] if isinstance(names, str) else names
    for name in names or ():
        _checks.choice("metric for this input", name, offered)
    return {name: offered[name]() for name in (offered if names is None else names)}


def _sample(probs: Array | TopLabel, labels: Array | None, mask: Array | None) -> Sample:
    top = as_top_label(probs, labels, mask)
    kept = slice(None) if top.mask.all() else top.mask
    top = _unmasked(top)
    if isinstance(probs, TopLabel):
        return Sample(top)
    every_class = Probabilities(np.asarray(as_floats(probs))[kept])
    return Sample(top, every_class, np.asarray(labels)[kept].astype(int))


def _unmasked(top: TopLabel) -> TopLabel:
    return from_confidence(top.confidence[top.mask], top.correct[top.mask])


def _quantile(values: np.ndarray, share: float) -> float:
    finite = values[np.isfinite(values)]
    return float(np.quantile(finite, share)) if len(finite) else np.nan


def _wilson(share: float, size: int, level: float) -> tuple[float, float]:
    weight = _NORMAL.inv_cdf((1 + level) / 2) ** 2 / size
    reach = np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return (share + weight / 2 - reach) / (1 + weight), (share + weight / 2 + reach) / (1 + weight)
