"""A manifest: a table with a row for each image file."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from calib_jax import _files
from calib_jax._text import listed, warn
from calib_jax.data.dataset import Dataset, Examples
from calib_jax.data.readers.folders import PART_NAMES
from calib_jax.data.stored import StoredImages, in_threads
from calib_jax.errors import InputError
from calib_jax.tabular import headers, spellings, table_files
from calib_jax.tabular.headers import ColumnTypes, TableOptions
from calib_jax.tabular.named_columns import Table

# The names that each column usually has. An earlier group of them outranks a later one.
_USUAL_NAMES = {
    "path": ("path", "filepath imagepath imgpath", "file filename image img imagename paths"),
    "label": ("label", "labels class classname category target"),
    "group": ("group", "groups groupid"),
    "split": ("split", "splits subset partition"),
}
_GROUP_WORDS = ("patient", "subject", "lesion", "serial", "partid", "specimen", "caseid")
_NUM_ROWS_NAMED = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class ManifestKeys:
    """The config's `data` keys that say how to read one. None means a column's usual names."""

    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    group_by_folder: bool = False


class Manifest(NamedTuple):
    """A manifest whose files all exist.

    Attributes:
      roles: the position of the path column, and of any label, group and split columns.
      paths: where each row's file is.
    """

    table: Table
    roles: dict[str, int]
    paths: list[str]

    def text(self, index: int) -> np.ndarray:
        return np.array([spellings.as_text(x) for x in self.table.values(index).tolist()], object)

    def columns(self, *without: str) -> dict[str, np.ndarray]:
        """As text, every column but those with these roles."""
        left_out, columns = [self.roles.get(role) for role in without], dict[str, np.ndarray]()
        for index, column in enumerate(self.table.columns):
            if column.name and not column.is_wide and index not in left_out:
                name = column.name if column.name not in columns else f"{column.name} ({index + 1})"
                columns[name] = self.text(index)
        return columns


def read_manifest(file: epath.PathLike, keys: ManifestKeys, required: Sequence[str]) -> Manifest:
    """`required` lists the roles that must have a column."""
    if not _files.is_local(file):
        raise InputError(
            f"A manifest must be a local file, and {file} isn't. Its paths may be remote."
        )

    def column_types(header: Sequence[str]) -> ColumnTypes:
        _roles(header, keys, required)
        return ColumnTypes(range(len(header)), ())

    options = TableOptions(
        column_types=column_types,
        are_column_names=lambda names: bool(
            headers.matching(names, _USUAL_NAMES["path"], keys.path_column)
        ),
    )
    table = table_files.read_table(Path(os.fspath(file)), options)
    try:
        manifest = Manifest(table, _roles(table.header, keys, required), [])
    except InputError as error:
        raise InputError(f"{table.path} {error}") from error
    return manifest._replace(paths=_existing_files(manifest))


def read_dataset(file: epath.Path, keys: ManifestKeys) -> Dataset:
    manifest, warnings = read_manifest(file, keys, ("path", "label")), list[str]()
    classes = _complete_column(manifest, "label", warnings)
    if len(classes.names) < 2:
        raise InputError(
            f"{file} has one class, {classes.names[0]!r}. A classifier needs at least two."
        )
    _require_one_label_each(manifest, classes)
    examples = Examples.numbered(StoredImages.in_files(manifest.paths), classes.codes).replace(
        groups=_groups(manifest, keys, warnings), columns=manifest.columns("label", "split")
    )
    parts: dict[str, Any] = {
        part: examples.take(rows) for part, rows in _rows_by_part(manifest).items()
    }
    if absent := sorted({*range(len(classes.names))} - {*parts["train"].labels.tolist()}):
        names = listed([classes.names[k] for k in absent])
        raise InputError(f"{file} has no training images of {names}. Check the labels' spelling.")
    warn(warnings)
    return Dataset(name=file.name, class_names=classes.names, **parts)


def _roles(header: Sequence[str], keys: ManifestKeys, required: Sequence[str]) -> dict[str, int]:
    given = {"path": keys.path_column, "label": keys.label_column, "group": keys.group_column}
    roles: dict[str, int] = {}
    for role, usual in _USUAL_NAMES.items():
        # A column that a key names has no other role by its usual name.
        free = [x if given.get(role) or x not in given.values() else "" for x in header]
        matches = headers.matching(free, usual, given.get(role))
        remedy = f"Name it with --config.data.{role}_column." if role in given else "Keep one."
        if len(matches) > 1:
            rivals = listed([header[index] for index in matches])
            raise InputError(f"has columns {rivals}, and any might be the {role}. {remedy}")
        if matches:
            roles[role] = matches[0]
        elif role in required or (role == "group" and keys.group_column):
            kind = headers.NotTheHeader if role == "path" else InputError
            raise kind(
                f"has no column {given[role] or role!r} for the images' {role}s, only "
                f"{listed(header)}. {remedy}"
            )
    return roles


def _existing_files(manifest: Manifest) -> list[str]:
    table, index = manifest.table, manifest.roles["path"]
    written = manifest.text(index)
    table.refuse(written == "", index, "the path is empty")

    def locate(text: str) -> str | None:
        # A table that was made on Windows has backslashes.
        for spelling in dict.fromkeys([text, text.replace("\\", "/")]):
            local = os.path.normpath(table.path.parent / Path(spelling).expanduser())
            path = epath.Path(local if _files.is_local(spelling) else spelling)
            if path.exists() and not path.is_dir():
                return str(path)
        return None

    paths = list(in_threads(locate, written.tolist()))
    if missing := [row for row, path in enumerate(paths) if path is None]:
        rows = ", ".join(
            f"row {table.row_number(row)} ({written[row]!r})" for row in missing[:_NUM_ROWS_NAMED]
        )
        raise InputError(
            f"{table.path}: {len(missing):,} of its {len(paths):,} files are missing, such as "
            f"those in {rows}. A relative path starts from the manifest's own folder, "
            f"{table.path.parent}."
        )
    return [path for path in paths if path]


def _complete_column(manifest: Manifest, role: str, warnings: list[str]) -> spellings.Categories:
    table, index = manifest.table, manifest.roles[role]
    values = spellings.categories(table, index, warnings)
    # "None" and "null" are ordinary names for the class without a defect.
    is_missing = np.isin(values.names, ["", *spellings.MISSING - {"None", "null"}])
    table.refuse(is_missing[values.codes], index, f"the {role} is empty or missing")
    return values


def _require_one_label_each(manifest: Manifest, classes: spellings.Categories) -> None:
    first_rows: dict[str, int] = {}
    for row, path in enumerate(manifest.paths):
        if classes.codes[first := first_rows.setdefault(path, row)] != classes.codes[row]:
            a, b = (
                f"{classes.names[classes.codes[x]]!r} in row {manifest.table.row_number(x)}"
                for x in (first, row)
            )
            raise InputError(
                f"{manifest.table.path} gives {path} two labels: {a} and {b}. Keep one."
            )


def _groups(manifest: Manifest, keys: ManifestKeys, warnings: list[str]) -> np.ndarray | None:
    if keys.group_by_folder:
        if "group" in manifest.roles:
            raise InputError(
                f"{manifest.table.path} has a column of groups, and data.group_by_folder is set "
                "too. Use one or the other."
            )
        own = f"{manifest.table.path.parent}/"
        return np.array(
            [path.rpartition("/")[0].removeprefix(own) for path in manifest.paths], object
        )
    if "group" in manifest.roles:
        groups = _complete_column(manifest, "group", warnings)
        return np.array(groups.names, object)[groups.codes]
    for index, name in enumerate(manifest.table.header):
        if any(word in headers.squeezed(name) for word in _GROUP_WORDS) and (
            _looks_like_groups(manifest.text(index))
        ):
            warnings.append(
                f"Images with the same {name!r} may fall into different splits, which flatters the "
                f"results. To keep them together, add --config.data.group_column={name!r}."
            )
    return None


def _looks_like_groups(values: np.ndarray) -> bool:
    return _NUM_ROWS_NAMED < len(set(values)) < len(values)


def _rows_by_part(manifest: Manifest) -> dict[str, np.ndarray]:
    if (index := manifest.roles.get("split")) is None:
        return {"train": np.arange(len(manifest.paths))}
    known = {name: part for part, names in PART_NAMES.items() for name in names}
    parts = np.array([known.get(text.lower(), "") for text in manifest.text(index)])
    manifest.table.refuse(parts == "", index, "the split {} is none of train, validation and test")
    if "train" not in parts:
        raise InputError(f"{manifest.table.path} has no row whose split is train.")
    return {part: np.flatnonzero(parts == part) for part in PART_NAMES if part in parts}
