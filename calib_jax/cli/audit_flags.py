"""The flags that the commands on saved predictions share."""

import argparse
import csv
import dataclasses
from typing import TYPE_CHECKING

from calib_jax import _checks
from calib_jax.errors import InputError

if TYPE_CHECKING:
    from calib_jax.audit.analysis import Settings
    from calib_jax.audit.read_options import ReadOptions

_MAX_BINS = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="Print one JSON object and nothing else.")
    add(
        "--num_bins",
        type=int,
        default=15,
        metavar="N",
        help="Use this many confidence bins (default: 15).",
    )
    add(
        "--threshold",
        type=float,
        default=0.6,
        help="The thresholded ECE (TECE) ignores predictions below this confidence (default: 0.6).",
    )
    add(
        "--level",
        type=float,
        default=0.95,
        help="Set the confidence level of intervals, tests and cut-offs (default: 0.95).",
    )
    add(
        "--seed",
        type=int,
        default=0,
        help="Set the random seed of the simulations and of --split (default: 0).",
    )
    configure_reading(parser)


def configure_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how to read an ambiguous file").add_argument
    add("--labels", metavar="NPY", help="Read the true labels from this separate .npy file.")
    add(
        "--kind",
        choices=["logits", "probs"],
        help="Say whether the scores are logits or probabilities, if their name doesn't show it or "
        "the file has both.",
    )
    add(
        "--class_names",
        type=_parse_names,
        metavar="A,B,...",
        help="Name the classes, in the order of the score columns.",
    )
    add(
        "--labels_are",
        choices=["names", "positions"],
        help="Say whether numeric labels are the classes' names or their positions from 0.",
    )
    add(
        "--positive_class",
        metavar="NAME",
        help="With two classes, name the positive one. A single probability refers to it, and the "
        "verdict reports it first.",
    )
    for role, content in (
        ("label", "true labels"),
        ("prediction", "predicted labels"),
        ("confidence", "probability of each predicted label"),
    ):
        add(f"--{role}_column", metavar="NAME", help=f"Read the {content} from this column.")
    for role, content in (("logit", "logits"), ("prob", "probabilities")):
        add(
            f"--{role}_columns",
            type=_parse_names,
            metavar="A,B,...",
            help=f"Read the {content} from these columns. Give their names or a pattern like 'z*'.",
        )
    add("--sheet", metavar="NAME", help="Read this sheet of an Excel workbook.")
    add(
        "--limit_factor",
        type=float,
        default=1.0,
        metavar="FACTOR",
        help="Multiply the limits on a file's rows, classes, values, text and nesting by this.",
    )


def configure_validation_labels(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--validation_labels",
        metavar="NPY",
        help="Read the labels of a validation .npy from this file.",
    )


def refuse(others: list[str]) -> None:
    if others:
        raise InputError(f"Unexpected argument {others[0]!r}. See --help.")


def parse(flags: argparse.Namespace, others: list[str]) -> tuple["ReadOptions", "Settings"]:
    refuse(others)
    _checks.integer("--num_bins", flags.num_bins, at_least=1, at_most=_MAX_BINS)
    _checks.number("--threshold", flags.threshold, at_least=0, at_most=1)
    _checks.number("--level", flags.level, above=0, below=1)
    _checks.integer("--seed", flags.seed, at_least=0, below=2**32)

    from calib_jax.audit.analysis import Settings

    return read_options(flags), Settings(**_field_values(flags, Settings))


def read_options(flags: argparse.Namespace) -> "ReadOptions":
    from calib_jax.audit.read_options import ReadOptions

    _checks.number("--limit_factor", flags.limit_factor, above=0, at_most=1e6)
    return ReadOptions(**_field_values(flags, ReadOptions))


def _field_values(flags: argparse.Namespace, record: type) -> dict:
    return {field.name: getattr(flags, field.name) for field in dataclasses.fields(record)}


def _parse_names(text: str) -> list[str]:
    try:
        return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]
    except csv.Error:
        raise argparse.ArgumentTypeError(
            f"put double quotes around any name that holds a line break, got {text!r:.200}"
        ) from None
