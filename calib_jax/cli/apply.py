"""Calibrate new predictions, which need no labels, with a saved calibrator."""

import argparse
import sys
from pathlib import Path

from calib_jax.cli import audit_flags
from calib_jax.cli.console import Console


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("calibrator", type=Path, metavar="CALIBRATOR", help="Use this file from --save_calibrator.")
    add(
        "predictions",
        nargs="+",
        type=Path,
        metavar="PREDICTIONS",
        help="Read the same model's raw predictions from this file, in any format that evaluate "
        "reads. For an ensemble's calibrator, give each member's file.",
    )
    add(
        "--output",
        type=Path,
        metavar="FILE",
        help="Write this .csv, .jsonl or .parquet file. The default is to print CSV.",
    )
    audit_flags.configure_reading(parser, has_labels=False)


def run(flags: argparse.Namespace, others: list[str], console: Console) -> None:
    audit_flags.refuse(others)
    audit_flags.require_suffix("--output", flags.output, ".csv", ".jsonl", ".parquet")

    from calib_jax._utils import output_files
    from calib_jax.audit import calibrated_table
    from calib_jax.predictions.tables import writers

    options = audit_flags.read_options(flags)
    columns = calibrated_table.apply(flags.calibrator, flags.predictions, options)
    if flags.output:
        output = calibrated_table.as_output(columns, flags.output, options.limit_factor)
        output_files.write(output, inputs=[flags.calibrator, *flags.predictions])
    else:
        sys.stdout.writelines(writers.csv_blocks(columns, is_for_a_terminal=sys.stdout.isatty()))
