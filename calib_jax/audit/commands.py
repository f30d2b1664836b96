"""What `calib-jax evaluate` and `calib-jax compare` do, once their flags are parsed."""

import dataclasses
import sys
from argparse import Namespace

from calib_jax import _files, calibrators
from calib_jax._files import Json
from calib_jax._text import printable, warn
from calib_jax.audit import analysis, display, explanations, opening, overlap, plausibility
from calib_jax.audit.analysis import Settings
from calib_jax.audit.opening import FittingData
from calib_jax.audit.read_options import ReadOptions
from calib_jax.calibrators import Calibrator, Temperature
from calib_jax.calibrators.cutoff import rows_needed
from calib_jax.errors import InputError
from calib_jax.results.predictions import Predictions, aligned, ensemble
from calib_jax.runs.directory import RunDirectory

_FLAGS_THAT_FIT = ("calibrator", "objective", "top_label", "target_risk", "save_calibrator")


def evaluate(flags: Namespace, options: ReadOptions, settings: Settings) -> None:
    files = [*flags.files, *(flags.validation or ())]
    all_rows = ensemble([opening.read_scored(path, options, files) for path in flags.files])
    saved, held_out, warnings = _held_out(flags, options, all_rows)
    calibrator = _calibrator(flags, held_out, settings)
    cutoff, after = calibrator.cutoff if calibrator else None, None
    record = {"num_examples": len(saved.labels), **_what_was_read(saved)}
    record |= analysis.measure(saved, analysis.assessment(saved, settings), settings)
    notes = list(explanations.of_raw(saved))
    if calibrator:
        after = analysis.calibrated(saved, calibrator)
        record |= _calibrated_record(after, calibrator, held_out, settings)
        notes += explanations.of_calibrated(saved, after, calibrator, held_out and held_out.saved)
    if cutoff:
        record |= analysis.selection(saved.sample, cutoff)
    elif flags.target_risk:
        record |= {"cutoff": None, "target_risk": flags.target_risk, "cutoff_level": settings.level}
    if flags.per_class or cutoff:
        record["per_class"] = analysis.per_class(saved, after, settings.num_bins, cutoff)
    if calibrator and flags.save_calibrator:
        calibrator.save(flags.save_calibrator)
    if flags.plot:
        plotted = {name: x.sample.top for name, x in (("Raw", saved), ("Calibrated", after)) if x}
        display.save_figure(flags.plot, saved.name, plotted, settings.num_bins)
    record |= {"warnings": [*plausibility.warnings_about(saved), *warnings], "notes": notes}
    introduction = display.what_was_read(all_rows)
    if flags.split:
        introduction += (
            f"\nOf these rows, {len(saved.labels):,} are scored and the rest are fitted on."
        )
    _show(flags, record, [introduction, *_audit_paragraphs(held_out, record, settings)])


def compare(flags: Namespace, options: ReadOptions, settings: Settings) -> None:
    files = [flags.a, flags.b]
    a, as_read = (opening.read_scored(path, options, files) for path in files)
    (b,) = aligned(a, [as_read])
    record = {"num_examples": len(a.labels), **analysis.compare(a, b, settings)}
    runs = [RunDirectory(path).read_results().values for path in files if path.is_dir()]
    if len(temperatures := [run["temperature"] for run in runs if "temperature" in run]) == 2:
        scaled = map(analysis.calibrated, (a, b), map(Temperature, temperatures))
        record |= analysis.compare(next(scaled), next(scaled), settings, "calibrated_")
        del record["calibrated_accuracy"]
    paragraphs = [
        f"A: {display.what_was_read(a)}\nB: {display.what_was_read(as_read)}",
        display.comparison_table(record, settings.level),
        f"* differs by more than the noise of these {len(a.labels):,} examples. Each row is a test "
        "of its own, and none counts the noise between training runs.",
    ]
    warn([*plausibility.warnings_about(a), *plausibility.warnings_about(b)])
    _show(flags, record, paragraphs)


def _what_was_read(saved: Predictions) -> Json:
    record = {"num_classes": len(saved.class_names), "label_column": saved.reading.label_column}
    if len(saved.class_names) == 2 and saved.form != "confidence":
        record["positive_class"] = saved.class_names[saved.positive]
    return record


def _calibrated_record(
    after: Predictions, calibrator: Calibrator, held_out: FittingData | None, settings: Settings
) -> Json:
    assessed = analysis.assessment(after, settings)
    record = analysis.describe(calibrator) | analysis.measure(
        after, assessed, settings, "calibrated_"
    )
    if isinstance(calibrator, Temperature) and assessed.miscalibrated:
        fitted_on = analysis.calibrated(held_out.saved, calibrator) if held_out else None
        if advice := analysis.bias_advice(after, assessed, fitted_on, settings):
            record["calibrated_verdict"] += f" {advice}"
    return record


def _held_out(
    flags: Namespace, options: ReadOptions, saved: Predictions
) -> tuple[Predictions, FittingData | None, list[str]]:
    """The predictions to score, those to fit on, and any warnings about the latter."""
    if flags.split:
        return *opening.split_by_class(saved, flags.split, flags.seed), []
    paths = flags.validation or flags.files
    runs = [path for path in paths if path.is_dir()]
    if flags.load_calibrator or not (flags.validation or len(runs) == len(paths)):
        if runs and not flags.load_calibrator:
            print(
                "No calibrator is fitted, because only some of the members are runs. Give "
                "--validation for each, or --split.",
                file=sys.stderr,
            )
        return saved, None, []
    options = dataclasses.replace(options, labels=flags.validation_labels)
    members = [
        x for path in paths if (x := opening.read_held_out(path, options, [*flags.files, *paths]))
    ]
    if len(members) < len(paths):
        if flags.validation:
            raise InputError("A run given as --validation has no validation or calibration split.")
        return saved, None, []
    fitted = ensemble([member.saved for member in members])
    if saved.form != "confidence":
        fitted = fitted.in_class_order(saved.class_names, saved.name)
    warnings = plausibility.warnings_about(fitted)
    if flags.validation:  # a run's own splits are separate by construction
        warnings += overlap.require_separate(fitted, saved)
    is_unseen = all(member.unseen for member in members)
    return saved, FittingData(fitted, is_unseen, members[0].objective), warnings


def _calibrator(
    flags: Namespace, held_out: FittingData | None, settings: Settings
) -> Calibrator | None:
    if held_out is None:
        if asked := [name for name in _FLAGS_THAT_FIT if getattr(flags, name)]:
            remedy = "Give --validation FILE or --split"
            if flags.load_calibrator:
                remedy += " in place of --load_calibrator"
            raise InputError(f"--{asked[0]} needs data to fit on. {remedy}.")
        if flags.load_calibrator and not flags.load_calibrator.is_file():
            raise InputError(f"There is no calibrator file {flags.load_calibrator}.")
        return flags.load_calibrator and calibrators.load(flags.load_calibrator)
    if flags.target_risk and not held_out.unseen:
        raise InputError(
            "--target_risk needs data that training never saw, and this run set none aside: a "
            "method may learn from its validation split. Train with --config.data.calibration_size"
            "=N, or use --split to fit on part of the test split."
        )
    calibrator = analysis.fit_calibrator(
        held_out.saved,
        flags.calibrator,
        objective=flags.objective or held_out.objective,
        top_label=flags.top_label,
        num_bins=settings.num_bins,
    )
    if not flags.target_risk:
        return calibrator
    top = held_out.saved.sample.top
    cutoff = calibrators.fit_cutoff(
        top.confidence, top.correct, target_risk=flags.target_risk, level=settings.level
    )
    return dataclasses.replace(calibrator, cutoff=cutoff)


def _audit_paragraphs(held_out: FittingData | None, record: Json, settings: Settings) -> list[str]:
    paragraphs = [
        display.metrics_table(record, settings.level),
        f"Raw: {printable(record['verdict'])}",
    ]
    size = len(held_out.saved.labels) if held_out else 0
    if "calibrator" in record:
        line = f"Calibrator: {record['calibrator']}"
        line += f" {record['temperature']:.4g}" if "temperature" in record else ""
        line += f", fitted on {size:,} rows of {printable(held_out.saved.name)}" if held_out else ""
        line += "" if record.get("converged", True) else " (the fit found no optimum)"
        paragraphs.append(
            f"{line}.\nWith it, calibrated: {printable(record['calibrated_verdict'])}"
        )
    paragraphs += map(printable, record["notes"])
    if "target_risk" in record:
        risk, level = (f"{100 * record[key]:g}%" for key in ("target_risk", "cutoff_level"))
        if record["cutoff"] is None:
            needed = rows_needed(record["target_risk"], settings.level)
            paragraphs.append(
                f"No cut-off keeps the error under {risk} with {level} confidence. That takes at "
                f"least {needed:,} confident rows with no error, and there were {size:,} in all."
            )
        else:
            error = display.format_metric("accepted_error", record["accepted_error"])
            paragraphs.append(
                f"Accept a raw confidence above {record['cutoff']!r}, and ask a person about the "
                f"rest.\nWith {level} confidence, at most {risk} of accepted raw predictions are "
                "wrong, over all classes together.\n"
                f"On the scored rows it accepts {record['coverage']:.2%}, with an error of {error}."
            )
    if "per_class" in record:
        paragraphs += display.class_tables(record["per_class"])
    return paragraphs


def _show(flags: Namespace, record: Json, paragraphs: list[str]) -> None:
    warn(record.get("warnings", ()))
    print(_files.to_json(record).strip() if flags.json else "\n\n".join(paragraphs))
