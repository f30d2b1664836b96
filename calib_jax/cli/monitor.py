"""Check a model's later predictions for drift, and estimate their accuracy without labels."""

import argparse
from pathlib import Path

from calib_jax._utils.text import warn
from calib_jax.cli import audit_flags
from calib_jax.cli.console import Console

_ALARM = 3  # the exit status


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "reference",
        type=Path,
        metavar="REFERENCE",
        help="Read labelled, held-out predictions from this file, or a run's on its test split.",
    )
    add(
        "new",
        type=Path,
        metavar="NEW",
        help="Read the same model's later predictions from this file: raw, or the output of apply "
        "or predict. They need no labels.",
    )
    add("--time_column", metavar="NAME", help="Divide NEW into periods by this column of dates.")
    add("--period", help="Use periods of an hour, day (the default), week, month or year.")
    add("--date_order", help="Read a date such as 03/04/26 as dmy, mdy or ymd.")
    add(
        "--load_calibrator",
        type=Path,
        metavar="JSON",
        help="Apply the rule that is in use, and check its guarantee on any labels of NEW.",
    )
    add("--labels", metavar="FILE", help="Join late labels to NEW, from a table of IDs and labels.")
    add("--label_column", metavar="NAME", help="Read the true labels from this column.")
    add("--reference_labels", metavar="FILE", help="Read the labels of REFERENCE from this file.")
    add("--cluster_column", metavar="NAME", help="Treat rows that share this value as dependent.")
    add("--weight_column", metavar="NAME", help="Weight each row of REFERENCE by this column.")
    add(
        "--min_drift",
        type=float,
        metavar="SIZE",
        help="Raise an alarm only for a drift that is clearly above this size, such as 0.05.",
    )
    add("--level", type=float, help="Set the chance of no false alarm (default: 0.95).")
    add(
        "--fail_on_drift",
        action="store_true",
        help="Exit with status 3 if any period has drifted, or the guarantee is broken.",
    )
    add("--json", action="store_true", help="Print one JSON object and nothing else.")
    add("--report", type=Path, metavar="HTML", help="Also write the results as one offline page.")
    audit_flags.configure_reading(parser, has_labels=False)


def run(flags: argparse.Namespace, others: list[str], console: Console) -> int:
    audit_flags.refuse(others)
    audit_flags.require_suffix("--report", flags.report, ".html", ".htm")

    from calib_jax._utils import output_files
    from calib_jax.audit.api import from_options
    from calib_jax.monitor.findings import monitor
    from calib_jax.monitor.reports import text
    from calib_jax.monitor.request import MonitorRequest

    request, options = from_options(MonitorRequest, vars(flags)), audit_flags.read_options(flags)
    scored = [flags.reference, flags.new]
    if flags.report:
        inputs = audit_flags.input_paths(flags, scored)
        output_files.require_replaceable(flags.report, output_files.PAGE, inputs)
    findings = monitor(flags.reference, flags.new, request, options)
    if flags.report:
        from calib_jax.monitor.reports import page

        provenance = audit_flags.provenance(flags, scored)
        content = page.render(findings, provenance, console.with_flags)
        output_files.write(output_files.Output(flags.report, output_files.PAGE, content))
    warn(findings.record["warnings"])
    record = findings.record | {"warnings": [*map(console.with_flags, findings.record["warnings"])]}
    audit_flags.print_results(flags, record, text.as_text(findings, console.with_flags))
    return _ALARM if flags.fail_on_drift and findings.has_alarm else 0
