"""Simulates the ECE that a calibrated model shows by chance."""

from typing import NamedTuple

import numpy as np

from calib_jax.metrics import rounding
from calib_jax.metrics.arrays import ratio, widen
from calib_jax.metrics.bins import bin_index
from calib_jax.metrics.outcomes import TopLabel, bins_of
from calib_jax.metrics.statistics.dependence import Design

_NUM_SIMULATIONS = 1999
_SLICES_PER_BIN = 8
_MAX_DRAWS_AT_ONCE = 2**22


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


def simulate_noise(
    top: TopLabel, design: Design, step: float, num_bins: int, seed: int
) -> tuple[NoiseFloor, float]:
    """Returns the noise floor, and the part of the ECE that rounding to `step` can't explain."""
    bins, observed = bin_index(top.confidence, num_bins), bins_of(top, num_bins)
    confidence = np.minimum(widen(top.confidence), 1)
    below, above = rounding.slack(confidence, step)
    # A confidence that was rounded to above 1 is not evidence of miscalibration either.
    below = below + (widen(top.confidence) - confidence)
    too_high, too_low = (np.bincount(bins, design.weights * x, num_bins) for x in (below, above))
    gaps = observed.gap - np.clip(observed.gap, -too_low, too_high)
    unexplained = float(observed._replace(gap=gaps).ece())
    probability = np.clip(confidence, step / 2, 1 - step / 2)
    simulated = _simulated_eces(top.correct, probability, bins, design, num_bins, seed)
    p_value = (1 + np.sum(simulated >= unexplained - 1e-12)) / (1 + _NUM_SIMULATIONS)
    results = observed.ece(), simulated.mean(), np.quantile(simulated, 0.95), p_value
    return NoiseFloor(*map(float, results)), unexplained


def _simulated_eces(
    outcomes: np.ndarray,
    probability: np.ndarray,
    bins: np.ndarray,
    design: Design,
    num_bins: int,
    seed: int,
) -> np.ndarray:
    # Confidences within a thin slice of a bin are nearly equal, so one binomial draw covers them.
    # With weights or clusters, a slice would often be worth less than one row.
    per_bin = _SLICES_PER_BIN if design.is_plain else 1
    within = np.clip((probability * num_bins - bins) * per_bin, 0, per_bin - 1)
    slices, size = bins * per_bin + within.astype(int), num_bins * per_bin
    mass, total = (np.bincount(slices, design.weights * x, size) for x in (1, probability))
    rate = np.minimum(ratio(total, mass, empty=0), 1)
    units, rng = design.units(outcomes, probability, slices, size), np.random.default_rng(seed)
    overall = design.units(outcomes, probability)
    variance, simulated = mass * rate * (1 - rate), np.empty(_NUM_SIMULATIONS)
    for part in np.array_split(simulated, -(-_NUM_SIMULATIONS * size // _MAX_DRAWS_AT_ONCE)):
        if design.clusters is None:
            gaps = _draw_gaps(rng, mass, rate, units.likely, len(part))
        else:
            # Each simulation has its own error in the estimated units, as in Student's test.
            error = units.freedom / rng.chisquare(units.freedom, (len(part), 1))
            unit, overall_unit = (np.minimum(x.likely * error, x.largest) for x in (units, overall))
            gaps = _draw_gaps(rng, mass, rate, unit, len(part))
            # Clusters that span several bins move them all together.
            shared = np.maximum(overall_unit * variance.sum() - unit @ variance[:, None], 0)
            shift = np.sqrt(shared) * rng.standard_normal(shared.shape)
            gaps += shift * ratio(variance, variance.sum(), empty=0)
        part[:] = abs(gaps.reshape(len(part), num_bins, -1).sum(axis=-1)).sum(axis=-1) / mass.sum()
    return simulated


def _draw_gaps(
    rng: np.random.Generator, mass: np.ndarray, rate: np.ndarray, unit: np.ndarray, count: int
) -> np.ndarray:
    """Draws each slice's expected minus observed weight, where the rarer outcome comes in units."""
    draws = np.ceil(mass / unit - 1e-9).astype(int)
    expected = mass / unit * np.minimum(rate, 1 - rate)
    observed = rng.binomial(draws, ratio(expected, draws, empty=0), (count, len(mass)))
    return (expected - observed) * unit * np.where(rate > 0.5, -1, 1)
