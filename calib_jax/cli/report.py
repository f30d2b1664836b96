"""Write a study's report.html: its table and its figures, on one offline page."""

import argparse

from calib_jax._text import printable
from calib_jax.cli import table


def configure(parser: argparse.ArgumentParser) -> None:
    table.configure_rows(parser, "a sweep's --output_dir")
    parser.set_defaults(run=run)


def run(flags: argparse.Namespace, others: list[str]) -> None:
    from calib_jax.studies import page

    found = table.read_figures(flags, others)
    print(printable(f"Report: {page.write_report(flags.study_dir, found, flags.baseline)}"))
