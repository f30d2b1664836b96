"""Adjusts probabilities to classes that are more or less common than they were in training.

Everything here assumes that only the classes' frequencies change, not what each class looks like.
The probabilities must be calibrated first, preferably by a calibrator with a bias for each class.
"""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np

from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, is_traced, ratio, widen
from calib_jax.metrics.rounding import SUM_TOLERANCE
from calib_jax.metrics.rows import as_floats, checked_probabilities

__all__ = ["PriorShift", "adjust", "estimate_prior"]

_TOLERANCE, _MAX_ROUNDS = 1e-6, 100
# An estimate is unreliable if its expected total variation from the truth is above this.
_MAX_EXPECTED_ERROR = 0.05
_MAX_CLASSES_TO_INVERT = 2000


@dataclasses.dataclass(frozen=True)
class PriorShift:
    """The arguments of `adjust`, as a calibrator stores them.

    Attributes:
      source: each class's frequency in the data that the calibrator was fitted on.
      target: each class's frequency where the model will be used.
    """

    source: tuple[float, ...]
    target: tuple[float, ...]

    def __post_init__(self) -> None:
        _odds_factors(self.source, self.target, len(self.source))


class Estimate(NamedTuple):
    """An estimated prior, and a sentence on why it is unreliable, if it is."""

    prior: np.ndarray
    doubt: str | None


def adjust(probs: Array, source: Array, target: Array) -> Array:
    """Applies Bayes' rule for new class frequencies. It works under `jit`.

    Args:
      probs: `[N, K]` calibrated probabilities.
      source: `[K]` frequencies of the classes where those probabilities are calibrated.
      target: `[K]` frequencies where they will be used. Both sum to 1.

    Returns:
      `[N, K]` probabilities, proportional to `probs * target / source`. A row that gives no
      probability to any class of the target gets the target's frequencies.

    Example:
      >>> adjust([[0.5, 0.5]], source=[0.5, 0.5], target=[0.9, 0.1]).tolist()
      [[0.9, 0.1]]
    """
    probs = as_floats(probs)
    probs = probs if is_traced(probs) else checked_probabilities(probs)
    if is_traced(source, target):
        factors = ratio(as_floats(target), as_floats(source), empty=0)
    else:
        factors = _odds_factors(source, target, probs.shape[-1])
    weights = widen(probs) * factors[None]
    return ratio(weights, weights.sum(axis=1, keepdims=True), empty=as_floats(target)[None])


def estimate_prior(probs: Array, source: Array) -> np.ndarray:
    """Estimates the classes' frequencies from unlabelled predictions, by EM (Saerens et al., 2002).

    It warns if the estimate is unreliable: when there are too few rows for how well the model tells
    the classes apart, or when EM doesn't converge.

    Args:
      probs: `[N, K]` calibrated probabilities of examples from where the model will be used.
      source: `[K]`, the mean calibrated prediction on the validation set.

    Returns:
      `[K]` frequencies, to pass to `adjust` as `target`.

    Example:
      >>> probs = [[0.9, 0.1]] * 740 + [[0.1, 0.9]] * 260
      >>> estimate_prior(probs, source=[0.5, 0.5]).round(3).tolist()
      [0.8, 0.2]
    """
    prior, doubt = expectation_maximization(checked_probabilities(probs), source)
    if doubt:
        warnings.warn(doubt, stacklevel=2)
    return prior


def expectation_maximization(
    probs: np.ndarray, source: Array, weights: np.ndarray | None = None
) -> Estimate:
    """Computes `estimate_prior` for validated probabilities."""
    prior = checked_prior("source", source, probs.shape[1])
    likelihoods = ratio(widen(probs), prior[None], empty=0)
    if not likelihoods.any(axis=1).all():
        raise InputError("A row gives all its probability to classes whose source frequency is 0.")
    shares = np.ones(len(probs)) if weights is None else weights
    shares = shares / shares.sum()

    def step(prior: np.ndarray) -> np.ndarray:
        return prior * (ratio(shares, likelihoods @ prior, empty=0) @ likelihoods)

    for _ in range(_MAX_ROUNDS):
        once = step(prior)
        twice = step(once)
        change, curvature = once - prior, twice - 2 * once + prior
        # Plain EM crawls when the classes overlap, so each round extrapolates (SQUAREM).
        length = max(1.0, float(np.sqrt(ratio(change @ change, curvature @ curvature, empty=1))))
        leap = np.maximum(prior + 2 * length * change + length**2 * curvature, twice / 10)
        candidates = twice, step(leap / leap.sum())
        previous = prior
        prior = max(candidates, key=lambda x: shares @ np.log(np.maximum(likelihoods @ x, 1e-300)))
        if abs(prior - previous).max() < _TOLERANCE:
            return Estimate(prior, _sampling_doubt(likelihoods, shares, prior))
    return Estimate(prior, "The estimated prior is unreliable, because EM didn't converge.")


def checked_prior(name: str, prior: Array, num_classes: int) -> np.ndarray:
    """Returns `[K]` frequencies that sum to 1 exactly."""
    values = np.asarray(prior, float)
    if values.shape != (num_classes,):
        raise InputError(
            f"{name} must have a frequency for each of the {num_classes} classes, but it has "
            f"{values.size}."
        )
    if not np.all(values >= 0):
        raise InputError(f"{name} has a negative or NaN frequency, {values.min()}.")
    if abs(values.sum() - 1) > SUM_TOLERANCE + 1e-6:
        raise InputError(f"{name} must sum to 1, but it sums to {values.sum():.4g}.")
    return values / values.sum()


def _odds_factors(source: Array, target: Array, num_classes: int) -> np.ndarray:
    source = checked_prior("source", source, num_classes)
    target = checked_prior("target", target, num_classes)
    if (is_new := (source == 0) & (target > 0)).any():
        raise InputError(
            f"Class {is_new.argmax()} has a frequency of 0 in the source, so its probability can't "
            "be adjusted to a target in which it occurs."
        )
    return ratio(target, source, empty=0)


def _sampling_doubt(likelihoods: np.ndarray, shares: np.ndarray, prior: np.ndarray) -> str | None:
    """Judges the estimate by its standard errors, from the inverse of the Fisher information."""
    size = 1 / (shares @ shares)
    variances = prior * (1 - prior)  # what labelled rows would give, which is the least possible
    if len(prior) <= _MAX_CLASSES_TO_INVERT:
        scores = ratio(likelihoods, (likelihoods @ prior)[:, None], 0) * np.sqrt(shares)[:, None]
        is_possible = scores.any(axis=0)
        information = scores.T @ scores + np.diag(np.where(is_possible, 1e-9, 1e30))
        variances = np.maximum(np.diag(np.linalg.inv(information)) - prior**2, variances)
    errors = np.sqrt(variances / size)
    expected_error = min(1.0, errors.sum() / np.sqrt(2 * np.pi))
    if expected_error > _MAX_EXPECTED_ERROR:
        detail = f"it probably gives {expected_error:.0%} of the rows to the wrong class"
    elif len(prior) == 2 and errors.max() > prior.min() / 4:
        detail = f"the rarer class's {prior.min():.2%} has a standard error of {errors.max():.2%}"
    else:
        return None
    return (
        f"The estimated prior is unreliable: {detail}. {size:,.0f} rows are too few for how well "
        "this model tells the classes apart."
    )
