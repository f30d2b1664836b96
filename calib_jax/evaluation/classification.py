"""Classifies image files with a finished run."""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from etils import epath

from calib_jax._utils import storage
from calib_jax._utils.text import notify
from calib_jax.config.sections import DataConfig
from calib_jax.data import Examples, image_listing, unreadable
from calib_jax.data.readers.manifests import Manifest, ManifestKeys, read_manifest
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError
from calib_jax.evaluation.image_answers import ids_of
from calib_jax.evaluation.predictor import Predictor
from calib_jax.predictions.tables import table_files
from calib_jax.runs.stored_run import StoredRun


class ImagePredictions(NamedTuple):
    paths: Sequence[str]
    answers: dict[str, np.ndarray]  # from `Rule.apply`
    columns: dict[str, np.ndarray]  # the manifest's, if there is one


def classify(
    run: StoredRun, predictor: Predictor, places: Sequence[str], *, skip_unreadable: bool
) -> ImagePredictions:
    names, data_keys = predictor.class_names, DataConfig.parse(run.config["data"], "data.")
    paths, columns = _listed_images(places, data_keys, names)
    if skip_unreadable and (view := predictor.preprocessing):
        files = Examples.numbered(StoredImages.in_files(paths), np.zeros(len(paths)))
        readable, errors = unreadable.without_unreadable(files, view.max_pixels, view.pillow_only)
        paths = [paths[row] for row in readable.ids]
        columns = {name: values[readable.ids] for name, values in columns.items()}
        if errors:
            notify(f"Skipping {len(errors):,} unreadable files:")
        for error in errors.values():
            notify(f"  {error}")
    shown = list(columns.pop("path", paths))
    return ImagePredictions(shown, predictor.classify(paths, ids_of(shown)), columns)


def _listed_images(
    places: Sequence[str], data_keys: DataConfig, class_names: Sequence[str]
) -> tuple[list[str], dict[str, np.ndarray]]:
    """The files, and any manifest's columns, among which are `path` and perhaps `label`."""
    tables = [x for x in places if table_files.is_table(x) and Path(x).expanduser().is_file()]
    if not tables:
        return image_listing.images_in(places, epath.Path), {}
    others = [x for x in places if x != tables[0]]
    if len(others) > 1 or not all(epath.Path(x).expanduser().is_dir() for x in others):
        raise InputError(
            f"{tables[0]} is taken as a manifest, so give nothing beside it but the folder that "
            "holds its images."
        )
    image_dir = str(storage.absolute(others[0])) if others else None
    manifest = _read_manifest(storage.absolute(tables[0]), image_dir, data_keys, class_names)
    roles = manifest.roles
    own = {role: manifest.text(roles[role]) for role in ("path", "label") if role in roles}
    columns = manifest.columns("path", "label")
    kept = {f"input_{name}" if name in own else name: x for name, x in columns.items()}
    return manifest.paths, own | kept


def _read_manifest(
    file: epath.Path, image_dir: str | None, data: DataConfig, class_names: Sequence[str]
) -> Manifest:
    """Tries the run's own column names before the usual ones, and its image folder last."""
    errors = []
    own = ManifestKeys(path_column=data.path_column, label_column=data.label_column)
    places = dict.fromkeys([image_dir, image_dir or data.image_dir])
    for place, keys in itertools.product(places, dict.fromkeys([own, ManifestKeys()])):
        try:
            manifest = read_manifest(file, dataclasses.replace(keys, image_dir=place), ["path"])
        except InputError as error:
            errors.append((place == image_dir, error))
            continue
        if place != image_dir:
            notify(f"The images are taken from the run's data.image_dir, {place}.")
        with contextlib.suppress(InputError):  # other 0/1 columns are only kept
            labelled = manifest.with_labels(keys.label_column)
            index = labelled.roles.get("label")
            if index is not None and set(labelled.text(index)) <= set(class_names):
                return labelled
        return manifest
    raise [error for is_given, error in errors if is_given][-1]
