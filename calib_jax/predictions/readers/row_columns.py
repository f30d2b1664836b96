"""Reads the columns that describe each row: its group, cluster and weight."""

from typing import Any

import numpy as np

from calib_jax.errors import InputError
from calib_jax.predictions.readers import column_names
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions
from calib_jax.predictions.tables.headers import squeezed
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.predictions.tables.spellings import Categories, categories

MAX_GROUPS = 1000
_NO_GROUP = "(empty)"
_WEIGHT_NAMES = ("sampleweight", "sampleweights")


def with_row_columns(
    predictions: Predictions, table: Table, options: ReadOptions, *, are_optional: bool
) -> Predictions:
    """Adds the columns that the user named. With `are_optional`, a missing one is a warning."""
    size, fields = len(predictions.labels), dict[str, Any]()
    remarks, warnings = list(predictions.reading.remarks), list(predictions.reading.warnings)
    for keyword, name in options.row_columns.items():
        try:
            index = column_names.named(column_names.header_of(table), name, keyword)
        except InputError as error:
            if not (are_optional and isinstance(error, column_names.NoSuchColumn)):
                raise InputError(f"{table.path} {error}") from error
            warnings.append(
                f"{table.path} has no column {name!r}, so `{keyword}` doesn't apply to it."
            )
            continue
        if table.columns[index].is_wide or table.columns[index].num_rows != size:
            raise InputError(
                f"{table.path}, {table.named([index])}: `{keyword}` needs one value for each of "
                f"the {size:,} rows."
            )
        field, read = _READERS[keyword]
        fields[field] = read(table, index, warnings)
        remarks.append(f"{field.capitalize()}: {table.named([index])}.")
    if predictions.clusters and "clusters" not in fields:
        remarks.append("Clusters: the groups of images that the run's splits kept together.")
    for name in table.header:
        if options.weight_column is None and squeezed(name) in _WEIGHT_NAMES:
            remarks.append(
                f"The rows aren't weighted by {name!r}, unless you give `weight_column`."
            )
    reading = predictions.reading._replace(remarks=tuple(remarks), warnings=tuple(warnings))
    return predictions.replace(**fields, reading=reading)


def _weights(table: Table, index: int, warnings: list[str]) -> np.ndarray:
    weights = table.numbers(index).astype(float)
    table.refuse(weights < 0, index, "the weight {} is negative")
    table.refuse(np.isinf(weights), index, "a weight can't be infinite")
    if not weights.any():
        raise InputError(f"{table.path}, {table.named([index])}: every weight is 0.")
    return weights


def _groups(table: Table, index: int, warnings: list[str]) -> Categories:
    groups = categories(table, index, warnings)
    num_groups, size = len(groups.names), len(groups.codes)
    if num_groups > min(MAX_GROUPS, max(size // 2, 2)):
        raise InputError(
            f"{table.path}, {table.named([index])} has {num_groups:,} different values in "
            f"{size:,} rows, which is too many for `group_column`. If it says which rows belong "
            "together, such as a patient's, use `cluster_column`. If it is a measurement, put it "
            "into a few ranges first."
        )
    return groups._replace(names=tuple(name or _NO_GROUP for name in groups.names))


def _clusters(table: Table, index: int, warnings: list[str]) -> Categories:
    clusters, where = categories(table, index, warnings), f"{table.path}, {table.named([index])}"
    if "" in clusters.names:
        table.refuse(clusters.codes == clusters.names.index(""), index, "the cluster is missing")
    if len(clusters.names) == 1:
        raise InputError(f"{where} has one value, and `cluster_column` needs several clusters.")
    return clusters


_READERS = {
    "group_column": ("groups", _groups),
    "cluster_column": ("clusters", _clusters),
    "weight_column": ("weights", _weights),
}
