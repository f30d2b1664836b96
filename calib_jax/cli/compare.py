"""Test whether two models differ, on the same examples."""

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
    audit_flags.configure(parser)


def run(flags: argparse.Namespace, others: list[str], console: Console) -> None:
    options, settings = audit_flags.parse(flags, others)

    from calib_jax._utils import output_files
    from calib_jax.audit.comparison import compare
    from calib_jax.audit.reports import comparison_text

    comparison = compare(flags.a, flags.b, options, settings)
    if flags.report:
        from calib_jax.audit.reports import comparison_page

        origin = audit_flags.origin(flags, [flags.a, flags.b])
        page = comparison_page.render(comparison, origin, console.with_flags)
        output = output_files.Output(flags.report, output_files.PAGE, page)
        output_files.write(output, inputs=filter(None, [flags.a, flags.b, flags.labels]))
    warn(comparison.warnings)
    text = comparison_text.as_text(comparison, console.with_flags)
    audit_flags.print_results(flags, comparison.record, text)
