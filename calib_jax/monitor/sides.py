"""Reads the reference and the new rows, and puts both through the same calibration."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from calib_jax import serving
from calib_jax.audit import analysis, priors, readers
from calib_jax.audit.readers import Source
from calib_jax.audit.request import Request, Settings
from calib_jax.audit.run_rule import rule_of_run
from calib_jax.calibrators import Calibrator, Identity
from calib_jax.errors import InputError
from calib_jax.metrics.statistics.dependence import Design
from calib_jax.metrics.statistics.drift import MAX_CLASSES_WITH_OWN_TESTS, Outputs
from calib_jax.monitor.request import MonitorRequest
from calib_jax.predictions import pairing
from calib_jax.predictions.readers import labels, row_ids
from calib_jax.predictions.readers.interpretation import outcomes_of
from calib_jax.predictions.readers.label_columns import read_labels
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.readers.row_columns import with_row_columns
from calib_jax.predictions.readers.unlabelled import read_unlabelled
from calib_jax.predictions.record import Predictions
from calib_jax.predictions.tables.headers import matching
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.runs.stored_run import StoredRun
from calib_jax.serving import Rule
from calib_jax.serving.answers import Answers, can_ask, decide, with_unfamiliar

UNFAMILIAR = "how often a row is unfamiliar"


class Side(NamedTuple):
    """The reference or the new rows, calibrated.

    Attributes:
      is_asked, is_unfamiliar: `[N]` booleans, if the rule or the file gives them.
    """

    rows: Predictions
    answers: Answers
    is_asked: np.ndarray | None
    is_unfamiliar: np.ndarray | None

    @property
    def design(self) -> Design:
        clusters = self.rows.clusters
        return Design(self.rows.counts, clusters.codes if clusters else None)

    def outputs(self, *, with_flags: bool) -> Outputs:
        answers, names = self.answers, self.rows.class_names
        outputs = Outputs.of(answers.confidence, answers.predicted, answers.probs, names)
        if with_flags and self.is_unfamiliar is not None:
            outputs.scores[UNFAMILIAR] = self.is_unfamiliar
        return outputs


class Sides(NamedTuple):
    """`table` is the new rows' file, and `calibration` says in words what both went through."""

    reference: Side
    new: Side
    table: Table
    rule: Rule | None
    calibration: str


def read(reference: Source, new: Source, request: MonitorRequest, options: ReadOptions) -> Sides:
    rule = serving.load(request.load_calibrator) if request.load_calibrator else None
    own_options = options.replace(labels=request.reference_labels)
    old = readers.read_scored(reference, own_options).without_weightless_rows()
    old = analysis.in_calibrators_order(old, rule.calibrator) if rule else old
    table, rows = _new_rows(new, old, options)
    # Only a loaded rule says at which rate the new rows were flagged.
    if not (rule and matching(table.header, ("unfamiliar",))):
        old = old.replace(familiarity=None)
    if readers.is_run(reference) and rows.origin.calibrated_by and not rule:
        own = rule_of_run(StoredRun.open(reference), Request(), Settings())  # type: ignore[arg-type]
        rule = own if own.name == rows.origin.calibrated_by else None
    if rule:
        old, how = priors.as_deployed(old, rule.calibrator), f"by the rule {rule.name or 'none'}"
    elif old.origin.calibrated_by != rows.origin.calibrated_by:
        states = [
            f"calibrated by {x}" if (x := y.origin.calibrated_by) else "raw" for y in (old, rows)
        ]
        raise InputError(
            f"The scores of {old.name} are {states[0]}, and those of {rows.name} are {states[1]}, "
            "so they would differ even if nothing had changed. Give the rule's file with "
            "`load_calibrator`. An export has it as calibrator.json."
        )
    if old.origin.calibrated_by == rows.origin.calibrated_by:
        old, rows = pairing.rounded_alike(old, rows)
    if "confidence" in (old.form, rows.form):
        old, rows = _with_the_same_classes(old, rows)
    if rule:
        first, second = (_remaining_steps(rule, x) for x in (old, rows))
    elif old.origin.calibrated_by:
        first = second = Identity(top_label=old.form == "confidence")
        how = f"already, by {old.origin.calibrated_by}"
    else:
        kind = "beta" if old.form == "confidence" else "temperature"
        keywords = {"objective": "nll", "top_label": False, "num_bins": Settings.num_bins}
        first = second = analysis.fit_calibrator(old, kind, **keywords)  # type: ignore[arg-type]
        how = f"by a {kind} calibrator that was fitted on the reference"
    old_table = None
    if old.origin.calibrated_by:
        old_table = readers.read_table(reference, own_options)
    return Sides(_side(old, first, old_table), _side(rows, second, table), table, rule, how)


def _new_rows(source: Source, old: Predictions, options: ReadOptions) -> tuple[Table, Predictions]:
    if isinstance(source, Path) and source.is_dir():
        raise InputError(f"{source} is a folder. Give one file of new predictions.")
    options = options.replace(has_labels=False, labels=None)
    table = readers.read_table(source, options)
    names = None if old.form == "confidence" else old.class_names
    rows, _ = read_unlabelled(table, options, names, old.positive, owner=old.name)
    # Rows from use are a plain sample, even where the reference is a weighted one.
    rows = with_row_columns(rows, table, options.replace(weight_column=None), are_optional=False)
    return table, rows


def _with_the_same_classes(old: Predictions, new: Predictions) -> tuple[Predictions, Predictions]:
    """Keeps each row's top label alone. Such a file names only the classes that occur in it."""
    old, new = (
        x
        if x.form == "confidence"
        else x.replace(form="confidence", values=x.sample.top.confidence)
        for x in (old, new)
    )
    if not (old.has_classes and new.has_classes):
        return old, new
    known = labels.by_name(labels.Labels(new.class_names, new.predicted, str), old.class_names)
    is_new = known == labels.UNKNOWN
    names = (*old.class_names, *np.array(new.class_names, object)[is_new])
    known[is_new] = np.arange(len(old.class_names), len(names))
    return old.replace(class_names=names), new.replace(
        class_names=names, predicted=known[new.predicted]
    )


def _remaining_steps(rule: Rule, rows: Predictions) -> Calibrator:
    """The whole rule for raw scores. For its own output, only what follows the calibration."""
    calibrator = rule.calibrator
    if rows.origin.calibrated_by != rule.name:
        calibrator.origin.require_same(rows.origin, rows.name)
        return calibrator
    if rows.form == "confidence":
        return Identity(top_label=True)
    kept = ("prediction_sets", "decision_threshold", "positive_class")
    return dataclasses.replace(Identity(), **{name: getattr(calibrator, name) for name in kept})


def _side(rows: Predictions, calibrator: Calibrator, table: Table | None) -> Side:
    """`table` is the file that the rows came from, where it may say what was done with them."""
    ids = None
    if table and (sets := calibrator.prediction_sets) and sets.is_random:
        ids = next(iter(row_ids.candidates(table, len(rows.values), ReadOptions()).values()), None)
    keep_probs = len(rows.class_names) <= MAX_CLASSES_WITH_OWN_TESTS
    answers = decide(calibrator, rows.form, rows.values, rows.predicted, ids, keep_probs=keep_probs)
    answers = with_unfamiliar(answers, calibrator, rows.familiarity)
    is_asked = _flags(table, "askaperson", "a person was asked", rows)
    if is_asked is None and can_ask(calibrator) and not rows.origin.calibrated_by:
        is_asked = ~answers.accepted
    is_unfamiliar = _flags(table, "unfamiliar", "the row is unfamiliar", rows)
    return Side(
        rows, answers, is_asked, answers.unfamiliar if is_unfamiliar is None else is_unfamiliar
    )


def _flags(table: Table | None, name: str, meaning: str, rows: Predictions) -> np.ndarray | None:
    if not (table and (columns := matching(table.header, (name,)))):
        return None
    flags = outcomes_of(read_labels(table, columns[:1]), meaning)
    if rows.row_numbers is None:
        return flags
    # The reference may have lost rows that were repeated or had no label.
    numbers = np.arange(len(flags)) if table.row_numbers is None else table.row_numbers
    return flags[np.searchsorted(numbers, rows.row_numbers)]
