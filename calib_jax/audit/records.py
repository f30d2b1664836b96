"""The parts of an audit's record, each for all the rows and for every group."""

import dataclasses

import numpy as np

from calib_jax import metrics
from calib_jax._utils.storage import Json
from calib_jax.audit import analysis, groups
from calib_jax.audit.calibration import Fit
from calib_jax.audit.reports import verdicts
from calib_jax.audit.request import Settings
from calib_jax.calibrators import Temperature
from calib_jax.predictions.record import Predictions


def merged(first: Json, *others: Json) -> Json:
    """Later values win, within each group too."""
    record = dict(first)
    for other in others:
        before = record.get("groups", {})
        record |= other
        if "groups" in other:
            after = {name: before.get(name, {}) | x for name, x in other["groups"].items()}
            record["groups"] = before | after
    return record


def of_raw(raw: Predictions, settings: Settings) -> Json:
    sizes = _size(raw)
    if raw.groups:
        sizes["groups"] = {name: _size(raw.take(rows)) for name, rows in groups.rows_of_each(raw)}
    return merged(sizes, _of_stage(raw, raw, settings, "", Fit()))


def of_calibrated(calibrated: Predictions, raw: Predictions, settings: Settings, fit: Fit) -> Json:
    return _of_stage(calibrated, raw, settings, "calibrated_", fit)


def of_calibrator(fit: Fit) -> Json:
    assert fit.calibrator
    own = {name: getattr(fit.calibrator, name, None) for name in ("temperature", "converged")}
    known = {name: value for name, value in own.items() if value is not None}
    return {"calibrator": fit.calibrator.kind, **known, **fit.record}


def _size(predictions: Predictions) -> Json:
    record: Json = {"num_examples": len(predictions.labels)}
    if predictions.weights is not None and len(predictions.labels):
        record["effective_num_examples"] = metrics.effective_size(predictions.weights)
    if predictions.clusters:
        record["num_clusters"] = len(np.unique(predictions.clusters.codes))
    return record


def _of_stage(
    predictions: Predictions, raw: Predictions, settings: Settings, prefix: str, fit: Fit
) -> Json:
    assessed, by_group = analysis.assessment(predictions, settings, raw), dict[str, Json]()
    if predictions.groups:
        record, by_group = groups.measure(predictions, assessed, settings, raw)
    else:
        record = analysis.measure(predictions, assessed, settings)
    if isinstance(fit.calibrator, Temperature) and record["miscalibrated"]:
        temperature = dataclasses.replace(fit.calibrator, prior=None)
        fitted_on = fit.fitted_on and analysis.calibrated(fit.fitted_on, temperature)
        names = predictions.class_names
        if advice := verdicts.bias_advice(assessed, names, fitted_on, settings.level):
            record["verdict"] += f" {advice}"

    def prefixed(results: Json) -> Json:
        return {prefix + name: value for name, value in results.items()}

    by_group = {name: prefixed(results) for name, results in by_group.items()}
    return prefixed(record) | ({"groups": by_group} if by_group else {})
