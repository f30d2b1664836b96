"""Classify image files with a finished run, with calibrated probabilities."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from calib_jax._utils.text import notify
from calib_jax.cli import audit_flags, process
from calib_jax.cli.console import Console
from calib_jax.errors import InputError

if TYPE_CHECKING:
    from calib_jax.evaluation.predictor import Predictor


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
    configure_rule(parser)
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


def configure_rule(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that `predict` and `export` have in common."""
    add = parser.add_argument
    add(
        "--load_calibrator",
        type=Path,
        metavar="JSON",
        help="Use the rule in this file, from evaluate's --save_calibrator. Without it, the rule "
        "is the one that `evaluate RUN` shows with the flags below.",
    )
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
        help="Set the confidence level of the --target_risk guarantee (default: 0.95).",
    )
    audit_flags.configure_sets(parser)
    audit_flags.configure_unfamiliar_rate(parser)


def run(flags: argparse.Namespace, others: list[str], console: Console) -> None:
    if others:
        raise InputError(f"Unexpected argument {others[0]!r}. Give the IMAGES together, after RUN.")
    process.set_up()

    from calib_jax.audit.api import from_options
    from calib_jax.audit.request import Request, Settings
    from calib_jax.cli.prediction_table import as_table
    from calib_jax.evaluation.classification import classify
    from calib_jax.evaluation.image_answers import as_csv
    from calib_jax.experiment.loader import load, with_audited_rule
    from calib_jax.runs.stored_run import StoredRun

    request, settings = (from_options(kind, vars(flags)) for kind in (Request, Settings))
    stored = StoredRun.open(flags.run_dir)
    predictor = load(flags.run_dir, max_image_pixels=flags.max_image_pixels)
    predictor = with_audited_rule(predictor, stored, request, settings)
    result = classify(stored, predictor, flags.images, skip_unreadable=flags.skip_unreadable)
    for sentence in (_about_calibration(predictor), *predictor.guarantees()):
        notify(sentence)
    print(as_csv(*result) if flags.format == "csv" else as_table(result, predictor.rule), end="")


def _about_calibration(predictor: "Predictor") -> str:
    if not predictor.rule.name:
        return "There is no calibrator, so these probabilities are raw, not calibrated."
    how = f"the calibrator {predictor.calibrator.kind!r}"
    if predictor.temperature:
        biases = " and a bias for each class" if predictor.biases else ""
        how = f"a temperature of {predictor.temperature:.3f}{biases}"
    prior = ", and adjusted to a prior" if predictor.calibrator.prior else ""
    return f"The probabilities are calibrated, by {how}{prior}."
