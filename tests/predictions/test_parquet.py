"""Scores in Parquet's own types: lists, tensors and Spark's vectors."""

import numpy as np
import pytest
from core_helpers import simulated

from calib_jax.audit.readers import read_scored
from calib_jax.errors import InputError
from calib_jax.predictions.readers.options import ReadOptions

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

PROBS, LABELS = simulated(0, 200, 3)


@pytest.fixture
def read(tmp_path):
    def written_and_read(columns):
        parquet.write_table(pa.table(columns), tmp_path / "table.parquet", row_group_size=64)
        return read_scored(tmp_path / "table.parquet", ReadOptions())

    return written_and_read


def spark_vectors(rows):
    """Every other row is sparse."""
    fields = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32())}
    vectors = [
        {"type": 0, "size": len(row), "indices": row.nonzero()[0], "values": row[row != 0]}
        if index % 2
        else {"type": 1, "values": row}
        for index, row in enumerate(rows)
    ]
    return pa.array(vectors, pa.struct(fields | {"values": pa.list_(pa.float64())}))


@pytest.mark.parametrize(
    "as_column",
    [
        pa.FixedShapeTensorArray.from_numpy_ndarray,
        lambda rows: pa.FixedShapeTensorArray.from_numpy_ndarray(rows.reshape(-1, 1, 3)),
        lambda rows: pa.array(rows[:, None].tolist()),
        spark_vectors,
    ],
)
def test_tensors_and_vectors_in_parquet(as_column, read):
    probs = PROBS.copy()
    probs[1] = 0.25, 0, 0.75
    columns = {"label": LABELS.astype(float), "probability": as_column(probs)}
    columns |= {"features": as_column(probs**2), "prediction": probs.argmax(axis=1) * 1.0}
    predictions = read(columns)
    np.testing.assert_array_equal(predictions.values, probs)
    np.testing.assert_array_equal(predictions.labels, LABELS)


def test_a_matrix_in_each_row_is_not_taken_for_classes(read):
    logits = pa.FixedShapeTensorArray.from_numpy_ndarray(np.zeros((200, 2, 3)))
    with pytest.raises(InputError, match=r"shape \(200, 2, 3\)"):
        read({"label": LABELS, "logits": logits})


@pytest.mark.parametrize("name", ["tokens", "indices"])
def test_other_lists_of_different_lengths_are_ignored(name, read):
    lists = [list(range(row % 4)) for row in range(200)]
    predictions = read({"label": LABELS, "probs": list(PROBS), name: lists})
    np.testing.assert_array_equal(predictions.values, PROBS)
