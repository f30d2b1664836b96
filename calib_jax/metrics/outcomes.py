"""Metrics that need only each row's confidence and whether its prediction was correct."""

import dataclasses
import functools
from collections.abc import Callable

from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.metrics import ranking, smoothing
from calib_jax.metrics.arrays import Array, max_and_argmax, namespace, widen
from calib_jax.metrics.bins import Bins, equal_count, equal_width
from calib_jax.metrics.rounding import SUM_TOLERANCE
from calib_jax.metrics.rows import Rows, as_array, as_floats, checked, read


@dataclasses.dataclass(frozen=True)
class TopLabel:
    """Each row's confidence and correctness, validated once for use in several metrics.

    Create it with `top_label` or `from_confidence`. Each method computes the same value as the
    function of the same name in `calib_jax.metrics`.
    """

    _rows: Rows
    _sort_keys: Callable[[], Array] | None = None  # finer than the confidences, and made on demand

    @property
    def confidence(self) -> Array:
        """The `[N]` top probabilities, in their original dtype. Masked rows hold 0."""
        return self._rows.values[0]

    @property
    def correct(self) -> Array:
        """`[N]` booleans, true where the prediction is correct. Masked rows hold false."""
        return self._rows.values[1]

    @property
    def mask(self) -> Array:
        """`[N]` booleans, true for the rows that the metrics include."""
        return self._rows.mask

    @property
    def weights(self) -> Array | None:
        """The `[N]` weights, perhaps rescaled, or None if there are none. Masked rows hold 0."""
        return self._rows.weights

    def accuracy(self) -> Array:
        """Computes the accuracy.

        Returns:
          The fraction of predictions that are correct.
        """
        return self._rows.mean(self.correct)

    def mean_confidence(self) -> Array:
        """Computes the mean confidence.

        Returns:
          A scalar from 0 to 1.
        """
        return self._rows.mean(self.confidence)

    def ece(self, *, num_bins: int = 15) -> Array:
        """Computes the expected calibration error, as `metrics.ece` does.

        Args:
          num_bins: the number of equal-width bins.

        Returns:
          A scalar from 0 to 1.
        """
        return self._rows.result(bins_of(self, num_bins).ece())

    def ace(self, *, num_bins: int = 15) -> Array:
        """Computes the average calibration error, as `metrics.ace` does.

        Args:
          num_bins: the number of equal-width bins.

        Returns:
          A scalar from 0 to 1.
        """
        return self._rows.result(bins_of(self, num_bins).ace())

    def adaptive_ece(self, *, num_bins: int = 15) -> Array:
        """Computes the ECE over bins of equal count, as `metrics.adaptive_ece` does.

        Args:
          num_bins: the number of equal-count bins.

        Returns:
          A scalar from 0 to 1.
        """
        return self._rows.result(equal_count(*self._arrays(), num_bins).ece())

    def thresholded_ece(self, *, num_bins: int = 15, threshold: float = 0.6) -> Array:
        """Computes the ECE of the confident rows, as `metrics.thresholded_ece` does.

        Args:
          num_bins: the number of equal-width bins.
          threshold: the lowest confidence that is included.

        Returns:
          A scalar from 0 to 1, or NaN if no row reaches the threshold.
        """
        return self._rows.result(bins_of(self, num_bins, threshold).ece())

    def thresholded_ece_curve(self, thresholds: Array, *, num_bins: int = 15) -> Array:
        """Computes `thresholded_ece` at several thresholds.

        Args:
          thresholds: `[T]` confidence thresholds in [0, 1].
          num_bins: the number of equal-width bins.

        Returns:
          `[T]` values, with NaN for a threshold that no row reaches.
        """
        values = [self.thresholded_ece(num_bins=num_bins, threshold=value) for value in thresholds]
        return namespace(*values).asarray(values)

    def maximum_calibration_error(self, *, num_bins: int = 15) -> Array:
        """Computes the largest `|accuracy - mean confidence|` of any non-empty bin.

        Args:
          num_bins: the number of equal-width bins.

        Returns:
          A scalar from 0 to 1.
        """
        return self._rows.result(bins_of(self, num_bins).maximum())

    def debiased_rms_calibration_error(self, *, num_bins: int = 15) -> Array:
        """Computes the RMS calibration error, corrected for sampling noise.

        Args:
          num_bins: the number of equal-width bins.

        Returns:
          A scalar from 0 to 1.
        """
        return self._rows.result(bins_of(self, num_bins).debiased_rms())

    def smooth_ece(self) -> Array:
        """Computes SmoothECE, as `metrics.smooth_ece` does.

        Returns:
          A scalar from 0 to 1.
        """
        return self._rows.result(smoothing.smooth_ece(*self._arrays()))

    def auroc(self) -> Array:
        """Computes the probability that a correct prediction is more confident than a wrong one.

        Returns:
          A scalar from 0 to 1, or NaN if all predictions are correct, or all are wrong.
        """
        return self._rows.result(ranking.auroc(*ranked_arrays(self)))

    def aurc(self) -> Array:
        """Computes the area under the risk-coverage curve, as `metrics.aurc` does.

        Returns:
          A scalar from 0 to 1.
        """
        return self._rows.result(ranking.aurc(*ranked_arrays(self)))

    def augrc(self) -> Array:
        """Computes the area under the generalised risk-coverage curve, as `metrics.augrc` does.

        Returns:
          A scalar from 0 to 0.5.
        """
        return self._rows.result(ranking.augrc(*ranked_arrays(self)))

    def _arrays(self) -> tuple[Array, Array, Array]:
        return self.confidence, self.correct, self._rows.counts


def top_label(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> TopLabel:
    """Finds each row's confidence and correctness once, for computing several metrics.

    If several classes tie, the first of them is the prediction.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A `TopLabel`, which has a method for each metric.

    Example:
      >>> top = top_label([[0.75, 0.25], [0.875, 0.125]], [0, 1])
      >>> float(top.accuracy()), float(top.mean_confidence())
      (0.5, 0.8125)
    """
    rows = read(confidence_and_correct, "probs", probs, labels, mask, weights=weights)
    return TopLabel(rows, functools.partial(ranking.sort_keys, as_floats(probs)))


def from_confidence(
    confidence: Array, correct: Array, *, mask: Array | None = None, weights: Array | None = None
) -> TopLabel:
    """Makes a `TopLabel` when you have only the confidences, not every class's probability.

    Args:
      confidence: `[N]`, the probability of each row's predicted class.
      correct: `[N]` booleans (or 0 and 1), true where the prediction is correct.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A `TopLabel`, which has a method for each metric.

    Example:
      >>> float(from_confidence([0.875, 1.0], [True, False]).ece(num_bins=4))
      0.4375
    """
    return TopLabel(binary_rows("confidence", confidence, "correct", correct, mask, weights))


def as_top_label(
    probs: Array | TopLabel, labels: Array | None, mask: Array | None, weights: Array | None = None
) -> TopLabel:
    if not isinstance(probs, TopLabel):
        return top_label(probs, labels, mask=mask, weights=weights)
    if labels is not None or mask is not None or weights is not None:
        raise InputError("A TopLabel already holds its outcomes, mask and weights: pass it alone.")
    return probs


def binary_rows(
    name: str,
    probability: Array,
    outcome_name: str,
    outcome: Array,
    mask: Array,
    weights: Array | None = None,
) -> Rows:
    """Validates a probability and a binary outcome for each row. The names are for messages."""
    probability, outcome = as_floats(probability), as_array(outcome)
    if probability.ndim != 1 or probability.shape != outcome.shape:
        raise InputError(
            f"{name} and {outcome_name} must both have shape [rows], got {probability.shape} and "
            f"{outcome.shape}."
        )
    problems = {
        f"has NaN or a value outside [0, 1] as its {name}": ~(
            (probability >= 0) & (probability <= 1 + SUM_TOLERANCE)
        ),
        f"has a value other than 0 or 1 in {outcome_name}": (outcome != 0) & (outcome != 1),
    }
    return checked((probability, outcome == 1), problems, mask, weights=weights)


def confidence_and_correct(scores: Array, labels: Array) -> tuple[Array, Array]:
    confidence, predicted = max_and_argmax(scores)
    return confidence, predicted == labels


def bins_of(top: TopLabel, num_bins: int, threshold: float | None = None) -> Bins:
    counts = counts_of(top)
    if threshold is not None:
        counts = counts * reaches(top.confidence, threshold)
    return equal_width(top.confidence, top.correct, counts, num_bins)


def ranked_by(top: TopLabel, sort_keys: Callable[[], Array]) -> TopLabel:
    """The same rows, which the ranking metrics order by these `[N]` keys."""
    return dataclasses.replace(top, _sort_keys=sort_keys)


def ranked_arrays(top: TopLabel) -> tuple[Array, Array, Array]:
    """Each row's sort key, correctness and count."""
    keys = top._sort_keys() if top._sort_keys else top.confidence
    return namespace(top.confidence).asarray(keys), top.correct, counts_of(top)


def counts_of(top: TopLabel) -> Array:
    """How often each row counts: its weight, or else the mask."""
    return top.mask if top.weights is None else top.weights


def reaches(confidence: Array, threshold: float) -> Array:
    """Computes `confidence >= threshold`, with the threshold rounded to the confidences' dtype."""
    checks.number_or_array("threshold", threshold, at_least=0, at_most=1)
    return widen(confidence) >= widen(as_array(threshold).astype(confidence.dtype))
