"""Print a study's table: means over seeds, ranks, and gains over a baseline."""

import argparse
import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from calib_jax._utils.text import warn
from calib_jax.cli import audit_flags, process
from calib_jax.cli.console import Console
from calib_jax.errors import InputError

if TYPE_CHECKING:
    from calib_jax.studies.records import StudyResults


def configure(parser: argparse.ArgumentParser) -> None:
    configure_rows(parser, "Read this --output_dir of a sweep, or a file from --save_figures.")
    add = parser.add_argument
    add(
        "--format",
        choices=["terminal", "markdown", "latex", "csv"],
        default="terminal",
        help="Print the table in this format (default: terminal).",
    )
    add(
        "--bookkeeping",
        action="store_true",
        help="In LaTeX, also show the noise floor, and each row's runs and time.",
    )
    add(
        "--verdicts",
        action="store_true",
        help="Print whether each of the study's claims holds, in place of its table.",
    )
    add("--save_figures", metavar="FILE", help="Also save every run's results in one JSON file.")
    add(
        "--merge_figures",
        metavar="FILE",
        help="Take the runs that haven't finished here from this file of the same study, which "
        "--save_figures wrote.",
    )


def configure_rows(parser: argparse.ArgumentParser, study_help: str) -> None:
    """Adds the flags that `table` and `report` have in common."""
    add = parser.add_argument
    add("study_dir", metavar="DIR", help=study_help)
    add(
        "--metrics",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
        help="Show these metrics as columns, such as accuracy,ece,generated/ece_mean_corrupted.",
    )
    add("--baseline", metavar="NAME", help="Measure gains against this variant or row.")
    add("--ensembles", action="store_true", help="Add a row for the ensemble of each row's seeds.")
    add("--data_dir", help="Score ensembles on the data in this folder, if it has moved.")
    add(
        "--predictions",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "FILE"),
        help="Add a row from a file of test predictions. If a second file of validation "
        "predictions follows, it is used for calibration.",
    )
    audit_flags.configure_validation_labels(parser)
    audit_flags.configure_reading(parser)


def run(flags: argparse.Namespace, others: list[str], console: Console) -> None:
    from calib_jax.studies import claims, formats, study_results, summary

    for_verdicts = bool(flags.verdicts or flags.save_figures)
    results = read_results(flags, others, for_verdicts, columns_from=flags.merge_figures)
    if flags.merge_figures:
        results = study_results.merged(results, flags.merge_figures)
    blocks = [
        block.replace(notes=[console.with_flags(note) for note in block.notes])
        for block in summary.summarize(results, flags.baseline)
    ]
    verdicts = [
        dataclasses.replace(x, notes=[console.with_flags(note) for note in x.notes])
        for x in (claims.verdicts(results) if flags.verdicts else [])
    ]
    if flags.save_figures:  # it may be the file of --merge_figures, whose runs it keeps
        added = [file for _, *files in flags.predictions for file in files]
        study_results.save(results, flags.save_figures, inputs=[flags.study_dir, *added])
    if flags.verdicts:
        print(formats.render_verdicts(verdicts, flags.format), end="")
    else:
        print(formats.render(blocks, flags.format, bookkeeping=flags.bookkeeping), end="")
    if flags.format == "csv":  # the other formats print them under the table
        warn(dict.fromkeys(note for x in verdicts or blocks for note in x.notes))


def read_results(
    flags: argparse.Namespace,
    others: list[str],
    for_verdicts: bool,
    columns_from: str | None = None,
) -> "StudyResults":
    audit_flags.refuse(others)
    if any(not 2 <= len(words) <= 3 for words in flags.predictions):
        raise InputError("--predictions takes a NAME, a test FILE and perhaps a validation FILE.")
    process.set_up()

    from calib_jax.studies import added_rows, study_results

    results = study_results.read(
        flags.study_dir,
        flags.metrics,
        final_epoch_only=bool(flags.ensembles or flags.predictions),
        for_verdicts=for_verdicts,
        columns_from=columns_from,
    )
    if flags.ensembles:
        with contextlib.redirect_stdout(sys.stderr):  # scoring's progress is no part of the table
            results = added_rows.with_ensembles(results, flags.study_dir, flags.data_dir)
    for name, *files in flags.predictions:
        paths, options = [Path(file) for file in files], audit_flags.read_options(flags)
        results = added_rows.with_predictions(
            results, flags.study_dir, name, paths, options, flags.validation_labels
        )
    return results
