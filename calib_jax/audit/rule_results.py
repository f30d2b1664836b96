"""Measures a rule on the scored rows: its answers, its sets, its decisions and its guarantee."""

import dataclasses

import numpy as np

from calib_jax import metrics
from calib_jax._utils.storage import Json
from calib_jax.audit import analysis, by_class, decisions, groups
from calib_jax.audit.calibration import Fit
from calib_jax.conformal import PredictionSets
from calib_jax.metrics.rows import pick
from calib_jax.metrics.statistics.standard_errors import proportion
from calib_jax.predictions.record import Predictions
from calib_jax.serving import Rule
from calib_jax.serving.answers import Answers


def measure(scored: Predictions, fit: Fit, level: float) -> Json:
    """`scored` is weighted as deployed. A rule that was just fitted is marked if it is broken.

    Under `groups` and `per_class`, the results are by the name of the group or the class.
    """
    rule, calibrator = fit.rule, fit.rule.calibrator
    if not rule.can_ask and calibrator.decision_threshold is None:
        return {}
    rows = fit.as_deployed(fit.remaining) if fit.remaining else scored
    own_names, rows = rows.class_names, analysis.in_calibrators_order(rows, calibrator)
    if calibrator.decision_threshold is not None:
        rows = rows.replace(positive=calibrator.positive_class)
    answers = analysis.answers(rows, calibrator)
    record = _results(rows, answers, slice(None), rule, level)
    if rows.groups:
        parts = [(name, part) for name, part in groups.rows_of_each(rows) if len(part)]
        record["groups"] = {name: _results(rows, answers, x, rule, level) for name, x in parts}
    if calibrator.decision_threshold is not None:
        record["decision_threshold"] = calibrator.decision_threshold
        record["decision_class"] = rows.class_names[rows.positive]
    is_broken = False
    if cutoff := rule.cutoff:
        is_wrong, risk = answers.answer != rows.labels, cutoff.target_risk
        failing = by_class.failing_classes(rows, answers.accepted, is_wrong, risk, level)
        record["cutoff_sacrificed_classes"] = failing if rows.has_classes else []
        # A calibrator may have given its own names to numbered columns.
        names = rows.class_names if set(own_names) == set(rows.class_names) else own_names
        record["per_class"] = dict(zip(names, by_class.answered(rows, answers), strict=True))
        is_broken = bool(record["accepted_error_interval"][0] > risk)
    if sets := calibrator.prediction_sets:
        record |= _about_sets(rows, answers, sets, level)
        is_broken |= bool(record["set_coverage_interval"][1] < least_coverage(sets, level))
    if rule.can_ask:
        record["guarantee_broken"] = is_broken
    if is_broken and fit.fitted_on:
        fit.calibrator = dataclasses.replace(calibrator, guarantee_broken=True)
    return record


def _results(
    whole: Predictions, answers: Answers, rows: np.ndarray | slice, rule: Rule, level: float
) -> Json:
    """The results that each group has too."""
    part, record = whole.take(rows), Json()
    design, answer = analysis.sample_of(part, whole).design, answers.answer[rows]
    if rule.calibrator.decision_threshold is not None:
        record |= decisions.measure(part, answer == part.positive, level, whole)
    if rule.can_ask:
        accepted = answers.accepted[rows]
        among = design._replace(weights=design.weights * accepted)
        error = proportion(answer != part.labels, among, level)
        record |= {
            "coverage": float(np.average(accepted, weights=part.weights)),
            "accepted_error": error.estimate,
            "accepted_error_interval": [error.low, error.high],
        }
        if answers.unfamiliar is not None:
            record["unfamiliar"] = float(np.average(answers.unfamiliar[rows], weights=part.weights))
    if cutoff := rule.cutoff:
        record |= {
            "cutoff": None if cutoff.accepts_nothing else cutoff.threshold,
            "cutoff_on": "answer_probability"
            if rule.calibrator.answer_cutoff
            else "raw_confidence",
            "target_risk": cutoff.target_risk,
            "cutoff_level": cutoff.level,
        }
    if rule.calibrator.prediction_sets and answers.sets is not None:
        sets, coverage = answers.sets[rows], rule.calibrator.prediction_sets.coverage
        scores = metrics.set_metrics(sets, part.labels, coverage=coverage, weights=part.weights)
        interval = proportion(pick(sets, part.labels), design, level)
        record |= {f"set_{name}": np.asarray(x).tolist() for name, x in scores._asdict().items()}
        record["set_coverage_interval"] = [interval.low, interval.high]
        record["set_num_examples"] = len(part.labels)
    return record


def _about_sets(rows: Predictions, answers: Answers, sets: PredictionSets, level: float) -> Json:
    lacks = np.broadcast_to([x is None for x in sets.thresholds], len(rows.class_names))
    is_missed, everywhere = ~pick(answers.sets, rows.labels), np.ones(len(rows.labels), bool)
    return {
        "set_target_coverage": sets.coverage,
        "set_score": sets.score,
        "set_per_class": sets.per_class,
        "set_threshold_rows": sum(sets.num_rows),
        "set_classes_with_too_few_rows": [rows.class_names[k] for k in np.flatnonzero(lacks)],
        "set_class_names": list(rows.class_names),
        "set_sacrificed_classes": by_class.failing_classes(
            rows, everywhere, is_missed, 1 - sets.coverage, level
        ),
    }


def least_coverage(sets: PredictionSets, level: float) -> float:
    """Sets keep their rate on average over fits. One fit's has a beta distribution around it."""
    from scipy import special

    pairs = zip(sets.num_rows, sets.thresholds, strict=True)
    size = min((count for count, threshold in pairs if threshold is not None), default=0) + 1
    shape = size * sets.coverage, size * (1 - sets.coverage)
    return float(special.betaincinv(*shape, (1 - level) / 2))
