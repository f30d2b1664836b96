"""Test whether two models differ on the same examples, as each would be served."""

import argparse
from pathlib import Path

from calib_jax._utils.text import warn
from calib_jax.cli import audit_flags
from calib_jax.cli.console import Console


def configure(parser: argparse.ArgumentParser) -> None:
    for name in ("a", "b"):
        parser.add_argument(
            name,
            type=Path,
            metavar=name.upper(),
            help=f"Read model {name.upper()}'s predictions from this file or run directory.",
        )
    parser.add_argument(
        "--fail_if_worse",
        action="append",
        metavar="METRIC",
        help="Exit with status 3 if B, as it would be served, is clearly worse than A in this "
        "metric, such as nll, accuracy or coverage. It may be repeated.",
    )
    audit_flags.configure(parser)
    group = parser.add_argument_group("calibration (two runs bring their own held-out data)")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--validation",
        nargs=2,
        type=Path,
        metavar=("VA", "VB"),
        help="Fit each model's calibrator on its own held-out predictions.",
    )
    audit_flags.configure_split(add, "Score every row by a fit on this fraction of the rows")
    add(
        "--load_calibrator",
        nargs=2,
        type=Path,
        metavar=("JSON_A", "JSON_B"),
        help="Apply each model's saved calibrator.",
    )
    audit_flags.configure_fitting(group)


def run(flags: argparse.Namespace, others: list[str], console: Console) -> int:
    options, settings = audit_flags.parse(flags, others)

    from calib_jax._utils import output_files
    from calib_jax._utils.output_files import PAGE, Output
    from calib_jax.audit.api import from_options
    from calib_jax.audit.comparison import Models, compare
    from calib_jax.audit.reports import comparison_text
    from calib_jax.audit.request import Request

    models = Models([flags.a, flags.b], flags.validation or (), flags.load_calibrator or ())
    request = from_options(Request, vars(flags) | {"load_calibrator": None})
    inputs = audit_flags.input_paths(flags, [flags.a, flags.b])
    if flags.report:
        output_files.require_replaceable(flags.report, PAGE, inputs)
    comparison = compare(models, flags.fail_if_worse, request, options, settings)
    if flags.report:
        from calib_jax.audit.reports import comparison_page

        provenance = audit_flags.provenance(flags, [flags.a, flags.b])
        page = comparison_page.render(comparison, provenance, console.with_flags)
        output_files.write(Output(flags.report, PAGE, page), inputs=inputs)
    record = comparison_text.results(comparison)
    warn(record["warnings"])
    record["warnings"] = list(map(console.with_flags, record["warnings"]))
    text = comparison_text.as_text(comparison, console.with_flags)
    audit_flags.print_results(flags, record, text)
    return audit_flags.exit_status(record, console)
