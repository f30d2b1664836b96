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

_MOST_BINS = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print one JSON object and nothing else")
    add("--num_bins", type=int, default=15, metavar="N", help="default: 15")
    add("--threshold", type=float, default=0.6, help="TECE's least confidence (default: 0.6)")
    add(
        "--level", type=float, default=0.95, help="of intervals, tests and cut-offs (default: 0.95)"
    )
    add("--seed", type=int, default=0, help="of the simulations and of --split (default: 0)")
    configure_reading(parser)


def configure_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("where the file doesn't say").add_argument
    add("--labels", metavar="NPY", help="the true labels, if they are in a file of their own")
    add(
        "--kind",
        choices=["logits", "probs"],
        help="what the scores are if their name doesn't say, or which of the two to use",
    )
    add("--class_names", type=_names, metavar="A,B,...", help="in column order")
    add(
        "--labels_are",
        choices=["names", "positions"],
        help="whether numeric labels are the classes' names, or their positions from 0",
    )
    add(
        "--positive_class",
        metavar="NAME",
        help="of two classes, the one that a single probability is for and the verdict leads with",
    )
    for role in ("label", "prediction", "confidence"):
        add(f"--{role}_column", metavar="NAME")
    for role in ("logit", "prob"):
        add(
            f"--{role}_columns",
            type=_names,
            metavar="A,B,...",
            help="names, or a pattern like 'z*'",
        )
    add("--sheet", metavar="NAME", help="the sheet of a workbook that has several of predictions")
    add(
        "--limit_factor",
        type=float,
        default=1.0,
        metavar="FACTOR",
        help="multiply the limits on a file's rows, classes, values, text and nesting by this",
    )


def configure_validation_labels(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--validation_labels", metavar="NPY", help="the labels that go with an .npy of validation"
    )


def refuse(others: list[str]) -> None:
    if others:
        raise InputError(f"Unexpected argument {others[0]!r}. See --help.")


def parse(flags: argparse.Namespace, others: list[str]) -> tuple["ReadOptions", "Settings"]:
    refuse(others)
    _checks.integer("--num_bins", flags.num_bins, at_least=1, at_most=_MOST_BINS)
    _checks.number("--threshold", flags.threshold, at_least=0, at_most=1)
    _checks.number("--level", flags.level, above=0, below=1)
    _checks.integer("--seed", flags.seed, at_least=0, below=2**32)

    from calib_jax.audit.analysis import Settings

    return read_options(flags), Settings(**_values(flags, Settings))


def read_options(flags: argparse.Namespace) -> "ReadOptions":
    from calib_jax.audit.read_options import ReadOptions

    _checks.number("--limit_factor", flags.limit_factor, above=0, at_most=1e6)
    return ReadOptions(**_values(flags, ReadOptions))


def _values(flags: argparse.Namespace, record: type) -> dict:
    return {field.name: getattr(flags, field.name) for field in dataclasses.fields(record)}


def _names(text: str) -> list[str]:
    try:
        return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]
    except csv.Error:
        raise argparse.ArgumentTypeError(
            f"put double quotes around any name that holds a line break, got {text!r:.200}"
        ) from None
