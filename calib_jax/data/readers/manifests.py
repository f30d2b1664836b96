"""A manifest: a table with a row for each image file."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from calib_jax._utils import storage
from calib_jax._utils.text import listed, warn
from calib_jax.data.dataset import PARTS, Dataset, Examples
from calib_jax.data.image_listing import has_image_suffix
from calib_jax.data.readers import manifest_folders, manifest_layouts
from calib_jax.data.readers.folders import PART_BY_NAME
from calib_jax.data.readers.manifest_files import FileFinder
from calib_jax.data.stored import StoredImages, in_threads
from calib_jax.errors import InputError
from calib_jax.predictions.tables import headers, spellings, table_files
from calib_jax.predictions.tables.headers import ColumnTypes, TableOptions
from calib_jax.predictions.tables.named_columns import Table

# The names that each column usually has. An earlier group of them outranks a later one.
_USUAL_NAMES = {
    "path": (
        "path",
        "filepath imagepath imgpath",
        "file filename image img imagename paths",
        "imageid imgid fileid imagefile fname photo picture",
        "id idcode isicid",
    ),
    "label": ("label", "labels class classname category target"),
    "group": ("group", "groups groupid"),
    "split": ("split", "splits subset partition"),
}
_NUM_ROWS_NAMED = 5
_ELSEWHERE = (
    "If the images are in another folder, name it with `config.data.image_dir` or, for predict, "
    "after the manifest."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ManifestKeys:
    """The config's `data` keys that say how to read one. None means a column's usual names."""

    image_dir: str | None = None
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
        return manifest_layouts.text_of(self.table, index)

    def columns(self, *without: str) -> dict[str, np.ndarray]:
        """As text, every column but those with these roles."""
        left_out, columns = [self.roles.get(role) for role in without], dict[str, np.ndarray]()
        for index, column in enumerate(self.table.columns):
            if column.name and not column.is_wide and index not in left_out:
                name = column.name if column.name not in columns else f"{column.name} ({index + 1})"
                columns[name] = self.text(index)
        return columns

    def with_labels(self, named: str | None) -> "Manifest":
        """Has one column of labels, if the table holds them in any form."""
        if "label" in self.roles:
            table = manifest_layouts.with_list_as_label(self.table, self.roles["label"])
            return self._replace(table=table)
        free = [i for i in range(len(self.table.columns)) if i not in self.roles.values()]
        if not (merged := manifest_layouts.with_one_hot_as_label(self.table, free, named)):
            return self
        roles = {role: merged.header.index(self.table.header[i]) for role, i in self.roles.items()}
        return self._replace(table=merged, roles=roles | {"label": len(merged.columns) - 1})


def read_manifest(file: epath.PathLike, keys: ManifestKeys, required: Sequence[str]) -> Manifest:
    """`required` lists the roles that must have a column."""
    if not storage.is_local(file):
        raise InputError(
            f"A manifest must be a local file, and {file} isn't. Its paths may be remote."
        )
    path = Path(os.fspath(file))
    finder = FileFinder(path.parent, keys.image_dir)
    table = _read_table(path, keys, finder, "label" in required)
    try:
        manifest = Manifest(table, _roles(table.header, keys, ["path"]), [])
    except InputError as error:
        raise InputError(f"{path} {error}") from error
    if "label" in required:
        is_one_hot = "label" not in manifest.roles
        manifest = manifest.with_labels(keys.label_column)
        if "label" not in manifest.roles:
            raise InputError(f"{path} {_no_column('label', keys.label_column, table.header)}")
        if is_one_hot and not keys.label_column:
            manifest_layouts.require_evident_labels(table, manifest.table, manifest.roles.values())
            warn(manifest.table.remarks)
    return manifest._replace(paths=_existing_files(manifest, finder))


def read_dataset(file: epath.Path, keys: ManifestKeys) -> Dataset:
    manifest, warnings = read_manifest(file, keys, ("path", "label")), list[str]()
    classes = _complete_column(manifest, "label", warnings)
    if len(classes.names) < 2:
        raise InputError(
            f"{file} has one class, {classes.names[0]!r}. A classifier needs at least two."
        )
    _require_one_label_each(manifest, classes)
    examples = Examples.numbered(StoredImages.in_files(manifest.paths), classes.codes).replace(
        groups=_groups(manifest, classes.codes, keys, warnings),
        columns=manifest.columns("label", "split"),
    )
    parts: dict[str, Any] = {
        part: examples.take(rows) for part, rows in _rows_by_part(manifest).items()
    }
    if absent := sorted({*range(len(classes.names))} - {*parts["train"].labels.tolist()}):
        names = listed([classes.names[k] for k in absent])
        raise InputError(f"{file} has no training images of {names}. Check the labels' spelling.")
    warn(warnings)
    return Dataset(name=file.name, class_names=classes.names, **parts)


def _read_table(path: Path, keys: ManifestKeys, finder: FileFinder, needs_labels: bool) -> Table:
    """Prefers a header that names the labels, then one that doesn't (one-hot), then none."""

    def read(required: Sequence[str], min_columns: int) -> Table:
        def column_types(header: Sequence[str]) -> ColumnTypes:
            if not any(map(has_image_suffix, header)):
                _roles(header, keys, required)
                if sum(map(bool, header)) >= min_columns:
                    return ColumnTypes(range(len(header)), ())
            raise headers.NotTheHeader("is missing. Add one, such as path,label.")

        options = TableOptions(
            column_types=column_types,
            are_column_names=lambda names: bool(
                headers.matching(names, _USUAL_NAMES["path"], keys.path_column)
            ),
        )
        return table_files.read_table(path, options)

    try:
        return read(["path", "label"], 2)
    except InputError as error:
        failure = error
    try:
        return read(["path"], 3 if needs_labels else 1)
    except InputError as error:
        failure = failure if needs_labels else error
    with contextlib.suppress(InputError):
        return manifest_layouts.read_without_header(path, finder, 2 if needs_labels else 1)
    raise failure


def _no_column(role: str, given: str | None, header: Sequence[str]) -> str:
    message = (
        f"has no column {given or role!r} for the images' {role}s, only {listed(header)}. Name it "
        f"with `config.data.{role}_column`."
    )
    if role == "path" and not given:
        message += f" If that row is no header, its image wasn't found. {_ELSEWHERE}"
    return message


def _roles(header: Sequence[str], keys: ManifestKeys, required: Sequence[str]) -> dict[str, int]:
    given = {"path": keys.path_column, "label": keys.label_column, "group": keys.group_column}
    roles: dict[str, int] = {}
    for role, usual in _USUAL_NAMES.items():
        # A column that a key names has no other role by its usual name.
        free = [x if given.get(role) or x not in given.values() else "" for x in header]
        matches = headers.matching(free, usual, given.get(role))
        remedy = f"Name it with `config.data.{role}_column`." if role in given else "Keep one."
        if len(matches) > 1:
            rivals = listed([header[index] for index in matches])
            raise InputError(f"has columns {rivals}, and any might be the {role}. {remedy}")
        if matches:
            roles[role] = matches[0]
        elif role in required or (role == "group" and keys.group_column):
            kind = headers.NotTheHeader if role == "path" else InputError
            raise kind(_no_column(role, given[role], header))
    return roles


def _existing_files(manifest: Manifest, finder: FileFinder) -> list[str]:
    table, index = manifest.table, manifest.roles["path"]
    written = manifest.text(index)
    table.refuse(written == "", index, "the path is empty")
    found = list(in_threads(finder.find, written.tolist()))
    if missing := [row for row, paths in enumerate(found) if not paths]:
        rows = ", ".join(
            f"row {table.row_number(row)} ({written[row]!r})" for row in missing[:_NUM_ROWS_NAMED]
        )
        raise InputError(
            f"{table.path}: {len(missing):,} of its {len(found):,} files are missing, such as "
            f"those in {rows}. A relative path starts from {finder.root}. {_ELSEWHERE}"
        )
    for row, paths in enumerate(found):
        if len(paths) > 1:
            raise InputError(
                f"{table.where(row, [index])}: {written[row]!r} could be any of "
                f"{listed(paths, 3)}. Write the file's full path, or move the others away."
            )
    return [paths[0] for paths in found]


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


def _groups(
    manifest: Manifest, labels: np.ndarray, keys: ManifestKeys, warnings: list[str]
) -> np.ndarray | None:
    if keys.group_by_folder:
        if "group" in manifest.roles:
            raise InputError(
                f"{manifest.table.path} has a column of groups, and data.group_by_folder is set "
                "too. Use one or the other."
            )
        return manifest_folders.groups_of(
            manifest.paths, labels, str(manifest.table.path), warnings
        )
    if "group" in manifest.roles:
        groups = _complete_column(manifest, "group", warnings)
        return np.array(groups.names, object)[groups.codes]
    return None


def _rows_by_part(manifest: Manifest) -> dict[str, np.ndarray]:
    if (index := manifest.roles.get("split")) is None:
        return {"train": np.arange(len(manifest.paths))}
    parts = np.array([PART_BY_NAME.get(spellings.name_key(x), "") for x in manifest.text(index)])
    manifest.table.refuse(parts == "", index, "the split {} is none of train, validation and test")
    if "train" not in parts:
        raise InputError(f"{manifest.table.path} has no row whose split is train.")
    return {part: np.flatnonzero(parts == part) for part in PARTS if part in parts}
