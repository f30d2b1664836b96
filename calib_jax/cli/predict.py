"""Classify image files with a finished run, with calibrated probabilities."""

import argparse
from typing import Any

from calib_jax._utils import checks
from calib_jax.cli import audit_flags, process
from calib_jax.cli.console import Console
from calib_jax.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_dir", metavar="RUN", help="Use the model in this run directory.")
    add(
        "images",
        nargs="+",
        metavar="IMAGES",
        help="Classify these image files, the images under these folders, or those that one "
        "manifest lists.",
    )
    add(
        "--format",
        choices=["table", "csv"],
        default="table",
        help="Print a table (the default), or CSV with the probability of every class.",
    )
    configure_guarantees(parser)
    add(
        "--skip_unreadable",
        action="store_true",
        help="List unreadable files and skip them, instead of stopping.",
    )
    add(
        "--max_image_pixels",
        type=int,
        metavar="N",
        help="Refuse images with more pixels than this (default: the run's data.max_image_pixels).",
    )


def configure_guarantees(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that `predict` and `export` have in common."""
    add = parser.add_argument
    add(
        "--target_risk",
        type=float,
        metavar="RISK",
        help="Fit a confidence cut-off, above which the error rate is at most RISK. Images "
        "below it are for a person to review.",
    )
    add(
        "--level",
        type=float,
        default=0.95,
        help="Set the confidence level of the --target_risk guarantee (default: 0.95).",
    )
    audit_flags.configure_sets(parser)


def read_guarantees(flags: argparse.Namespace) -> dict[str, Any]:
    """Checks those flags, and returns them as keywords for `classify` or `export_run`."""
    from calib_jax.audit.api import from_options
    from calib_jax.audit.request import Request

    checks.number("--level", flags.level, above=0, below=1)
    request = from_options(Request, vars(flags))
    return {
        "target_risk": flags.target_risk,
        "level": flags.level,
        "coverage": request.set_coverage,
        "per_class_coverage": bool(request.per_class_coverage),
        "set_score": request.set_score or "lac",
    }


def run(flags: argparse.Namespace, others: list[str], console: Console) -> None:
    if others:
        raise InputError(f"Unexpected argument {others[0]!r}. Give the IMAGES together, after RUN.")
    process.set_up()
    guarantees = read_guarantees(flags)

    from calib_jax.cli import prediction_table
    from calib_jax.evaluation.classification import classify
    from calib_jax.experiment import load
    from calib_jax.runs.stored_run import StoredRun

    stored = StoredRun.open(flags.run_dir)
    predictor = load(flags.run_dir, max_image_pixels=flags.max_image_pixels)
    result = classify(
        stored, predictor, flags.images, skip_unreadable=flags.skip_unreadable, **guarantees
    )
    render = prediction_table.as_csv if flags.format == "csv" else prediction_table.as_table
    print(render(result), end="")
