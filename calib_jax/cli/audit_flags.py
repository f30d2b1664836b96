"""The flags that the commands on saved predictions share."""

import argparse
import csv
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calib_jax._utils.text import printable
from calib_jax.cli.console import Console
from calib_jax.errors import InputError

if TYPE_CHECKING:
    from calib_jax._utils.provenance import Provenance
    from calib_jax.audit.request import Settings
    from calib_jax.predictions.readers.options import ReadOptions

_LIMIT_FAILED = 3  # the exit status


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="Print one JSON object and nothing else.")
    add("--num_bins", type=int, metavar="N", help="Use this many confidence bins (default: 15).")
    add("--threshold", type=float, help="TECE ignores confidences below this (default: 0.6).")
    add("--level", type=float, help="Set the confidence level of every result (default: 0.95).")
    add("--seed", type=int, help="Seed the simulations and any random split (default: 0).")
    add("--report", type=Path, metavar="HTML", help="Also write the results as one offline page.")
    add("--weight_column", metavar="NAME", help="Weight each row by this column.")
    add("--cluster_column", metavar="NAME", help="Treat rows that share this value as dependent.")
    configure_reading(parser)


def configure_reading(parser: argparse.ArgumentParser, *, has_labels: bool = True) -> None:
    add = parser.add_argument_group("how to read an ambiguous file").add_argument
    names: dict[str, Any] = {"type": _parse_names, "metavar": "A,B,..."}
    if has_labels:
        add("--label_column", metavar="NAME", help="Read the true labels from this column.")
        add("--labels", metavar="FILE", help="Read them from an .npy or a table of IDs and labels.")
    add(
        "--id_column",
        metavar="NAME",
        help="Identify each row by this column, or by none. The default is a column with a name "
        "such as path or id.",
    )
    add("--num_members", type=int, metavar="N", help="Say that a file averages this many models.")
    add("--kind", help="Say whether the scores are logits or probs, or which of the two to use.")
    add("--class_names", **names, help="Name the classes, in the order of the score columns.")
    add("--labels_are", help="Say whether numeric labels are class names or positions from 0.")
    add(
        "--positive_class",
        metavar="NAME",
        help="With two classes, name the positive one. A single probability refers to it, and the "
        "verdict reports it first.",
    )
    add("--prediction_column", metavar="NAME", help="Read the predicted labels from this column.")
    add("--confidence_column", metavar="NAME", help="Read their probabilities from this column.")
    add("--logit_columns", **names, help="Read logits from these columns, or a pattern like 'z*'.")
    add("--prob_columns", **names, help="Read probabilities from these columns, or a pattern.")
    add("--sheet", metavar="NAME", help="Read this sheet of an Excel workbook.")
    add("--limit_factor", type=float, metavar="FACTOR", help="Multiply every size limit by this.")


def configure_split(add: Callable[..., Any], purpose: str) -> None:
    text = f"{purpose} (default: 0.5), with the classes in proportion."
    add("--split", nargs="?", type=float, const=0.5, metavar="FRACTION", help=text)


def configure_fitting(parser: argparse._ActionsContainer) -> None:
    configure_validation_labels(parser)
    add = parser.add_argument
    add(
        "--calibrator",
        metavar="KIND",
        help="Choose the calibrator to fit, such as vector or beta; docs/evaluate.md lists them "
        "all. With auto, cross-validation chooses. The default is temperature, biased_temperature "
        "with --prior, or isotonic if the file has only the top label's confidence.",
    )
    add("--objective", help="Fit the temperature to nll or ece (default: nll, or the run's own).")
    add("--top_label", action="store_true", help="Fit one curve, to the top probability alone.")
    add("--target_risk", type=float, metavar="RISK", help="Find a cut-off with at most this error.")
    configure_sets(parser)
    configure_unfamiliar_rate(parser)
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


def configure_validation_labels(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--validation_labels",
        metavar="FILE",
        help="Read the labels of the validation file from here, as --labels does.",
    )


def refuse(others: list[str]) -> None:
    if others:
        raise InputError(f"Unexpected argument {others[0]!r}. See --help.")


def require_suffix(flag: str, path: Path | None, *suffixes: str) -> None:
    if path and path.suffix.lower() not in suffixes:
        choices = suffixes[0] if len(suffixes) == 1 else f"one of {', '.join(suffixes)}"
        raise InputError(f"{flag} must end in {choices}, got {path}.")


def parse(flags: argparse.Namespace, others: list[str]) -> tuple["ReadOptions", "Settings"]:
    refuse(others)
    require_suffix("--report", flags.report, ".html", ".htm")

    from calib_jax.audit.api import from_options
    from calib_jax.audit.request import Settings

    return read_options(flags), from_options(Settings, vars(flags))


def read_options(flags: argparse.Namespace) -> "ReadOptions":
    from calib_jax.audit.api import from_options
    from calib_jax.predictions.readers.options import ReadOptions

    return from_options(ReadOptions, vars(flags))


def input_paths(flags: argparse.Namespace, scored: list[Path]) -> list[Path]:
    from calib_jax.audit import inputs

    return [path for _, path in inputs.named({"scored": scored}, vars(flags))]


def provenance(flags: argparse.Namespace, scored: list[Path]) -> "Provenance":
    from calib_jax._utils.provenance import Provenance
    from calib_jax.audit import inputs

    return Provenance.now(flags.command_line, inputs.hashes({"scored": scored}, vars(flags)))


def print_results(flags: argparse.Namespace, record: dict[str, Any], text: str) -> None:
    from calib_jax._utils.storage import to_json

    print(to_json(record).strip() if flags.json else text)
    if flags.report and not flags.json:
        print(f"\nReport: {printable(str(flags.report))}")


def exit_status(record: dict[str, Any], console: Console) -> int:
    for failure in record.get("failures", ()):
        console.show(f"failed: {failure}", is_error=True)
    return _LIMIT_FAILED if record.get("failures") else 0


def configure_unfamiliar_rate(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--unfamiliar_rate",
        type=float,
        metavar="RATE",
        help="Flag the images that are unlike a run's training images, so that at most this "
        "fraction of familiar ones is flagged (default: 0.05; 0 turns it off).",
    )


def configure_sets(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add(
        "--coverage",
        type=float,
        metavar="RATE",
        help="Make prediction sets, which hold the true class at this rate, such as 0.9.",
    )
    add(
        "--per_class_coverage",
        nargs="?",
        type=float,
        const=True,
        metavar="RATE",
        help="Guarantee the coverage for each class, not only over all of them (default: 0.9).",
    )
    add(
        "--set_score",
        help="Choose how the sets are built. The default, lac, gives the smallest. With aps and "
        "raps, the coverage is more even between easy and hard examples.",
    )


def _parse_names(text: str) -> list[str]:
    try:
        return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]
    except csv.Error:
        raise argparse.ArgumentTypeError(
            f"put double quotes around any name that holds a line break, got {text!r:.200}"
        ) from None
