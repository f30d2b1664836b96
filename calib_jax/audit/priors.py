"""Reads `prior`, and weights labelled rows so that the classes occur at those frequencies."""

import csv
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from calib_jax import label_shift
from calib_jax._utils.text import listed
from calib_jax.audit import analysis, readers
from calib_jax.audit.request import number_or_percentage
from calib_jax.calibrators import Calibrator
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import ratio
from calib_jax.metrics.statistics import drift
from calib_jax.predictions import pairing
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.readers.unlabelled import read_unlabelled
from calib_jax.predictions.record import Predictions
from calib_jax.predictions.tables.spellings import name_key

_OF_THE_SCORED_ROWS = ("estimate", "em")
_TOLERATED_DRIFT = 0.03  # an imperfect calibrator biases the estimate, and leaves about this much
_FORMS = (
    "Give a frequency for each class, as in 0.98,0.02 or ill=2%; or a file of unlabelled "
    "predictions; or the word estimate."
)


class Prior(NamedTuple):
    """The classes' frequencies where the model will be used.

    Attributes:
      estimated_from: the name of the predictions, if it wasn't given.
      is_of_scored_rows: whether the scored rows are themselves a sample from there.
      doubt: why the estimate is unreliable, if it is.
    """

    frequencies: np.ndarray
    estimated_from: str | None = None
    is_of_scored_rows: bool = False
    doubt: str | None = None


def names_predictions(value: Any) -> bool:
    """Whether `prior` is a file or a table to estimate the frequencies from."""
    if isinstance(value, str):
        return value.lower() not in _OF_THE_SCORED_ROWS and os.access(value, os.F_OK)
    holds_columns = isinstance(value, Mapping) and any(map(np.ndim, value.values()))
    return isinstance(value, Path) or hasattr(value, "columns") or holds_columns


def given(value: Any, class_names: Sequence[str]) -> Prior | None:
    """The frequencies that `prior` states, or None if it asks for an estimate."""
    if names_predictions(value):
        return None
    if isinstance(value, str):
        if value.lower() in _OF_THE_SCORED_ROWS:
            return None
        value = _parsed(value)
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):  # such as pandas' value_counts
        value = _by_name(dict(value), class_names)
    try:
        frequencies = np.atleast_1d(np.asarray(value, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"`prior` can't be {value!r:.80}. {_FORMS}") from error
    if frequencies.shape != (len(class_names),):
        raise InputError(
            f"`prior` must have a frequency for each of the {len(class_names):,} classes, "
            f"{listed(class_names)}, but it has {frequencies.size}. You can also name them, as in "
            f"`prior`={class_names[-1]}=0.02."
        )
    return Prior(label_shift.checked_prior("`prior`", frequencies, len(class_names)))


def estimated(
    value: Any,
    scored: Predictions,
    held_out: Predictions,
    calibrator: Calibrator,
    source: np.ndarray,
    options: ReadOptions,
) -> Prior:
    """Runs EM on the calibrated predictions that `prior` names. It never looks at labels."""
    rows, is_own = scored, isinstance(value, str) and value.lower() in _OF_THE_SCORED_ROWS
    if not is_own:
        options = options.replace(has_labels=False, labels=None)
        table = readers.read_table(readers.as_source(value, "prior", options), options)
        rows, _ = read_unlabelled(table, options, scored.class_names, scored.positive)
        if rows.form == "confidence":
            raise InputError(
                f"`prior` needs every class's probability, and {table.path} has only the top one."
            )
        scored.origin.require_same(rows.origin, rows.name)
    probs = analysis.calibrated_probs(rows, calibrator)
    estimate = label_shift.expectation_maximization(probs, source, rows.weights)
    _require_only_a_new_prior(held_out, rows, calibrator, estimate.prior)
    return Prior(estimate.prior, rows.name, is_own, estimate.doubt)


def reweighted(predictions: Predictions, frequencies: np.ndarray) -> Predictions:
    factors = ratio(frequencies, predictions.frequencies(), empty=0)
    weights = predictions.counts * factors[predictions.labels]
    if not weights.any():
        raise InputError(
            f"{predictions.name} has no row of any class to which `prior` gives a frequency."
        )
    return predictions.replace(weights=weights).without_weightless_rows()


def as_deployed(rows: Predictions, calibrator: Calibrator) -> Predictions:
    return reweighted(rows, np.array(calibrator.prior.target)) if calibrator.prior else rows


def is_that_of(calibrator: Calibrator, prior: Prior, class_names: Sequence[str]) -> bool:
    """Whether the calibrator adjusts to this prior, whose classes are `class_names`."""
    frequencies, own_names = prior.frequencies, calibrator.class_names or ()
    if sorted(own_names) == sorted(class_names):
        frequencies = frequencies[[class_names.index(name) for name in own_names]]
    return bool(calibrator.prior and np.allclose(calibrator.prior.target, frequencies, rtol=0.01))


def unrepresented(predictions: Predictions, frequencies: np.ndarray) -> list[str]:
    """A warning if the prior has classes that these rows lack."""
    if not (is_missing := (predictions.frequencies() == 0) & (frequencies > 0)).any():
        return []
    names = listed([predictions.class_names[k] for k in np.flatnonzero(is_missing)])
    return [
        f"{predictions.name} has no rows of {names}, so its results leave out the "
        f"{frequencies[is_missing].sum():.2%} of the prior that belongs there."
    ]


def _require_only_a_new_prior(
    held_out: Predictions, rows: Predictions, calibrator: Calibrator, frequencies: np.ndarray
) -> None:
    """The held-out rows, weighted to the estimated frequencies, must look like the new rows."""
    unseen = frequencies[held_out.frequencies() == 0].sum()
    sides = pairing.rounded_alike(reweighted(held_out, frequencies), rows)
    outputs = [
        drift.Outputs.of(probs.max(axis=1), probs.argmax(axis=1), probs, held_out.class_names)
        for probs in (analysis.calibrated_probs(side, calibrator) for side in sides)
    ]
    events = drift.Events.of_reference(outputs[0], held_out.class_names)
    expected, found = (
        drift.Rates.of_sample(events, output, side.sample.design)
        for output, side in zip(outputs, sides, strict=True)
    )
    (distance,), (event,), (p_value,) = drift.compare(expected, found, _TOLERATED_DRIFT + unseen)
    if p_value <= 0.05:
        raise InputError(
            f"`prior` can't be estimated from {rows.name}: a change of class frequencies alone "
            f"doesn't explain its rows. At the best frequencies, {distance:.0%} of them still "
            f"differ from {held_out.name}, most clearly in {events.subjects()[event]}. The inputs "
            "themselves have probably changed, and a prior would then make the answers worse. "
            "Look for the change with calib-jax monitor, and fit on labelled rows from after it."
        )


def _parsed(text: str) -> list[float] | dict[str, float]:
    cells = next(csv.reader([text.strip("[]() ")], skipinitialspace=True), [])
    entries = [cell.rpartition("=") for cell in cells]
    try:
        numbers = [number_or_percentage(number) for _, _, number in entries]
    except ValueError:
        raise InputError(
            f"`prior`={text} is neither a file nor a list of numbers. {_FORMS}"
        ) from None
    names = [name.strip() for name, equals, _ in entries if equals]
    if names and len(set(names)) < len(entries):
        raise InputError(f"`prior`={text} must name each class once, or none of them.")
    return dict(zip(names, numbers, strict=True)) if names else numbers


def _by_name(stated: Mapping[Any, float], class_names: Sequence[str]) -> list[float]:
    """One class may be left out, and gets the remainder."""
    places = {key(name): k for key in (name_key, str) for k, name in enumerate(class_names)}
    found = {str(name): places.get(str(name), places.get(name_key(str(name)))) for name in stated}
    if unknown := [name for name, place in found.items() if place is None]:
        raise InputError(
            f"`prior` names {listed(unknown)}, but the classes are {listed(class_names)}."
        )
    by_place = {found[str(name)]: frequency for name, frequency in stated.items()}
    if len(missing := [x for k, x in enumerate(class_names) if k not in by_place]) > 1:
        raise InputError(f"`prior` has no frequency for the classes {listed(missing)}.")
    remainder = max(0.0, 1 - sum(by_place.values()))
    return [by_place.get(k, remainder) for k in range(len(class_names))]
