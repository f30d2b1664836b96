"""Runs a whole audit, from the files to the record of its results."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from calib_jax._utils.storage import Json
from calib_jax.audit import (
    analysis,
    by_class,
    calibration,
    gates,
    held_out_rows,
    out_of_fold,
    priors,
    readers,
    records,
    rule_results,
)
from calib_jax.audit.calibration import Fit
from calib_jax.audit.readers import Source
from calib_jax.audit.reports import verdicts
from calib_jax.audit.request import Request, Settings
from calib_jax.audit.served import ANSWER_METRICS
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
    request.require_one_way_to_fit(validation, request.load_calibrator)
    readers.refuse_labels_for_runs(sources, options.labels)
    all_rows = ensemble([readers.read_scored(x, options, [*sources, *validation]) for x in sources])
    if request.per_class and not all_rows.has_classes:
        raise InputError(
            f"`per_class` needs each row's true and predicted class, and {all_rows.name} says only "
            "whether each prediction was right."
        )
    raw, warnings = all_rows.without_weightless_rows(), list[str]()
    held_out: readers.FittingData | None
    for_limits = raw if request.split and limits else None
    if request.split:
        raw, held_out = held_out_rows.split(raw, request.split, settings.seed)
    else:
        held_out, warnings = held_out_rows.read(raw, sources, validation, request, options)
    all_rows = all_rows.replace(values=np.empty(0))  # a split has copied them, so free the memory
    warnings = [*plausibility.warnings_about(raw), *warnings]
    fit = calibration.fit(raw, held_out, request, options, settings)
    about_the_file: Json = {
        "num_classes": len(raw.class_names) if raw.has_classes else None,
        "label_column": raw.reading.label_column,
        "id_column": next(iter(raw.id_columns), None),
        "num_repeats": raw.reading.num_repeats,
        "num_unlabelled": raw.reading.num_unlabelled,
    }
    if raw.is_binary:
        about_the_file["positive_class"] = raw.class_names[raw.positive]
    if fit.prior:
        about_the_file["prior"] = fit.prior.frequencies.tolist()
        about_the_file["prior_estimated_from"] = fit.prior.estimated_from
        warnings += [fit.prior.doubt] if fit.prior.doubt else []
        if not fit.prior.is_of_scored_rows:
            warnings += priors.unrepresented(raw, fit.prior.frequencies)
    raw = fit.as_deployed(raw)
    calibrated = analysis.calibrated(raw, fit.calibrator) if fit.calibrator else None
    record = about_the_file | _results(raw, calibrated, fit, request, settings)
    record["warnings"] = warnings
    if limits:
        record |= gates.judge(limits, record)  # this refuses an unknown metric before more work
    if for_limits:
        keys = [gate.key for gate in limits if gate.key not in about_the_file]
        if not any(gate.is_for_groups or "miscalibrated" in gate.key for gate in limits):
            for_limits = for_limits.replace(groups=None)  # they would take most of the time
        judged = out_of_fold.results(for_limits, keys, request, options, settings)
        record |= _judged_out_of_fold(limits, record, judged)
    return Findings(all_rows, raw, calibrated, fit, record, request, settings)


def _judged_out_of_fold(limits: list[gates.Gate], own: Json, of_folds: Json) -> Json:
    """`own` is the record of this one split, whose rule is the one that can be saved."""
    values = records.merged(own, of_folds)
    if own.get("guarantee_broken"):
        values["guarantee_broken"] = True
    record = gates.judge(limits, values)
    of_answers = [gate for gate in limits if gate.key in ANSWER_METRICS]
    if not record["failures"] and (missed := gates.judge(of_answers, own)["failures"]):
        warning = (
            "The limits are met over all the folds, but not by this split's own rule, which is the "
            f"one that `save_calibrator` stores: {' '.join(missed[:3])} Fit on more rows."
        )
        record["warnings"] = [*own["warnings"], warning]
    return record


def _results(
    raw: Predictions, calibrated: Predictions | None, fit: Fit, request: Request, settings: Settings
) -> Json:
    record, notes = records.of_raw(raw, settings), list(verdicts.notes_on_raw(raw))
    if fit.calibrator and calibrated:
        after = records.of_calibrated(calibrated, raw, settings, fit)
        record = records.merged(record, records.of_calibrator(fit), after)
        notes += verdicts.notes_on_calibrated(raw, calibrated, fit.calibrator, fit.fitted_on)
    of_rule = rule_results.measure(raw, fit, settings.level)
    answered = of_rule.pop("per_class", {})
    record = records.merged(record, of_rule)
    if request.per_class or (answered and raw.has_classes):
        classes = by_class.per_class(raw, calibrated, settings.num_bins)
        record["per_class"] = [x | answered.get(x["class"], {}) for x in classes]
    if request.per_class:
        record |= by_class.confusions(raw)
    return record | {"notes": notes}
