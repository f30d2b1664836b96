"""Audit the calibration of a file of predictions, or of a run."""

import argparse
from pathlib import Path

from calib_jax._utils.text import warn
from calib_jax.cli import audit_flags
from calib_jax.cli.console import Console
from calib_jax.errors import InputError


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
    audit_flags.configure_split(add, "Score the rest of FILE by a fit on this fraction of it")
    add("--load_calibrator", type=Path, metavar="JSON", help="Apply a saved calibrator.")
    audit_flags.configure_fitting(group)
    add = group.add_argument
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
    inputs = audit_flags.input_paths(flags, flags.files)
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

        provenance = audit_flags.provenance(flags, flags.files)
        page = audit_page.render(findings, provenance, console.with_flags)
        outputs.append(Output(flags.report, PAGE, page))
    output_files.write(*outputs, inputs=inputs)
    warn(record["warnings"])
    for key in ("warnings", "notes"):
        record[key] = list(map(console.with_flags, record[key]))
    if "calibrated_verdict" in record:
        record["calibrated_verdict"] = console.with_flags(record["calibrated_verdict"])
    audit_flags.print_results(flags, record, paragraphs.as_text(findings, console.with_flags))
    status = audit_flags.exit_status(record, console)
    if status and flags.save_calibrator:
        warn([f"A limit failed, so the calibrator was not saved to {flags.save_calibrator}."])
    return status
