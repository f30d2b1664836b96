"""Audit the calibration of a file of predictions, or of a run."""

import argparse
from pathlib import Path

from calib_jax.cli import audit_flags
from calib_jax.cli.console import Console
from calib_jax.errors import InputError

_CALIBRATORS = [
    "temperature",
    "vector",
    "histogram",
    "beta",
    "isotonic",
    "biased_temperature",
    "svs",
    "sms",
    "auto",
]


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
    add(
        "--per_class",
        action="store_true",
        help="Also report the metrics of each class, and the confusion matrix.",
    )
    add("--plot", type=Path, metavar="OUT", help="Save the plots as a .png, .svg or .pdf file.")
    add(
        "--group_column",
        metavar="NAME",
        help="Also audit each value of this column, such as a site.",
    )
    for side, example in (("above", "ece=0.05"), ("below", "accuracy=0.9")):
        add(
            f"--fail_{side}",
            action="append",
            default=[],
            metavar="METRIC=VALUE",
            help=f"Exit with status 3 if this result is {side} the value, as in {example}. Write "
            "groups/METRIC to check every group. It may be repeated.",
        )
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
        choices=_CALIBRATORS,
        help="Choose the calibrator to fit. With auto, cross-validation chooses. The default is "
        "temperature, biased_temperature with --prior, or isotonic if the file has only the top "
        "label's confidence.",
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
    audit_flags.configure_sets(group)
    add(
        "--prior",
        metavar="PRIOR",
        help="Audit and calibrate for other class frequencies. Give them (0.98,0.02 or ill=0.02), "
        "a file of unlabelled predictions to estimate them from, or 'estimate' to do so from FILE.",
    )
    add(
        "--decision_threshold",
        metavar="RULE",
        help="With two classes, report the sensitivity, specificity and precision at a threshold. "
        "Give a probability; a target (sensitivity=0.95, specificity=0.9 or precision=0.8); or the "
        "costs of a false positive and a false negative (costs=1,20).",
    )
    add(
        "--save_calibrator",
        type=Path,
        metavar="JSON",
        help="Save the fitted calibrator, with any prior, cut-off, sets and threshold, to this "
        "file.",
    )


def run(flags: argparse.Namespace, others: list[str], console: Console) -> int:
    if len(flags.files) > 1 and not flags.ensemble:
        raise InputError(
            "Give one FILE, add --ensemble to average several, or use calib-jax compare."
        )
    if flags.validation and len(flags.validation) != len(flags.files):
        raise InputError(
            "Give one --validation file for each FILE, in the same order, after the FILEs."
        )
    audit_flags.require_suffix("--plot", flags.plot, ".png", ".svg", ".pdf")
    audit_flags.require_suffix("--save_calibrator", flags.save_calibrator, ".json")
    options, settings = audit_flags.parse(flags, others)

    from calib_jax.audit import commands

    return commands.evaluate(flags, options, settings)
