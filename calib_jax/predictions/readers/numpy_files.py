"""Reads an `.npz` or an `.npy` as named columns."""

import contextlib
import functools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from calib_jax.errors import InputError
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.tables import limits
from calib_jax.predictions.tables.headers import CLASS_LISTS, squeezed
from calib_jax.predictions.tables.named_columns import Column, Table

Opener = Callable[[], contextlib.AbstractContextManager[IO[bytes]]]


def read_npz(path: Path, options: ReadOptions) -> Table:
    @contextlib.contextmanager
    def opened(member: str) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            yield file

    with _explained(path), zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
    columns = [
        _column(path, name.removesuffix(".npy"), functools.partial(opened, name))
        for name in members
    ]
    by_name = {squeezed(column.name): column for column in columns}

    def metadata(*names: str) -> np.ndarray | None:
        """An array that describes the predictions."""
        column = next((by_name[name] for name in names if name in by_name), None)
        if column is None:
            return None
        limits.require_within(path, "values", column.num_values, options.limit_factor)
        return column.values

    def text(name: str) -> str | None:
        values = metadata(name)
        return None if values is None else " ".join(map(str, values))

    return Table(
        path=path,
        columns=columns,
        limit_factor=options.limit_factor,
        noun="array",
        class_names=metadata(*CLASS_LISTS),
        fingerprint=text("fingerprint"),
        full_fingerprint=text("fullfingerprint"),
    )


def read_npy(path: Path, options: ReadOptions) -> Table:
    """The file's name says what it holds, as a column's name would."""
    if options.needs_label_column:
        raise InputError(
            f"{path} holds no labels. Give their .npy as `labels` (or `validation_labels`)."
        )
    named = [form for form in ("logits", "probs") if form[:-1] in path.stem.lower()]
    if "logprob" in squeezed(path.stem):
        named = ["logits"]
    if not options.kind and len(named) != 1:
        raise InputError(
            f"Does {path} hold logits or probabilities? Give `kind='logits'` or `kind='probs'`."
        )
    return read_one_array(path, options.kind or named[0], options)


def read_one_array(path: Path, name: str, options: ReadOptions) -> Table:
    column = _column(path, name, lambda: path.open("rb"))
    return Table(path=path, columns=[column], limit_factor=options.limit_factor, noun="array")


def _column(path: Path, name: str, opened: Opener) -> Column:
    """Makes a lazy column from the header, so an oversized array is refused before loading."""
    with _explained(path), opened() as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)

    def load() -> np.ndarray:
        if dtype.hasobject:
            raise InputError(
                f"{path}, array {name!r} holds pickled objects, which are never loaded. Save it as "
                "numbers or as text, as with array.astype(str)."
            )
        with _explained(path), opened() as file:
            values = np.atleast_1d(npy.read_array(file, allow_pickle=False))
        return np.char.decode(values, "utf-8", "replace") if dtype.kind == "S" else values

    size = math.prod(shape) * max(1, dtype.itemsize // 8)
    return Column(name, math.prod(shape[:1]), size, math.prod(shape[1:]) > 1, load)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} can't be read as a NumPy file: {error}") from error
