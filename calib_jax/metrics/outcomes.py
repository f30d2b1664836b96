"""The metrics that need only each row's confidence and whether it was right."""

import dataclasses

from calib_jax import _checks
from calib_jax.errors import InputError
from calib_jax.metrics import ranking, smoothing
from calib_jax.metrics.arrays import Array, max_and_argmax, namespace, widen
from calib_jax.metrics.bins import Bins, equal_count, equal_width
from calib_jax.metrics.rounding import SUM_TOLERANCE
from calib_jax.metrics.rows import Rows, as_array, as_floats, checked, read


@dataclasses.dataclass(frozen=True)
class TopLabel:
    """Checked confidences and outcomes, from `top_label` or `from_confidence`.

    Each method is the function of the same name in `calib_jax.metrics`.
    """

    _rows: Rows

    @property
    def confidence(self) -> Array:
        """`[N]`, in the dtype that it came in; 0 where masked."""
        return self._rows.values[0]

    @property
    def correct(self) -> Array:
        return self._rows.values[1]

    @property
    def mask(self) -> Array:
        return self._rows.mask

    def accuracy(self) -> Array:
        return self._rows.mean(self.correct)

    def mean_confidence(self) -> Array:
        return self._rows.mean(self.confidence)

    def ece(self, *, num_bins: int = 15) -> Array:
        return self._rows.result(bins_of(self, num_bins).ece())

    def ace(self, *, num_bins: int = 15) -> Array:
        return self._rows.result(bins_of(self, num_bins).ace())

    def adaptive_ece(self, *, num_bins: int = 15) -> Array:
        return self._rows.result(equal_count(*self._arrays(), num_bins).ece())

    def thresholded_ece(self, *, num_bins: int = 15, threshold: float = 0.6) -> Array:
        return self._rows.result(bins_of(self, num_bins, threshold).ece())

    def thresholded_ece_curve(self, thresholds: Array, *, num_bins: int = 15) -> Array:
        values = [self.thresholded_ece(num_bins=num_bins, threshold=value) for value in thresholds]
        return namespace(*values).asarray(values)

    def maximum_calibration_error(self, *, num_bins: int = 15) -> Array:
        return self._rows.result(bins_of(self, num_bins).maximum())

    def debiased_rms_calibration_error(self, *, num_bins: int = 15) -> Array:
        return self._rows.result(bins_of(self, num_bins).debiased_rms())

    def smooth_ece(self) -> Array:
        return self._rows.result(smoothing.smooth_ece(*self._arrays()))

    def auroc(self) -> Array:
        return self._rows.result(ranking.auroc(*self._arrays()))

    def aurc(self) -> Array:
        return self._rows.result(ranking.aurc(*self._arrays()))

    def _arrays(self) -> tuple[Array, Array, Array]:
        return self.confidence, self.correct, self.mask


def top_label(probs: Array, labels: Array, *, mask: Array | None = None) -> TopLabel:
    """Reduces `[N, K]` probabilities once, for several metrics. The first class wins a tie."""
    return TopLabel(read(confidence_and_correct, "probs", probs, labels, mask))


def from_confidence(confidence: Array, correct: Array, *, mask: Array | None = None) -> TopLabel:
    """The same, from each row's top probability and whether that prediction was right.

    >>> float(from_confidence([0.875, 1.0], [True, False]).ece(num_bins=4))
    0.4375
    """
    return TopLabel(binary_rows("confidence", confidence, "correct", correct, mask))


def as_top_label(probs: Array | TopLabel, labels: Array | None, mask: Array | None) -> TopLabel:
    if not isinstance(probs, TopLabel):
        return top_label(probs, labels, mask=mask)
    if labels is not None or mask is not None:
        raise InputError("A TopLabel already holds its outcomes and its mask: pass it alone.")
    return probs


def binary_rows(name: str, chance: Array, outcome_name: str, outcome: Array, mask: Array) -> Rows:
    """Checks a probability and a yes or no for each row."""
    chance, outcome = as_floats(chance), as_array(outcome)
    if chance.ndim != 1 or chance.shape != outcome.shape:
        raise InputError(
            f"{name} and {outcome_name} must both have shape [rows], got {chance.shape} and "
            f"{outcome.shape}."
        )
    faults = {
        f"has NaN or a value outside [0, 1] as its {name}": ~(
            (chance >= 0) & (chance <= 1 + SUM_TOLERANCE)
        ),
        f"has a value other than 0 or 1 in {outcome_name}": (outcome != 0) & (outcome != 1),
    }
    return checked((chance, outcome == 1), faults, mask)


def confidence_and_correct(scores: Array, labels: Array) -> tuple[Array, Array]:
    confidence, predicted = max_and_argmax(scores)
    return confidence, predicted == labels


def bins_of(top: TopLabel, num_bins: int, threshold: float | None = None) -> Bins:
    mask = top.mask if threshold is None else top.mask & reaches(top.confidence, threshold)
    return equal_width(top.confidence, top.correct, mask, num_bins)


def reaches(confidence: Array, threshold: float) -> Array:
    """`confidence >= threshold`, with the threshold rounded as the confidences were."""
    _checks.number_or_array("threshold", threshold, at_least=0, at_most=1)
    return widen(confidence) >= widen(as_array(threshold).astype(confidence.dtype))
