"""Applies a saved rule to files of new predictions, and keeps their other columns."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from calib_jax import serving
from calib_jax._utils import output_files
from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed, notify, warn
from calib_jax.audit import readers
from calib_jax.calibrators import Calibrator
from calib_jax.errors import InputError
from calib_jax.predictions import pairing
from calib_jax.predictions.readers import column_names, plausibility, row_ids
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.readers.unlabelled import read_unlabelled
from calib_jax.predictions.record import COLUMN_PREFIX, Predictions
from calib_jax.predictions.tables import table_files, writers
from calib_jax.predictions.tables.headers import CLASS_LISTS, TableOptions, matching, squeezed
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.runs.stored_run import StoredRun
from calib_jax.serving.answers import decide, is_top_label

# A column with such a name would be mistaken for the calibrated answer.
_STALE = ("predlabel", "confidence")
_OF_RULES = (
    *("answer", "ask_a_person", "reason", "raw_pred_label", "decision"),
    *("prediction_set", "set_size", "calibrated_by"),
)


class _File(NamedTuple):
    table: Table
    predictions: Predictions
    score_columns: list[int]


def apply(calibrator_file: Path, sources: Sequence[Path], options: ReadOptions) -> Json:
    """Returns the first source's other columns, and then the rule's. Several are an ensemble."""
    rule, options = serving.load(calibrator_file), options.replace(has_labels=False)
    calibrator, sets = rule.calibrator, rule.calibrator.prediction_sets
    files = [_read(source, calibrator, options) for source in sources]
    table, raw, used = files[0]
    ids = None
    if files[1:] or (sets and sets.is_random):
        # Labels don't take part in the pairing, and repeated rows all get an answer.
        members = [
            row_ids.with_ids(x.replace(labels=0 * x.labels), own, options, keep_repeats=True)
            for own, x, _ in files
        ]
        raw, ids = pairing.ensemble(members), members[0].row_ids
    calibrator.origin.require_same(raw.origin, raw.name)
    answers = decide(calibrator, raw.form, raw.values, raw.predicted, ids, keep_probs=True)
    added = rule.columns(answers, raw.class_names if raw.has_classes else None)
    if not raw.has_classes:
        added = {"input_confidence": raw.values} | added
    columns = _kept_columns(table, len(raw.values), used, added) | added
    warn(raw.reading.warnings)
    scores = "logits" if files[0].predictions.form == "logits" else "probabilities"
    notify(f"Calibrated {len(raw.values):,} rows, from the {scores} in {table.named(used)}.")
    for sentence in rule.guarantees():
        notify(sentence)
    return columns


def as_output(columns: dict[str, Any], path: Path, limit_factor: float) -> output_files.Output:
    recognizes = functools.partial(_is_an_earlier_output, list(columns), limit_factor)
    kind = output_files.Kind("an earlier output of apply", recognizes)
    return output_files.Output(path, kind, writers.file_content(columns, path.suffix.lower()))


def _read(source: Path, calibrator: Calibrator, options: ReadOptions) -> _File:
    run = StoredRun.open(source) if source.is_dir() else None
    table = readers.read_table(Path(run.predictions_file("test")) if run else source, options)
    raw, used = read_unlabelled(table, options, calibrator.class_names, calibrator.positive_class)
    # A calibrator that was fitted on confidences knows of no positive class.
    is_single = len(used) == 1 and not table.columns[used[0]].is_wide
    is_clear = calibrator.class_names or options.prob_columns
    if is_single and raw.form == "probs" and is_top_label(calibrator) and not is_clear:
        raise plausibility.ambiguous_score(table, used)
    return _File(table, raw.replace(origin=readers.origin_of(run)) if run else raw, used)


def _kept_columns(table: Table, size: int, used: list[int], added: Json) -> Json:
    """Every column but the scores. One whose name is taken gets `input_` before it."""
    kept, left_out = dict[str, Any](), []
    for index, column in enumerate(table.columns):
        is_a_class_list = table.class_names is not None and squeezed(column.name) in CLASS_LISTS
        if index in used or is_a_class_list:
            continue
        if column.num_rows != size:
            left_out += [] if table.fingerprint else [column.name]  # a run's own bookkeeping
            continue
        table.require_within_limits([index])
        name = column.name.removeprefix(COLUMN_PREFIX)
        name = f"input_{name}" if squeezed(name) in _STALE else name
        while name in kept or name in added:
            name = f"input_{name}"
        kept[name] = column.stored() if column.stored else column.values
    if left_out:
        warn(
            [f"{table.path}: {listed(left_out)} don't have a value for each row, and are left out."]
        )
    return kept


def _is_an_earlier_output(names: Sequence[str], limit_factor: float, path: Any) -> bool:
    """Whether the file's columns are as `apply` writes them. `names` are about to be written."""
    try:
        header = table_files.read_table(Path(path), TableOptions(limit_factor=limit_factor)).header
    except InputError:
        return False
    found, expected = ([x for x in each if x not in _OF_RULES] for each in (header, names))
    if found == expected:
        return True
    rest = list(itertools.dropwhile(lambda name: name.startswith("prob_"), reversed(found)))
    if rest[:2] not in (["confidence", "pred_label"], ["confidence", "input_confidence"]):
        return False
    if {"ask_a_person", "set_size", "input_pred_label", "input_confidence"} & {*header}:
        return True
    # A model's raw predictions can end in the same columns. Those have labels, or look as the
    # input does.
    is_like_the_input = {"input_pred_label", "input_confidence"} & {*names}
    has_labels = matching(header, column_names.LABELS)
    return len(rest) < len(found) and not (is_like_the_input or has_labels)
