"""Brings a manifest with no header, or with one-hot labels, to the usual layout."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.data import image_listing
from calib_jax.data.group_columns import is_group_name
from calib_jax.data.readers import folders
from calib_jax.data.readers.manifest_files import FileFinder
from calib_jax.errors import InputError
from calib_jax.predictions.tables import headers, spellings, table_files
from calib_jax.predictions.tables.headers import ColumnTypes, TableOptions
from calib_jax.predictions.tables.named_columns import Column, Table

_LABEL_PREFIX = re.compile(r"(labels?|class|category|target|y)[\W_]+", re.IGNORECASE)
# A column whose name has one of these words says who or what was photographed, and how.
_METADATA_WORD = re.compile(
    "sex|gender|(fe)?male|(wo)?m[ae]n|m|f|age|left|right|side|laterality|view|site|hospital|centre|"
    "center|scanner|camera|device|source|date|time|year|width|height|id|fold|split|train(ing)?|"
    "val(id|idation)?|test"
)
_FLAGS = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0, "": 0}
_MIN_FLAG_FRACTION = 0.8  # this much of a one-hot column must be 0 or 1


def text_of(table: Table, index: int) -> np.ndarray:
    return np.array([spellings.as_text(x) for x in table.values(index).tolist()], object)


def read_without_header(path: Path, finder: FileFinder, min_columns: int) -> Table:
    """Names the columns by what they hold, or else "column 1" and so on."""
    widths_above, path_index = set[int](), 0

    def names_an_image(cell: str) -> bool:
        is_one_name = image_listing.has_image_suffix(cell) and not re.search(r"[,;\t|]", cell)
        return is_one_name or bool(cell and finder.find(cell))

    def column_types(cells: Sequence[str]) -> ColumnTypes:
        nonlocal path_index
        width = sum(map(bool, cells))
        images = [i for i, cell in enumerate(cells) if names_an_image(cell)]
        # A row of the same width further up is a header or data, and must not be skipped.
        if width < min_columns or width in widths_above or not images:
            widths_above.add(width)
            raise headers.NotTheHeader("names no image")
        # A row's number or a label may also be some image's name without its suffix.
        path_index = max(images, key=lambda i: image_listing.has_image_suffix(cells[i]))
        return ColumnTypes(range(len(cells)), ())

    options = TableOptions(column_types=column_types, are_column_names=lambda _: False)
    table = table_files.read_table(path, options)
    is_data = path_index < len(table.header) and names_an_image(table.header[path_index])
    if table.row_numbers is None or not is_data:
        raise InputError(f"{path} has a header.")
    values = [np.array([x, *text_of(table, i)], object) for i, x in enumerate(table.header)]
    names = _names_by_content(values, path_index)
    return table.replace(
        columns=[_column(name, x) for name, x in zip(names, values, strict=True)],
        row_numbers=np.array([table.row_numbers[0] - 1, *table.row_numbers]),
    )


def with_one_hot_as_label(table: Table, free: Sequence[int], named: str | None) -> Table | None:
    """Replaces a 0/1 column for each class by one column, "label". Returns None if there are none.

    Args:
      free: the positions of the columns that have no other role.
      named: the classes' columns, with commas between them, if the user listed them.
    """
    flags = {
        index: _flags(table, index)
        for index in free
        if table.header[index] and not table.columns[index].is_wide
    }
    if named:
        matches = [headers.matching(table.header, (), x.strip()) for x in named.split(",")]
        if not all(x and x[0] in flags for x in matches):
            return None
        flags = {x[0]: flags[x[0]] for x in matches}
    else:
        flags = {i: x for i, x in flags.items() if 1 in x and np.mean(x >= 0) >= _MIN_FLAG_FRACTION}
        # A column with other values too, such as a count, is no class if the rest suffice.
        clean = {i: x for i, x in flags.items() if x.min() >= 0}
        flags = clean if clean and np.all(sum(clean.values())) else flags
    names = {index: table.header[index] for index in flags}
    prefixed = {i: name for i, name in names.items() if _LABEL_PREFIX.match(name)}
    if len(prefixed) > 1 and (not named or prefixed == names):
        names = {i: _LABEL_PREFIX.sub("", name, count=1) for i, name in prefixed.items()}
    if len(names) < 2:
        return None
    for index in names:
        table.refuse(flags[index] < 0, index, "{} is neither 0 nor 1, as a one-hot label must be")
    classes = _single_ones(table, list(names), np.stack([flags[i] for i in names], axis=1))
    label = _column("label", np.array(list(names.values()), object)[classes])
    others = [column for index, column in enumerate(table.columns) if index not in names]
    remark = f"The labels of {table.path} are its one-hot columns {listed(list(names.values()))}."
    return table.replace(columns=[*others, label], remarks=(remark,))


def require_evident_labels(original: Table, merged: Table, taken: Collection[int]) -> None:
    """Refuses one-hot columns that nobody named, if they may describe something but the class.

    Args:
      merged: the result of `with_one_hot_as_label`.
      taken: the positions of its columns that have a role.
    """
    kept = merged.header[:-1]
    one_hot = [name for name in original.header if name not in kept]
    if all(map(_LABEL_PREFIX.match, one_hot)):
        return
    rivals = [x for i, x in enumerate(kept) if i not in taken and _may_hold_labels(merged, i)]
    remedy = f"`config.data.label_column={','.join(one_hot)!r}`"
    if rivals:
        raise InputError(
            f"{original.path} has no column 'label'. Its classes may be in {listed(rivals)}, or in "
            f"the 0/1 columns {listed(one_hot)}. Say which, as in "
            f"`config.data.label_column={rivals[0]!r}` or {remedy}."
        )
    if 2 * sum(map(_is_metadata, one_hot)) > len(one_hot):
        raise InputError(
            f"{original.path} has no column 'label', and its 0/1 columns {listed(one_hot)} don't "
            f"look like classes. Add a column of labels or, if they are the classes, {remedy}."
        )


def with_list_as_label(table: Table, index: int) -> Table:
    """Replaces a column of one-hot lists, as JSON and Parquet can hold, by the classes' numbers."""
    values = table.values(index)
    if values.ndim == 1:
        return table
    is_flag = np.isin(values, (0, 1))
    table.refuse(
        ~is_flag, index, "a label must be one name, or a one-hot list, which can't hold {}"
    )
    columns = list(table.columns)
    columns[index] = _column(table.header[index], _single_ones(table, [index], values))
    return table.replace(columns=columns)


def _may_hold_labels(table: Table, index: int) -> bool:
    name = table.header[index]
    if not name or table.columns[index].is_wide or _is_metadata(name):
        return False
    values = text_of(table, index)
    is_all_zeros = not _flags(table, index).any()
    return not is_all_zeros and 1 < len(set(values) - {""}) <= max(2, len(values) // 2)


def _is_metadata(name: str) -> bool:
    words = re.split(r"[\W_\d]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return is_group_name(name) or any(map(_METADATA_WORD.fullmatch, words))


def _are_row_numbers(cells: np.ndarray) -> bool:
    return any(list(cells) == [str(start + i) for i in range(len(cells))] for start in (0, 1))


def _names_by_content(values: list[np.ndarray], path_index: int) -> list[str]:
    names = [f"column {index + 1}" if any(x) else "" for index, x in enumerate(values)]
    names[path_index] = "path"
    others = [index for index, name in enumerate(names) if name.startswith("column")]
    if len(others) > 1:
        for index in others:
            if all(cell.lower() in folders.PART_BY_NAME for cell in values[index]):
                names[index] = "split"
        others = [i for i in others if names[i] != "split" and not _are_row_numbers(values[i])]
    if len(others) == 1:
        names[others[0]] = "label"
    return names


def _flags(table: Table, index: int) -> np.ndarray:
    """A column's values as 0 and 1, with -1 for anything else."""
    texts, codes = np.unique(text_of(table, index).astype(str), return_inverse=True)
    return np.array([_FLAGS.get(spellings.name_key(text), -1) for text in texts])[codes]


def _single_ones(table: Table, indices: list[int], flags: np.ndarray) -> np.ndarray:
    counts = flags.sum(axis=1).astype(int)
    if len(bad := np.flatnonzero(counts != 1)):
        raise InputError(
            f"{table.where(bad[0], indices)}: {counts[bad[0]]} classes are marked, and a one-hot "
            f"label needs exactly one ({len(bad):,} such rows). If the images have several labels "
            "each, train on one of the columns, with `config.data.label_column=NAME`. If some of "
            "the columns aren't classes, list the others, as in `config.data.label_column=cat,dog`."
        )
    return flags.argmax(axis=1)


def _column(name: str, values: np.ndarray) -> Column:
    return Column(name, len(values), len(values), False, lambda: values)
