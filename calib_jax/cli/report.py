"""Write a study's report.html: its table and its plots, on one offline page."""

import argparse

from calib_jax._text import printable
from calib_jax.cli import table


def configure(parser: argparse.ArgumentParser) -> None:
    table.configure_rows(parser, "Read the runs in this --output_dir of a sweep.")
    parser.set_defaults(run=run)


def run(flags: argparse.Namespace, others: list[str]) -> None:
    from calib_jax.studies import page

    results = table.read_figures(flags, others)
    print(printable(f"Report: {page.write_report(flags.study_dir, results, flags.baseline)}"))
