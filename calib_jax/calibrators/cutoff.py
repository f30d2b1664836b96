"""Selective prediction: a confidence cut-off with a finite-sample bound on the error above it."""

import dataclasses
import math

import numpy as np

from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.metrics import ties
from calib_jax.metrics.arrays import Array, widen
from calib_jax.metrics.outcomes import from_confidence
from calib_jax.metrics.rows import as_floats

_NUM_CANDIDATES = 100
_MAX_STARTS = 4
_MIN_TARGET_RISK = 1e-9


@dataclasses.dataclass(frozen=True)
class Cutoff:
    """A confidence threshold for accepting predictions, as returned by `fit_cutoff`.

    With probability `level` over the fitting data, the error rate among accepted predictions on new
    data from the same distribution is at most `target_risk`.

    Attributes:
      raw_confidence: a prediction is accepted if its uncalibrated confidence is above this by more
        than rounding error. At 1, none is.
      target_risk: the highest acceptable error rate among accepted predictions.
      level: the confidence level of the guarantee.
    """

    raw_confidence: float
    target_risk: float
    _: dataclasses.KW_ONLY
    level: float = 0.95

    def __post_init__(self) -> None:
        checks.number("raw_confidence", self.raw_confidence, at_least=0)
        checks.number("target_risk", self.target_risk, above=0, below=1)
        checks.number("level", self.level, above=0, below=1)

    def accepts(self, confidence: Array) -> Array:
        """Decides which predictions to accept.

        Args:
          confidence: `[N]` top probabilities, before any calibration.

        Returns:
          `[N]` booleans, true where the prediction is accepted.

        Example:
          >>> Cutoff(0.9, target_risk=0.02).accepts([0.8, 0.9, 0.95]).tolist()
          [False, False, True]
        """
        return ties.is_above(as_floats(confidence), self.threshold) & (not self.accepts_nothing)

    @property
    def threshold(self) -> float:
        return self.raw_confidence

    @property
    def accepts_nothing(self) -> bool:
        return self.threshold >= 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnswerCutoff:
    """A `Cutoff` for a rule whose calibrator, prior, sets or threshold affect the answers.

    Attributes:
      threshold: an answer is accepted if its calibrated probability is above this. At 1, none is.
      target_risk, level: as for `Cutoff`.
    """

    threshold: float
    target_risk: float
    level: float = 0.95

    def __post_init__(self) -> None:
        checks.number("threshold", self.threshold, at_least=0)
        checks.number("target_risk", self.target_risk, above=0, below=1)
        checks.number("level", self.level, above=0, below=1)

    @property
    def accepts_nothing(self) -> bool:
        return self.threshold >= 1


def fit_cutoff(
    confidence: Array, correct: Array, *, target_risk: float, level: float = 0.95
) -> Cutoff | None:
    """Finds a confidence cut-off above which the error rate is very likely within a target.

    The rows must not have been used for training or for choosing any setting, and `confidence` must
    not come from a calibrator that was fitted on them.

    Candidates are tried from strict to lenient, each with an exact binomial test, and the lowest
    that passes is returned. This is Wiens's fallback procedure: the significance level `1 - level`
    is split among a few fixed starting points, and a test that passes hands its part on to the
    next. So one unlucky error among the most confident rows doesn't end the search.

    Args:
      confidence: `[N]` top probabilities of held-out examples.
      correct: `[N]` booleans, true where the prediction is correct.
      target_risk: the highest acceptable error rate among accepted predictions, at least 1e-9.
      level: the confidence level of the guarantee, at most 1 - 1e-9.

    Returns:
      A `Cutoff`, or None if the data can't support the guarantee at any cut-off.
    """
    from scipy import special

    min_rows = rows_needed(target_risk, level)  # this also validates both arguments
    top = from_confidence(confidence, correct)
    order = np.argsort(-widen(top.confidence))
    descending = np.append(widen(top.confidence)[order], 0)
    errors_in_top = np.append(0, np.cumsum(~top.correct[order]))
    ascending, size = np.ascontiguousarray(descending[-2::-1]), len(order)

    num_starts = int(np.clip(math.log2(size / min_rows), 1, _MAX_STARTS))
    alpha_per_start = (1 - level) / num_starts
    first_rank = min(_rows_needed(target_risk, 1 - alpha_per_start), size)
    starts = np.geomspace(first_rank, size, num_starts, endpoint=False).round().astype(int).tolist()
    ranks = np.union1d(starts, np.linspace(first_rank, size, _NUM_CANDIDATES).round().astype(int))

    alpha, best = 0.0, None
    for rank in ranks:
        alpha += alpha_per_start * starts.count(rank)
        # Rows strictly above an order statistic are independent draws from above that value.
        threshold = ties.just_above(ascending, descending[rank])
        accepted = size - np.searchsorted(ascending, threshold + ties.tolerance(threshold), "right")
        if not accepted or threshold >= 1:
            continue
        if alpha and special.bdtr(errors_in_top[accepted], accepted, target_risk) <= alpha:
            best = Cutoff(threshold, target_risk, level=level)
        else:
            alpha = 0.0
    return best


def rows_needed(target_risk: float, level: float) -> int:
    """Returns the fewest rows, all correct, that can guarantee `target_risk` at this `level`.

    Example:
      >>> rows_needed(0.02, 0.95)
      149
    """
    checks.number("target_risk", target_risk, above=0, below=1)
    if target_risk < _MIN_TARGET_RISK:
        raise InputError(
            f"target_risk must be at least {_MIN_TARGET_RISK}, got {target_risk!r}. Guaranteeing a "
            "lower error rate would take billions of rows."
        )
    checks.confidence_level(level)
    return _rows_needed(target_risk, level)


def _rows_needed(target_risk: float, level: float) -> int:
    return max(1, math.ceil(math.log(1 - level) / math.log(1 - target_risk)))
