"""Classifies image files with a finished run."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from etils import epath

from calib_jax._text import printable
from calib_jax.calibrators import Cutoff, Temperature, fit_cutoff
from calib_jax.calibrators.cutoff import rows_needed
from calib_jax.data import Examples, fitting
from calib_jax.data.readers import folders
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError
from calib_jax.evaluation.predictor import Predictor
from calib_jax.runs.directory import RunDirectory


class Classified(NamedTuple):
    paths: Sequence[str]
    class_names: Sequence[str]
    probs: np.ndarray
    ask_a_person: np.ndarray | None


def classify(
    run: RunDirectory,
    predictor: Predictor,
    places: Sequence[str],
    *,
    target_risk: float | None,
    level: float,
    skip_unreadable: bool,
) -> Classified:
    paths = _image_files(places)
    if skip_unreadable and (view := predictor.preprocessing):
        files = Examples.numbered(StoredImages.in_files(paths), np.zeros(len(paths)))
        readable, faults = fitting.without_unreadable(files, view.max_pixels, view.pillow_only)
        paths = [paths[row] for row in readable.ids]
        if faults:
            heading = f"Skipping {len(faults):,} unreadable files:"
            _note("\n  ".join([heading, *map(printable, faults)]))
    if predictor.temperature is None:
        _note("The run has no validation set, so these probabilities are raw, not calibrated.")
    else:
        _note(f"The probabilities are calibrated, by a temperature of {predictor.temperature:.3f}.")
    logits, ask = predictor.logits(paths), None
    if target_risk:
        cutoff = _cutoff(run, target_risk, level)
        ask = ~cutoff.accepts(_raw_confidence(logits)) if cutoff else np.ones(len(paths), bool)
    probs = Temperature(predictor.temperature or 1.0).apply(logits)
    return Classified(paths, predictor.class_names, np.asarray(probs), ask)


def _image_files(places: Sequence[str]) -> list[str]:
    paths = []
    with folders.reporting() as passed_over:
        for place in places:
            path = epath.Path(place).expanduser()
            if not path.exists():
                raise InputError(f"There is no file or folder {place}.")
            if not (files := folders.image_files(path, passed_over) if path.is_dir() else [place]):
                raise InputError(f"There are no images in {place}.")
            paths += files
    return paths


def _cutoff(run: RunDirectory, target_risk: float, level: float) -> Cutoff | None:
    """Fits the cut-off on data that training never saw. A method may learn from validation."""
    split = next((name for name in ("calibration", "test") if name in run.saved_splits()), None)
    if split is None:
        raise InputError(
            "--target_risk needs data that training never saw, and this run has no calibration or "
            "test split. Train with --config.data.calibration_size=N."
        )
    predictions = run.read_predictions(split)
    logits, labels = predictions.logits, predictions.labels
    correct = logits.argmax(axis=1) == labels
    cutoff = fit_cutoff(_raw_confidence(logits), correct, target_risk=target_risk, level=level)
    risk, confidence, basis = (
        f"{100 * target_risk:g}%",
        f"{100 * level:g}%",
        f"{len(labels):,} {split} images",
    )
    if cutoff:
        _note(
            f"With {confidence} confidence, at most {risk} of the images that aren't marked are "
            f"misclassified, if they are like the run's {basis}."
        )
    else:
        _note(
            f"Every image is marked: the run's {basis} can't vouch for an error under {risk}. That "
            f"takes at least {rows_needed(target_risk, level):,} confident ones with no error."
        )
    return cutoff


def _raw_confidence(logits: np.ndarray) -> np.ndarray:
    return np.asarray(Temperature(1.0).apply(logits.astype(np.float64))).max(axis=1)


def _note(text: str) -> None:
    print(text, file=sys.stderr)
