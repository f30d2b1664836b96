"""Runs a whole audit, from the files to the record of its results."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from calib_jax import metrics
from calib_jax._utils.storage import Json
from calib_jax.audit import (
    analysis,
    by_class,
    calibration,
    gates,
    groups,
    held_out_rows,
    priors,
    readers,
    rule_results,
)
from calib_jax.audit.calibration import Fit
from calib_jax.audit.readers import Source
from calib_jax.audit.reports import verdicts
from calib_jax.audit.request import Request, Settings
from calib_jax.calibrators import Temperature
from calib_jax.errors import InputError
from calib_jax.predictions.pairing import ensemble
from calib_jax.predictions.readers import plausibility
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions


@dataclasses.dataclass(frozen=True)
class Findings:
    """An audit's results, with the predictions behind them.

    Attributes:
      all_rows: everything that was read, without its scores.
      raw, calibrated: the rows that were scored, before and after any calibrator.
    """

    all_rows: Predictions
    raw: Predictions
    calibrated: Predictions | None
    fit: Fit
    record: Json
    request: Request
    settings: Settings


def audit(
    sources: Sequence[Source],
    validation: Sequence[Source],
    request: Request,
    options: ReadOptions,
    settings: Settings,
) -> Findings:
    """Several `sources` are averaged as an ensemble."""
    limits = [*gates.parse("above", request.fail_above), *gates.parse("below", request.fail_below)]
    if sum(map(bool, (validation, request.split, request.load_calibrator))) > 1:
        raise InputError("Give only one of `validation`, `split` and `load_calibrator`.")
    if request.validation_labels and not validation:
        raise InputError("`validation_labels` needs `validation`.")
    readers.refuse_labels_for_runs(sources, options.labels)
    all_rows = ensemble([readers.read_scored(x, options, [*sources, *validation]) for x in sources])
    if request.per_class and not all_rows.has_classes:
        raise InputError(
            f"`per_class` needs each row's true and predicted class, and {all_rows.name} says only "
            "whether each prediction was right."
        )
    raw, warnings = all_rows.without_weightless_rows(), list[str]()
    held_out: readers.FittingData | None
    if request.split:
        raw, held_out = held_out_rows.split(raw, request.split, settings.seed)
    else:
        held_out, warnings = held_out_rows.read(raw, sources, validation, request, options)
    all_rows = all_rows.replace(values=np.empty(0))  # a split has copied them, so free the memory
    warnings = [*plausibility.warnings_about(raw), *warnings]
    fit = calibration.fit(raw, held_out, request, options, settings)
    record: Json = {
        "num_classes": len(raw.class_names) if raw.has_classes else None,
        "label_column": raw.reading.label_column,
        "id_column": next(iter(raw.id_columns), None),
        "num_repeats": raw.reading.num_repeats,
        "num_unlabelled": raw.reading.num_unlabelled,
    }
    if raw.is_binary:
        record["positive_class"] = raw.class_names[raw.positive]
    if fit.prior:
        record["prior"] = fit.prior.frequencies.tolist()
        record["prior_estimated_from"] = fit.prior.estimated_from
        warnings += [fit.prior.doubt] if fit.prior.doubt else []
        if not fit.prior.is_of_scored_rows:
            warnings += priors.unrepresented(raw, fit.prior.frequencies)
    raw = fit.as_deployed(raw)
    calibrated = analysis.calibrated(raw, fit.calibrator) if fit.calibrator else None
    findings = Findings(all_rows, raw, calibrated, fit, _size(raw) | record, request, settings)
    _Recorder(findings).record_everything()
    findings.record["warnings"] = warnings
    if limits:
        findings.record.update(gates.judge(limits, findings.record))
    return findings


def _size(predictions: Predictions) -> Json:
    record: Json = {"num_examples": len(predictions.labels)}
    if predictions.weights is not None and len(predictions.labels):
        record["effective_num_examples"] = metrics.effective_size(predictions.weights)
    if predictions.clusters:
        record["num_clusters"] = len(np.unique(predictions.clusters.codes))
    return record


class _Recorder:
    """Fills in the record of some findings, for all the rows and for each group."""

    def __init__(self, findings: Findings):
        self._findings, self._record = findings, findings.record
        self._raw, self._fit, self._settings = findings.raw, findings.fit, findings.settings
        self._groups = dict(groups.rows_of_each(self._raw)) if self._raw.groups else {}
        self._notes = list(verdicts.notes_on_raw(self._raw))

    def record_everything(self) -> None:
        raw, calibrated, calibrator = self._raw, self._findings.calibrated, self._fit.calibrator
        request = self._findings.request
        level, num_bins = self._settings.level, self._settings.num_bins
        if self._groups:
            self._record["groups"] = {x: _size(raw.take(rows)) for x, rows in self._groups.items()}
        self._add_metrics(raw, "")
        if calibrator and calibrated:
            self._record["calibrator"] = calibrator.kind
            for name in ("temperature", "converged"):
                if (value := getattr(calibrator, name, None)) is not None:
                    self._record[name] = value
            self._record |= self._fit.record
            self._add_metrics(calibrated, "calibrated_")
            self._notes += verdicts.notes_on_calibrated(
                raw, calibrated, calibrator, self._fit.fitted_on
            )
        results = rule_results.measure(raw, self._fit, level)
        for name, group in results.pop("groups", {}).items():
            self._record["groups"][name] |= group
        answered = results.pop("per_class", {})
        self._record |= results
        if request.per_class or (answered and raw.has_classes):
            records = by_class.per_class(raw, calibrated, num_bins)
            self._record["per_class"] = [x | answered.get(x["class"], {}) for x in records]
        if request.per_class:
            self._record |= by_class.confusions(raw)
        self._record["notes"] = self._notes

    def _add_metrics(self, predictions: Predictions, prefix: str) -> None:
        settings, calibrator = self._settings, self._fit.calibrator
        assessed = analysis.assessment(predictions, settings, self._raw)
        if self._groups:
            record, by_group = groups.measure(predictions, assessed, settings, self._raw)
            for name, results in by_group.items():
                self._record["groups"][name] |= {prefix + k: x for k, x in results.items()}
        else:
            record = analysis.measure(predictions, assessed, settings)
        if prefix and isinstance(calibrator, Temperature) and record["miscalibrated"]:
            fitted_on = self._fit.fitted_on
            fitted_on = fitted_on and analysis.calibrated(
                fitted_on, dataclasses.replace(calibrator, prior=None)
            )
            names = predictions.class_names
            if advice := verdicts.bias_advice(assessed, names, fitted_on, settings.level):
                record["verdict"] += f" {advice}"
        self._record |= {prefix + name: value for name, value in record.items()}
