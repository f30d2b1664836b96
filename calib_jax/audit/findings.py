"""Runs a whole audit, from the files to the record of its results."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from calib_jax import metrics
from calib_jax._utils.storage import Json
from calib_jax.audit import (
    analysis,
    by_class,
    calibration,
    decisions,
    gates,
    groups,
    held_out_rows,
    prediction_sets,
    priors,
    readers,
)
from calib_jax.audit.calibration import Fit
from calib_jax.audit.readers import Source
from calib_jax.audit.reports import verdicts
from calib_jax.audit.request import Request, Settings
from calib_jax.calibrators import Calibrator, Temperature
from calib_jax.conformal import PredictionSets
from calib_jax.errors import InputError
from calib_jax.metrics.outcomes import reaches
from calib_jax.metrics.rows import pick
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
            if (usable := fit.usable_for_conformal) is not None:
                fit.usable_for_conformal = usable[fit.prior.frequencies[raw.labels] > 0]
            raw = priors.reweighted(raw, fit.prior.frequencies)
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
        request, cutoff = self._findings.request, calibrator.cutoff if calibrator else None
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
        if cutoff:
            for record, rows in self._parts():
                record |= analysis.selection(raw.take(rows), cutoff)
            accepted, is_wrong = cutoff.accepts(raw.sample.top.confidence), ~raw.sample.top.correct
            failing = by_class.failing_classes(raw, accepted, is_wrong, cutoff.target_risk, level)
            self._record["cutoff_sacrificed_classes"] = failing if raw.has_classes else []
        elif request.target_risk:
            self._record["cutoff"] = None
            self._record |= {"target_risk": request.target_risk, "cutoff_level": level}
        if calibrator and calibrator.prediction_sets:
            self._add_sets(calibrator, calibrator.prediction_sets)
        if self._fit.decision_threshold is not None:
            self._add_decisions(self._fit.decision_threshold)
        if request.per_class or (cutoff and raw.has_classes):
            self._record["per_class"] = by_class.per_class(raw, calibrated, num_bins, cutoff)
        if request.per_class:
            self._record |= by_class.confusions(raw)
        self._record["notes"] = self._notes

    def _parts(self) -> Iterator[tuple[Json, np.ndarray | slice]]:
        """The record and the rows of the whole, and then of each group that has any."""
        yield self._record, slice(None)
        for name, rows in self._groups.items():
            if len(rows):
                yield self._record["groups"][name], rows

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

    def _add_sets(self, calibrator: Calibrator, rule: PredictionSets) -> None:
        raw, level = analysis.in_calibrators_order(self._raw, calibrator), self._settings.level
        sets, is_usable = prediction_sets.members(raw, calibrator), self._fit.usable_for_conformal
        lacks = np.broadcast_to([x is None for x in rule.thresholds], len(raw.class_names))
        self._record |= {
            "set_target_coverage": rule.coverage,
            "set_score": rule.score,
            "set_per_class": rule.per_class,
            "set_threshold_rows": sum(rule.num_rows),
            "set_classes_with_too_few_rows": [raw.class_names[k] for k in np.flatnonzero(lacks)],
        }
        for record, rows in self._parts():
            if is_usable is not None:
                rows = np.arange(len(is_usable))[rows][is_usable[rows]]
            if len((part := raw.take(rows)).labels):
                record |= prediction_sets.measure(part, sets[rows], rule.coverage, level, raw)
        among = np.ones(len(sets), bool) if is_usable is None else is_usable
        self._record["set_class_names"] = list(raw.class_names)
        self._record["set_sacrificed_classes"] = by_class.failing_classes(
            raw, among, ~pick(sets, raw.labels), 1 - rule.coverage, level
        )

    def _add_decisions(self, threshold: float) -> None:
        raw, calibrator = self._raw, self._fit.calibrator
        if calibrator:
            raw = analysis.in_calibrators_order(raw, calibrator)
            if calibrator.decision_threshold is not None:
                raw = raw.replace(positive=calibrator.positive_class)
        probs = analysis.calibrated_probs(raw, calibrator)
        is_called = reaches(probs[:, raw.positive], threshold)
        self._record["decision_threshold"] = threshold
        self._record["decision_class"] = raw.class_names[raw.positive]
        for record, rows in self._parts():
            record |= decisions.measure(raw.take(rows), is_called[rows], self._settings.level, raw)
