"""Applies a saved calibrator to new predictions, and keeps their other columns."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from calib_jax._utils import output_files
from calib_jax._utils.storage import Json
from calib_jax._utils.text import class_list, listed, notify, warn
from calib_jax.audit import analysis, calibration, readers
from calib_jax.calibrators import Calibrator, Temperature
from calib_jax.errors import InputError
from calib_jax.metrics.outcomes import reaches
from calib_jax.predictions.readers import column_names, plausibility
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.readers.unlabelled import read_unlabelled
from calib_jax.predictions.record import COLUMN_PREFIX, Predictions
from calib_jax.predictions.tables import table_files, writers
from calib_jax.predictions.tables.headers import CLASS_LISTS, TableOptions, matching, squeezed
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.runs.stored_run import StoredRun

# A column with such a name would be mistaken for the calibrated answer.
_STALE = ("predlabel", "confidence")
_OF_RULES = ("ask_a_person", "raw_pred_label", "decision", "prediction_set", "set_size")


def apply(calibrator_file: Path, source: Path, options: ReadOptions) -> dict[str, Any]:
    """Returns the input's other columns, and then the calibrated ones."""
    calibrator, options = calibration.load(calibrator_file), options.replace(has_labels=False)
    if source.is_dir():
        source = Path(StoredRun.open(source).predictions_file("test"))
    table = readers.read_table(source, options)
    raw, used = read_unlabelled(table, options, calibrator.class_names, calibrator.positive_class)
    # A calibrator that was fitted on confidences knows of no positive class.
    is_single = len(used) == 1 and not table.columns[used[0]].is_wide
    is_clear = calibrator.class_names or options.prob_columns
    if is_single and raw.form == "probs" and analysis.is_top_label(calibrator) and not is_clear:
        raise plausibility.ambiguous_score(table, used)
    added = _new_columns(raw, calibrator)
    columns = _kept_columns(table, len(raw.values), used, added) | added
    warn(raw.reading.warnings)
    scores = "logits" if raw.form == "logits" else "probabilities"
    notify(f"Calibrated {len(raw.values):,} rows, from the {scores} in {table.named(used)}.")
    if "raw_pred_label" in added:
        notify("The cut-off's guarantee is about raw_pred_label, the class before calibration.")
    return columns


def as_output(columns: dict[str, Any], path: Path, limit_factor: float) -> output_files.Output:
    recognizes = functools.partial(_is_an_earlier_output, list(columns), limit_factor)
    kind = output_files.Kind("an earlier output of apply", recognizes)
    return output_files.Output(path, kind, writers.file_content(columns, path.suffix.lower()))


def _new_columns(raw: Predictions, calibrator: Calibrator) -> dict[str, Any]:
    names = np.array(raw.class_names, object)
    probs = None
    if analysis.is_top_label(calibrator):
        predicted = raw.predicted
        confidence = calibrator.apply(confidence=raw.sample.top.confidence)
    elif raw.form == "confidence":
        raise InputError(
            f"This {calibrator.kind} calibrator needs every class's logit or probability, and "
            f"{raw.name} has only the top one."
        )
    else:
        probs = analysis.calibrated_probs(raw, calibrator)
        predicted, confidence = probs.argmax(axis=1), probs.max(axis=1)
    added: dict[str, Any] = {"pred_label": names[predicted]}
    if not raw.has_classes:
        added = {"input_confidence": raw.values}
    added["confidence"] = confidence
    if calibrator.cutoff:
        added["ask_a_person"] = ~calibrator.cutoff.accepts(raw.sample.top.confidence)
        if probs is not None and (calibrator.prior or not isinstance(calibrator, Temperature)):
            added["raw_pred_label"] = names[raw.predicted]
    if probs is None:
        return added
    if (threshold := calibrator.decision_threshold) is not None:
        positive = calibrator.positive_class
        is_called = reaches(probs[:, positive], threshold)
        added["decision"] = names[np.where(is_called, positive, 1 - positive)]
    if calibrator.prediction_sets:
        sets = calibrator.prediction_sets.sets(probs)
        added["prediction_set"] = [
            class_list(raw.class_names, *row) for row in zip(sets, probs, strict=True)
        ]
        added["set_size"] = sets.sum(axis=1)
    return added | {f"prob_{name}": probs[:, k] for k, name in enumerate(raw.class_names)}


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
