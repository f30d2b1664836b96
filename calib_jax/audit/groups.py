"""Audits each group of rows, and reaches one verdict on all of them."""

from collections.abc import Iterator

import numpy as np

from calib_jax._utils.storage import Json
from calib_jax.audit import analysis
from calib_jax.audit.reports import verdicts
from calib_jax.audit.request import Settings
from calib_jax.metrics.statistics.assessment import Assessment
from calib_jax.predictions.record import Predictions


def rows_of_each(predictions: Predictions) -> Iterator[tuple[str, np.ndarray]]:
    """Yields every group, even one that has no rows among these."""
    assert predictions.groups
    names, codes = predictions.groups.names, predictions.groups.codes
    ends = np.cumsum(np.bincount(codes, minlength=len(names)))
    return zip(names, np.split(np.argsort(codes, kind="stable"), ends[:-1]), strict=True)


def assess_each(
    predictions: Predictions, overall: Assessment, settings: Settings, raw: Predictions
) -> tuple[Assessment, dict[str, Assessment]]:
    """Gives half of the false-alarm rate to the test of all rows, and the rest to the groups."""
    found = {
        name: analysis.assessment(predictions.take(rows), settings, raw)
        for name, rows in rows_of_each(predictions)
        if len(rows)
    }
    corrected = {name: x.corrected(2 * len(found), settings.level) for name, x in found.items()}
    return overall.corrected(2, settings.level), corrected


def measure(
    predictions: Predictions, overall: Assessment, settings: Settings, raw: Predictions
) -> tuple[Json, dict[str, Json]]:
    """Returns the results of all rows, whose verdict covers the groups too, and each group's."""
    assert predictions.groups
    parts, records = dict(rows_of_each(predictions)), {}
    overall, assessments = assess_each(predictions, overall, settings, raw)
    for name, rows in parts.items():
        if name in assessments:
            part = predictions.take(rows)
            records[name] = analysis.measure(part, assessments[name], settings, raw)
        else:
            verdict = "Too few rows to tell: none is scored."
            records[name] = {"miscalibrated": None, "verdict": verdict}
    record = analysis.measure(predictions, overall, settings)
    worst = max(assessments, key=lambda name: _severity(assessments[name]))
    summary = verdicts.of_groups(predictions.groups.column, list(parts), assessments, worst)
    verdict = f"{record['verdict']} {summary}"
    if assessments[worst].miscalibrated:
        pooled = "With the groups pooled, the error is hidden."
        if overall.miscalibrated:
            pooled = f"With the groups pooled: {record['verdict']}"
        verdict = f"{summary} {records[worst]['verdict']} {pooled}"
        record["miscalibrated"] = True
    record |= {
        "verdict": verdict,
        "miscalibrated_p_value": min(x.p_value for x in (overall, *assessments.values())),
        "worst_group": worst,
    }
    return record, records


def _severity(result: Assessment) -> tuple[bool, bool, float]:
    """Orders groups by evidence first, so that a tiny group's noise can't make it the worst."""
    noise = result.positive or result.top
    return bool(result.miscalibrated), result.miscalibrated is not None, noise.ece - noise.floor
