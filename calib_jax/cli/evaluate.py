"""Audit the calibration of a file of predictions, or of a run."""

import argparse
from pathlib import Path

from calib_jax import _checks
from calib_jax.cli import audit_flags
from calib_jax.errors import InputError

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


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
    add("--per_class", action="store_true", help="Also report the metrics of each class.")
    add("--plot", type=Path, metavar="OUT", help="Save the plots as a .png, .svg or .pdf file.")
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
    add(
        "--split",
        nargs="?",
        type=float,
        const=0.5,
        metavar="FRACTION",
        help="Fit on this fraction of each class of FILE (default: 0.5), and score the rest.",
    )
    add("--load_calibrator", type=Path, metavar="JSON", help="Apply a saved calibrator.")
    audit_flags.configure_validation_labels(group)
    add = group.add_argument
    add(
        "--calibrator",
        choices=["temperature", "vector", "histogram", "beta", "isotonic"],
        help="Choose the calibrator to fit. The default is temperature, or isotonic if the file "
        "has only the top label's confidence.",
    )
    add(
        "--objective",
        choices=["nll", "ece"],
        help="Choose what the temperature minimises (default: nll, or the run's own objective).",
    )
    add(
        "--top_label",
        action="store_true",
        help="Fit one curve to the top probability, instead of one for each class.",
    )
    add(
        "--target_risk",
        type=float,
        metavar="RISK",
        help="Find a confidence cut-off above which the error rate is at most RISK.",
    )
    add(
        "--save_calibrator",
        type=Path,
        metavar="JSON",
        help="Save the fitted calibrator, and any cut-off, to this file.",
    )
    parser.set_defaults(run=run)


def run(flags: argparse.Namespace, others: list[str]) -> None:
    if len(flags.files) > 1 and not flags.ensemble:
        raise InputError(
            "Give one FILE, add --ensemble to average several, or use calib-jax compare."
        )
    if flags.validation and len(flags.validation) != len(flags.files):
        raise InputError(
            "Give one --validation file for each FILE, in the same order, after the FILEs."
        )
    if flags.plot and flags.plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise InputError(
            f"--plot must end in one of {', '.join(_PLOT_SUFFIXES)}, got {flags.plot}."
        )
    if flags.save_calibrator and flags.save_calibrator.suffix.lower() != ".json":
        raise InputError(f"--save_calibrator must end in .json, got {flags.save_calibrator}.")
    for name in ("split", "target_risk"):
        if getattr(flags, name) is not None:
            _checks.number(f"--{name}", getattr(flags, name), above=0, below=1)
    options, settings = audit_flags.parse(flags, others)

    from calib_jax.audit import commands

    commands.evaluate(flags, options, settings)
