"""Reads predictions from an `.npz`, or from a pair of `.npy` files."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from calib_jax.audit import labels as labelling
from calib_jax.audit.saved import (
    ReadOptions,
    Saved,
    both_classes,
    listed,
    numbered,
    require_agreement,
)
from calib_jax.errors import InputError
from calib_jax.metrics.rows import as_floats, only_labels, read

MAX_VALUES = 2_000_000_000

_KEYS = {
    "logits": ("logits", "logit"),
    "probs": ("probs", "prob", "probabilities", "proba"),
    "labels": ("labels", "label", "y_true", "targets", "y"),
    "class_names": ("class_names", "classes"),
    "ids": ("ids",),
    "fingerprint": ("fingerprint",),
}


def read_npz(path: Path, options: ReadOptions) -> Saved:
    arrays = {}
    with _explained(path), zipfile.ZipFile(path) as archive:
        members = {
            labelling.loosely(name.removesuffix(".npy")): name for name in archive.namelist()
        }
        for meaning, keys in _KEYS.items():
            if member := next((members[key] for key in keys if key in members), None):
                with archive.open(member) as file:
                    arrays[meaning] = _load(file, f"{path}, array {meaning!r}")
    if options.labels:
        arrays["labels"] = _load_npy(Path(options.labels))
    forms = [
        form for form in ("logits", "probs") if form in arrays and options.kind in (None, form)
    ]
    if not forms or "labels" not in arrays:
        wanted = repr(options.kind) if options.kind else "'logits' or 'probs'"
        raise InputError(
            f"{path} must hold {wanted}, and 'labels'. It holds {listed(list(members))}."
        )
    saved = _assemble(str(path), forms[0], arrays, options)
    if len(forms) == 2:
        probs = _assemble(str(path), "probs", arrays, options).values
        require_agreement(str(path), saved.values, probs, "Choose one with --kind.")
    return saved


def read_npy_pair(path: Path, options: ReadOptions) -> Saved:
    if not options.labels:
        raise InputError(
            f"{path} holds no labels. Give their .npy as --labels (or --validation_labels)."
        )
    named = [form for form in ("logits", "probs") if form[:-1] in path.stem.lower()]
    if "logprob" in labelling.loosely(path.stem).replace("_", ""):
        named = ["logits"]
    if not options.kind and len(named) != 1:
        raise InputError(
            f"Does {path} hold logits or probabilities? Give --kind=logits or --kind=probs."
        )
    form = options.kind or named[0]
    arrays = {form: _load_npy(path), "labels": _load_npy(Path(options.labels))}
    return _assemble(str(path), form, arrays, options)


def _assemble(name: str, form: str, arrays: dict[str, np.ndarray], options: ReadOptions) -> Saved:
    values, labels = arrays[form], arrays["labels"]
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or labels.ndim not in (1, 2):
        raise InputError(
            f"{name}: {form} must be numbers of shape [rows, classes], and labels [rows]; got "
            f"{values.dtype} {values.shape} and {labels.shape}."
        )
    if len(values) != len(labels) or not len(labels):
        raise InputError(f"{name} has {len(values):,} rows of {form} and {len(labels):,} labels.")

    def where(row: int) -> str:
        return f"{name}, row {row} of 'labels'"

    values, labels = as_floats(values.reshape(len(values), -1)), labels.reshape(len(labels), -1)
    if labels.shape[1] not in (1, max(values.shape[1], 2)):
        raise InputError(
            f"{name} has {form} of shape {values.shape}, but labels of shape {labels.shape}."
        )
    labels = labelling.from_one_hot(labels, where) if labels.shape[1] > 1 else labels[:, 0]
    labels = labels.astype(str) if labels.dtype.kind == "S" else labels
    given = options.class_names or np.ravel(arrays.get("class_names", [])).astype(str).tolist()
    if values.shape[1] == 1:
        values = both_classes(form, values[:, 0])
        values = (
            labelling.in_given_order(values, given, options.positive_class) if given else values
        )
        given = given or labelling.binary_classes(labels, options.positive_class, where)
    class_names = tuple(given) or numbered(values.shape[1])
    if len(class_names) != values.shape[1]:
        raise InputError(
            f"{name} has {values.shape[1]} classes, but {len(class_names)} class names."
        )
    # In an array, a number is always a column's position, even where the names are numbers too.
    by_position = labels.dtype.kind != "U" and arrays[form].size != len(labels)
    labels = labelling.indices(
        labels, numbered(len(class_names)) if by_position else class_names, where
    )
    try:
        read(only_labels, form, values, labels, None)
    except InputError as error:
        raise InputError(f"{name}, array {form!r}: {error}") from error
    return Saved(
        name=name,
        form=form,
        values=values,
        labels=labels,
        predicted=values.argmax(axis=1),
        class_names=class_names,
        ids=arrays["ids"] if np.shape(arrays.get("ids", [])) == labels.shape else None,
        fingerprint=str(arrays["fingerprint"]) if "fingerprint" in arrays else None,
    )


def _load_npy(path: Path) -> np.ndarray:
    with _explained(path), path.open("rb") as file:
        return _load(file, str(path))


def _load(file: IO[bytes], name: str) -> np.ndarray:
    """Reads the header first, so that nothing is allocated for an array that will be refused."""
    is_first_version = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (
        npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    )(file)
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled objects, which are never loaded. Save it as numbers or as text, "
            "as with array.astype(str)."
        )
    if math.prod(shape) * max(1, dtype.itemsize // 8) > MAX_VALUES:
        raise InputError(
            f"{name} has shape {shape}, past the limit of {MAX_VALUES:,} values. Score it in "
            "batches with calib_jax.metrics.Streaming."
        )
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} can't be read as a NumPy file: {error}") from error
