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
        help="CSV, TSV, JSON, JSON Lines, Parquet, .xlsx, .npz, .npy or a run directory",
    )
    add("--ensemble", action="store_true", help="average the probabilities of several FILEs")
    add("--per_class", action="store_true", help="add a row for each class")
    add("--plot", type=Path, metavar="OUT", help="draw the plots into a .png, .svg or .pdf")
    audit_flags.configure(parser)
    group = parser.add_argument_group("calibration (a run brings its own held-out data)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--validation", nargs="+", type=Path, metavar="FILE", help="fit here; one for each FILE")
    add(
        "--split",
        nargs="?",
        type=float,
        const=0.5,
        metavar="SHARE",
        help="fit on this share of each class of FILE (default: 0.5), and score the rest",
    )
    add("--load_calibrator", type=Path, metavar="JSON", help="apply a saved calibrator")
    audit_flags.configure_validation_labels(group)
    add = group.add_argument
    add(
        "--calibrator",
        choices=["temperature", "vector", "histogram", "beta", "isotonic"],
        help="default: temperature, or isotonic where there is only a confidence",
    )
    add(
        "--objective", choices=["nll", "ece"], help="the temperature's (default: nll, or the run's)"
    )
    add("--top_label", action="store_true", help="fit one curve to the top probability")
    add("--target_risk", type=float, metavar="RISK", help="find a cut-off with at most this error")
    add("--save_calibrator", type=Path, metavar="JSON", help="save it, with any cut-off")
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
