"""Write a study's report.html: its table and its plots, on one offline page."""

import argparse

from calib_jax.cli import table
from calib_jax.cli.console import Console


def configure(parser: argparse.ArgumentParser) -> None:
    table.configure_rows(parser, "Read the runs in this --output_dir of a sweep.")
    parser.add_argument(
        "--save_plots",
        metavar="FOLDER",
        help="Also save each plot in this folder, as a PDF of the width of a paper's column.",
    )


def run(flags: argparse.Namespace, others: list[str], console: Console) -> None:
    from calib_jax.studies import page

    results = table.read_results(flags, others, for_verdicts=True)
    console.show(f"Report: {page.write_report(flags.study_dir, results, flags.baseline)}")
    if flags.save_plots:
        saved = page.write_plots(flags.study_dir, results, flags.save_plots)
        console.show(f"Saved {len(saved)} plots in {flags.save_plots}")
