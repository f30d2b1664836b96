"""Classifies image files with a finished run."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from etils import epath

from calib_jax._text import printable
from calib_jax.calibrators import Temperature
from calib_jax.data import Examples, fitting
from calib_jax.data.readers import folders
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError
from calib_jax.evaluation import guarantees
from calib_jax.evaluation.predictor import Predictor
from calib_jax.runs.directory import RunDirectory


class Classified(NamedTuple):
    paths: Sequence[str]
    class_names: Sequence[str]
    probs: np.ndarray
    ask_a_person: np.ndarray | None
    sets: np.ndarray | None = None


def classify(
    run: RunDirectory,
    predictor: Predictor,
    places: Sequence[str],
    *,
    target_risk: float | None,
    level: float,
    skip_unreadable: bool,
    coverage: float | None = None,
    per_class: bool = False,
    set_score: str = "lac",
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
    calibrator, cutoff, rule = Temperature(predictor.temperature or 1.0), None, None
    if target_risk:
        cutoff, sentence = guarantees.cutoff_of(run, target_risk, level)
        _note(sentence)
    if coverage:
        rule, sentence = guarantees.sets_of(
            run, calibrator, coverage=coverage, per_class=per_class, score=set_score
        )
        _note(printable(sentence))
    logits, ask = predictor.logits(paths), None
    if target_risk:
        ask = (
            ~cutoff.accepts(guarantees.raw_confidence(logits))
            if cutoff
            else np.ones(len(paths), bool)
        )
    probs = np.asarray(calibrator.apply(logits))
    return Classified(paths, predictor.class_names, probs, ask, rule.sets(probs) if rule else None)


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


def _note(text: str) -> None:
    print(text, file=sys.stderr)
