"""Audit the calibration of a file of predictions, or of a run."""

import argparse
from pathlib import Path

from calib_jax._utils.text import warn
from calib_jax.cli import audit_flags
from calib_jax.cli.console import Console
from calib_jax.errors import InputError

_LIMIT_FAILED = 3  # the exit status


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="Read predictions from a run directory, or from a CSV, TSV, JSON, JSON Lines, "
        "Parquet, .xlsx, .npz or .npy file.",
    )
    add("--ensemble", action="store_true", help="Average the probabilities of several FILEs.")
    add("--per_class", action="store_true", help="Add each class's metrics and a confusion matrix.")
    add("--plot", type=Path, metavar="OUT", help="Save the plots as a .png, .svg or .pdf file.")
    add("--group_column", metavar="NAME", help="Also audit each value of this column.")
    for side, example in (("above", "ece=0.05"), ("below", "accuracy=0.9")):
        add(
            f"--fail_{side}",
            action="append",
            metavar="METRIC=VALUE",
            help=f"Exit with status 3 if this result is {side} the value, as in {example}. Write "
            "groups/METRIC to check every group. It may be repeated.",
        )
    audit_flags.configure(parser)
    group = parser.add_argument_group("calibration (a run brings its own held-out data)")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--validation",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="Fit a calibrator on these predictions. Give one file for each FILE.",
    )
    add(
        "--split",
        nargs="?",
        type=float,
        const=0.5,
        metavar="FRACTION",
        help="Fit on this fraction of each class of FILE (default: 0.5), and score the rest.",
    )
    add("--load_calibrator", type=Path, metavar="JSON", help="Apply a saved calibrator.")
    audit_flags.configure_validation_labels(group)
    add = group.add_argument
    add(
        "--calibrator",
        metavar="KIND",
        help="Choose the calibrator to fit, such as vector or beta; docs/evaluate.md lists them "
        "all. With auto, cross-validation chooses. The default is temperature, biased_temperature "
        "with --prior, or isotonic if the file has only the top label's confidence.",
    )
    add("--objective", help="Fit the temperature to nll or ece (default: nll, or the run's own).")
    add("--top_label", action="store_true", help="Fit one curve, to the top probability alone.")
    add("--target_risk", type=float, metavar="RISK", help="Find a cut-off with at most this error.")
    audit_flags.configure_sets(group)
    add(
        "--prior",
        metavar="PRIOR",
        help="Audit and calibrate for other class frequencies. Give them (0.98,0.02 or ill=0.02), "
        "a file of unlabelled predictions to estimate them from, or 'estimate' to do so from FILE.",
    )
    add(
        "--decision_threshold",
        metavar="RULE",
        help="With two classes, report the sensitivity, specificity and precision at a threshold. "
        "Give a probability; a target (sensitivity=0.95, specificity=0.9 or precision=0.8); or the "
        "costs of a false positive and a false negative (costs=1,20).",
    )
    add("--save_calibrator", type=Path, metavar="JSON", help="Save everything that was fitted.")


def run(flags: argparse.Namespace, others: list[str], console: Console) -> int:
    if len(flags.files) > 1 and not flags.ensemble:
        raise InputError("Give one FILE, add --ensemble to average them, or use calib-jax compare.")
    if flags.validation and len(flags.validation) != len(flags.files):
        raise InputError(
            "Give one --validation file for each FILE, in the same order, after the FILEs."
        )
    audit_flags.require_suffix("--plot", flags.plot, ".png", ".svg", ".pdf")
    audit_flags.require_suffix("--save_calibrator", flags.save_calibrator, ".json")
    options, settings = audit_flags.parse(flags, others)

    from calib_jax._utils import output_files
    from calib_jax._utils.output_files import CALIBRATOR, PAGE, PLOT, Output
    from calib_jax.audit.api import from_options
    from calib_jax.audit.findings import audit
    from calib_jax.audit.reports import paragraphs
    from calib_jax.audit.request import Request
    from calib_jax.calibrators.base import as_output

    request, validation = from_options(Request, vars(flags)), flags.validation or []
    inputs = [flags.load_calibrator, flags.labels, flags.validation_labels]
    inputs = [*flags.files, *validation, *filter(None, inputs)]
    for path, kind in (flags.save_calibrator, CALIBRATOR), (flags.plot, PLOT), (flags.report, PAGE):
        if path:
            output_files.require_replaceable(path, kind, inputs)
    findings = audit(flags.files, validation, request, options, settings)
    record, outputs = dict(findings.record), []
    if flags.save_calibrator:
        if not (findings.fit.calibrator and findings.fit.fitted_on):
            remedy = "Give --validation=FILE or --split"
            remedy += " in place of --load_calibrator" if flags.load_calibrator else ""
            raise InputError(f"--save_calibrator needs data to fit on. {remedy}.")
        if not record.get("failures"):
            outputs.append(as_output(findings.fit.calibrator, flags.save_calibrator))
    if flags.plot:
        from calib_jax.audit.reports import plots

        outputs.append(
            Output(flags.plot, PLOT, plots.as_file(findings, flags.plot.suffix[1:].lower()))
        )
    if flags.report:
        from calib_jax.audit.reports import audit_page

        origin = audit_flags.origin(flags, flags.files)
        page = audit_page.render(findings, origin, console.with_flags)
        outputs.append(Output(flags.report, PAGE, page))
    output_files.write(*outputs, inputs=inputs)
    warn(record["warnings"])
    for key in ("warnings", "notes"):
        record[key] = list(map(console.with_flags, record[key]))
    if "calibrated_verdict" in record:
        record["calibrated_verdict"] = console.with_flags(record["calibrated_verdict"])
    audit_flags.print_results(flags, record, paragraphs.as_text(findings, console.with_flags))
    if not record.get("failures"):
        return 0
    for failure in record["failures"]:
        console.show(f"failed: {failure}", is_error=True)
    if flags.save_calibrator:
        warn([f"A limit failed, so the calibrator was not saved to {flags.save_calibrator}."])
    return _LIMIT_FAILED
