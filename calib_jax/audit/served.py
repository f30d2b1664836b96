"""What a model's rule would serve for each row, in the form that a comparison pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calib_jax.audit import analysis, folds
from calib_jax.audit.calibration import Fit
from calib_jax.audit.decisions import RATES
from calib_jax.metrics.rows import pick
from calib_jax.metrics.statistics.differences import Rate
from calib_jax.predictions.record import Predictions

ANSWER_METRICS = ("coverage", "accepted_error", *RATES, "set_coverage", "set_size")


class Served(NamedTuple):
    """Calibrated predictions, and the rows behind each of the `ANSWER_METRICS` that applies."""

    predictions: Predictions
    rates: dict[str, Rate]


def by(fit: Fit, rows: Predictions, rules: Sequence[Fit]) -> Served:
    """`rules` are both models'. A rate applies if either has the part that it measures.

    Each row's number must be its own, since the rows that a rule took for its fit are left out.
    """
    calibrator, rates = fit.rule.calibrator, dict[str, Rate]()
    calibrated = analysis.calibrated(rows, calibrator)
    can_ask = any(x.rule.can_ask for x in rules)
    has_threshold = any(x.rule.calibrator.decision_threshold is not None for x in rules)
    if not (can_ask or has_threshold):
        return Served(calibrated, rates)
    ordered = analysis.in_calibrators_order(rows, calibrator)
    answers, is_scored = analysis.answers(ordered, calibrator), np.ones(len(rows.labels), bool)
    for remaining in filter(None, (x.remaining for x in rules)):
        is_scored &= np.isin(np.asarray(rows.row_numbers), np.asarray(remaining.row_numbers))
    is_right = answers.answer == ordered.labels
    if can_ask:
        rates["coverage"] = Rate(answers.accepted, is_scored)
        rates["accepted_error"] = Rate(~is_right, is_scored & answers.accepted)
    if has_threshold:
        is_positive, is_called = (x == ordered.positive for x in (ordered.labels, answers.answer))
        for name, among in zip(RATES, (is_positive, ~is_positive, is_called), strict=True):
            rates[name] = Rate(is_right, is_scored & among)
    if answers.sets is not None and all(x.rule.calibrator.prediction_sets for x in rules):
        rates["set_coverage"] = Rate(pick(answers.sets, ordered.labels), is_scored)
        rates["set_size"] = Rate(answers.sets.sum(axis=1), is_scored)
    return Served(calibrated, rates)


def pooled(raw: Predictions, parts: Sequence[Served], division: Sequence[folds.Fold]) -> Served:
    """All the rows, each as its own fold's rule serves it."""
    rates = {
        name: Rate._make(
            folds.in_order(field, division)
            for field in zip(*(part.rates[name] for part in parts), strict=True)
        )
        for name in parts[0].rates
    }
    return Served(folds.pooled(raw, [part.predictions for part in parts], division), rates)
