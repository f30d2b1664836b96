"""When to ask a person: a confidence cut-off with a finite-sample bound on the error above it."""

import dataclasses
import math

import numpy as np

from calib_jax import _checks
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, widen
from calib_jax.metrics.outcomes import from_confidence
from calib_jax.metrics.rows import as_floats

_NUM_CANDIDATES = 100
_MOST_STARTS = 4
_MIN_TARGET_RISK = 1e-9


@dataclasses.dataclass(frozen=True)
class Cutoff:
    """Accepts a prediction whose raw confidence is strictly above `raw_confidence`.

    With probability `level` over the fitting data, the error rate among accepted predictions on
    new data from the same distribution is at most `target_risk`.
    """

    raw_confidence: float
    target_risk: float
    _: dataclasses.KW_ONLY
    level: float = 0.95

    def __post_init__(self) -> None:
        _checks.number("raw_confidence", self.raw_confidence, at_least=0)
        _checks.number("target_risk", self.target_risk, above=0, below=1)
        _checks.number("level", self.level, above=0, below=1)

    def accepts(self, confidence: Array) -> Array:
        return widen(as_floats(confidence)) > self.raw_confidence


def fit_cutoff(
    confidence: Array, correct: Array, *, target_risk: float, level: float = 0.95
) -> Cutoff | None:
    """The lowest cut-off that the data can vouch for, or None if there is none.

    The rows must be ones that neither training nor any choice of settings saw, and `confidence`
    must not come from a calibrator that was fitted on them.

    Candidates are tried from strict to lenient, each by an exact binomial test. A test that passes
    hands its share of `1 - level` to the next, and fresh shares enter at a few fixed places, so
    one unlucky error near the top doesn't end the search (Wiens's fallback procedure).
    """
    from scipy import special

    min_rows = rows_needed(target_risk, level)  # this also validates both arguments
    top = from_confidence(confidence, correct)
    order = np.argsort(-widen(top.confidence))
    falling = np.append(widen(top.confidence)[order], 0)
    errors_in_top = np.append(0, np.cumsum(~top.correct[order]))
    size = len(order)

    num_starts = int(np.clip(math.log2(size / min_rows), 1, _MOST_STARTS))
    share = (1 - level) / num_starts
    fewest = min(_rows_needed(target_risk, 1 - share), size)
    starts = np.geomspace(fewest, size, num_starts, endpoint=False).round().astype(int).tolist()
    ranks = np.union1d(starts, np.linspace(fewest, size, _NUM_CANDIDATES).round().astype(int))

    budget, best = 0.0, None
    for rank in ranks:
        budget += share * starts.count(rank)
        # Rows strictly above an order statistic are independent draws from above that value.
        accepted = np.searchsorted(-falling, -falling[rank], side="left")
        if (
            budget
            and accepted
            and special.bdtr(errors_in_top[accepted], accepted, target_risk) <= budget
        ):
            best = Cutoff(float(falling[rank]), target_risk, level=level)
        elif accepted:
            budget = 0.0
    return best


def rows_needed(target_risk: float, level: float) -> int:
    """The fewest rows, all right, that can vouch for a risk."""
    _checks.number("target_risk", target_risk, above=0, below=1)
    if target_risk < _MIN_TARGET_RISK:
        raise InputError(
            f"target_risk must be at least {_MIN_TARGET_RISK}, got {target_risk!r}. Guaranteeing a "
            "lower error rate would take billions of rows."
        )
    _checks.confidence_level(level)
    return _rows_needed(target_risk, level)


def _rows_needed(target_risk: float, level: float) -> int:
    return max(1, math.ceil(math.log(1 - level) / math.log(1 - target_risk)))
