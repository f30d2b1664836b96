"""Histogram binning (Zadrozny and Elkan, 2001)."""

import dataclasses

import numpy as np

from calib_jax.calibrators.base import finite_array
from calib_jax.calibrators.curves import Curve, Curves, fit_curves, require_probabilities
from calib_jax.metrics.arrays import Array, namespace, ratio
from calib_jax.metrics.bins import bin_index, equal_width
from calib_jax.metrics.ties import TOLERANCE


@dataclasses.dataclass(frozen=True)
class HistogramBinning(Curves):
    """Histogram binning (Zadrozny and Elkan, 2001), as returned by `fit_histogram`.

    Attributes:
      curves: one curve for each class, or a single curve for the top label. A curve lists the
        calibrated probability of each equal-width `(lo, hi]` bin.
      uncalibrated_classes: the classes that keep their raw probabilities.
    """

    kind = "histogram"

    def _check(self, curve: Curve) -> None:
        require_probabilities(finite_array("A curve", curve, ndim=1))

    def _map(self, curve: Curve, probability: Array) -> Array:
        return namespace(probability).asarray(curve)[bin_index(_nudged(probability), len(curve))]


def fit_histogram(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    confidence: Array | None = None,
    correct: Array | None = None,
    weights: Array | None = None,
    top_label: bool = False,
    num_bins: int = 15,
) -> HistogramBinning:
    """Fits histogram binning, which maps each bin of probability to its observed frequency.

    An empty bin maps to its midpoint. When fitting by class, a class with no examples keeps its raw
    probability, with a warning.

    Args:
      logits: `[N, K]` logits of held-out examples.
      labels: `[N]` integer classes.
      probs: `[N, K]` probabilities, in place of `logits`.
      confidence: `[N]` top probabilities, in place of `logits` and `labels`. One curve is then
        fitted to them.
      correct: `[N]` booleans that go with `confidence`, true where the prediction is correct.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      top_label: whether to fit one curve to the top probability, instead of one for each class.
      num_bins: the number of equal-width bins.

    Returns:
      The fitted calibrator.

    Example:
      >>> calibrator = fit_histogram(confidence=[0.9] * 4, correct=[1, 1, 1, 0])
      >>> calibrator.apply(confidence=[0.9]).tolist()
      [0.75]
    """

    def fit(probability: np.ndarray, outcomes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        bins = equal_width(_nudged(probability), outcomes, counts, num_bins)
        return ratio(bins.correct, bins.count, empty=(np.arange(num_bins) + 0.5) / num_bins)

    fields = fit_curves(fit, logits, labels, probs, confidence, correct, weights, top_label)
    return HistogramBinning(**fields)


def _nudged(probability: Array) -> Array:
    """A value on a bin's upper edge stays in that bin, however its last digits were rounded."""
    return probability - namespace(probability).asarray(TOLERANCE, probability.dtype)
