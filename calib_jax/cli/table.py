"""Print a study's table: means over seeds, ranks, and gains over a baseline."""

import argparse
from pathlib import Path

from calib_jax._text import warn
from calib_jax.cli import audit_flags, process
from calib_jax.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    configure_rows(parser, "a sweep's --output_dir, or a file from --save_figures")
    add = parser.add_argument
    add("--format", choices=["terminal", "markdown", "latex", "csv"], default="terminal")
    add("--save_figures", metavar="FILE", help="also keep each run's figures, as one JSON file")
    parser.set_defaults(run=run)


def configure_rows(parser: argparse.ArgumentParser, study_help: str) -> None:
    """The flags that the report shares."""
    add = parser.add_argument
    add("study_dir", metavar="DIR", help=study_help)
    add(
        "--metrics",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
        help="the columns, such as accuracy,ece,generated/ece_mean_corrupted",
    )
    add("--baseline", metavar="NAME", help="the variant or row that gains are over")
    add("--ensembles", action="store_true", help="add a row for the ensemble of each row's seeds")
    add(
        "--predictions",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "FILE"),
        help="add a row from saved test predictions; a second file, of validation, calibrates it",
    )
    audit_flags.configure_validation_labels(parser)
    audit_flags.configure_reading(parser)


def run(flags: argparse.Namespace, others: list[str]) -> None:
    from calib_jax.studies import figures, formats, summary

    found = read_figures(flags, others)
    blocks = summary.summarize(found, flags.baseline)
    print(formats.render(blocks, flags.format), end="")
    if flags.format == "csv":  # the other formats print them under the table
        warn(note for block in blocks for note in block.notes)
    if flags.save_figures:
        figures.save(found, flags.save_figures)


def read_figures(flags: argparse.Namespace, others: list[str]) -> dict:
    audit_flags.refuse(others)
    if any(not 2 <= len(words) <= 3 for words in flags.predictions):
        raise InputError("--predictions takes a NAME, a test FILE and perhaps a validation FILE.")
    process.set_up()

    from calib_jax.studies import added_rows, figures

    found = figures.read(
        flags.study_dir, flags.metrics, final_epoch_only=bool(flags.ensembles or flags.predictions)
    )
    if flags.ensembles:
        added_rows.add_ensembles(found, flags.study_dir)
    for name, *files in flags.predictions:
        paths, options = [Path(file) for file in files], audit_flags.read_options(flags)
        added_rows.add_predictions(
            found, flags.study_dir, name, paths, options, flags.validation_labels
        )
    return found
