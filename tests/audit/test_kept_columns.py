"""What `apply` does with the columns and rows that aren't predictions, and with its output file."""

import csv
import datetime
import decimal
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calib_jax._utils.text import from_spreadsheet_text, spreadsheet_text
from calib_jax.audit.readers import read_scored, read_table
from calib_jax.calibrators import Temperature
from calib_jax.cli import main
from calib_jax.predictions.readers.options import ReadOptions

LARGE = 2**53 + 1
LOGITS = {"logit_0": [1.0, 0.0], "logit_1": [0.0, 2.0]}


@pytest.fixture
def apply(tmp_path, monkeypatch, capsys):
    """Returns the message if the command refuses."""
    monkeypatch.chdir(tmp_path)
    Temperature(2.0).save("saved.json")

    def run(source, output="out.csv"):
        status = main(["apply", "saved.json", source, f"--output={output}"])
        assert status in (0, 2)
        message = capsys.readouterr().err
        return message if status else None

    return run


def records(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file) if path.endswith(".csv") else map(json.loads, file))


def test_parquet_columns_keep_their_values_and_types(apply):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    kept = {
        "id": pa.array([LARGE, None]),
        "unsigned": pa.array([None, 2**64 - 1], pa.uint64()),
        "small": pa.array([None, 3], pa.int8()),
        "flag": pa.array([True, None]),
        "price": pa.array([decimal.Decimal("1.10"), None]),
        "day": pa.array([datetime.date(2026, 1, 2), None]),
        "time": pa.array([1, None], pa.timestamp("ns", "UTC")),
        "site": pa.array(["a", None]).dictionary_encode(),
        "tokens": pa.array([[LARGE, None], [1]]),
        "one": pa.array([[1], [2]]),
        "hash": pa.array([b"\xff", None]),
    }
    parquet.write_table(pa.table(kept | LOGITS), "new.parquet")
    for suffix in ("parquet", "jsonl", "csv"):
        assert apply("new.parquet", f"out.{suffix}") is None
    assert parquet.read_table("out.parquet", columns=[*kept]).equals(pa.table(kept))
    first, second = records("out.jsonl")
    assert (first["id"], second["id"], second["unsigned"]) == (LARGE, None, 2**64 - 1)
    assert first["tokens"] == [LARGE, None] and first["flag"] is True
    first, second = records("out.csv")
    assert (first["id"], second["id"], second["small"]) == (str(LARGE), "", "3")
    assert (first["price"], first["day"]) == ("1.10", "2026-01-02")
    ids = read_table(Path("new.parquet"), ReadOptions()).values(0)
    assert ids.tolist() == [LARGE, None]


def test_json_values_keep_their_types(apply):
    kept = {"id": [LARGE, None], "n": [None, 3], "mixed": [1, "one"], "tags": [["a", "b"], []]}
    Path("new.json").write_text(json.dumps(kept | LOGITS))
    assert apply("new.json", "out.jsonl") is None
    written = {name: [row[name] for row in records("out.jsonl")] for name in kept}
    assert json.dumps(written) == json.dumps(kept)
    parquet = pytest.importorskip("pyarrow.parquet")
    assert apply("new.json", "out.parquet") is None
    table = parquet.read_table("out.parquet", columns=[*kept])
    assert table.to_pydict() == kept | {"mixed": ["1", "one"]} and table["n"].type == "int64"


def test_a_workbooks_cells_keep_their_types(apply):
    parquet = pytest.importorskip("pyarrow.parquet")
    workbook, day = openpyxl.Workbook(), datetime.datetime(2026, 1, 2)
    for row in (
        ["A title"],
        ["code", "n", "day", "note", *LOGITS],
        ["007", 3, day, "two\nlines", 1, 0],
        [],
        ["008", None, None, None, 0, 2],
    ):
        workbook.active.append(row)
    workbook.save("new.xlsx")
    assert apply("new.xlsx", "out.parquet") is None
    assert parquet.read_table("out.parquet", columns=["code", "n", "day", "note"]).to_pydict() == {
        "code": ["007", "008"],
        "n": [3, None],
        "day": [day, None],
        "note": ["two\nlines", None],
    }


def test_arrays_keep_their_values(apply):
    times = np.array(["2026-01-02T03:04", "NaT"], "datetime64[ns]")
    np.savez("new.npz", **LOGITS, id=[LARGE, 1], time=times, age=[np.nan, 0.5], box=np.eye(2))
    assert apply("new.npz", "out.jsonl") is None
    kept = [[row[name] for name in ("id", "time", "age", "box")] for row in records("out.jsonl")]
    assert kept == [[LARGE, "2026-01-02 03:04:00", None, [1, 0]], [1, None, 0.5, [0, 1]]]


def test_formulas_become_text_and_read_back(apply):
    ids, numbers = ["=1+1", "'@x"], ["-1.5", "+2e-3"]
    columns = {"id": ids, "=sum": numbers, "label": ["-a", "+b"]}
    Path("new.json").write_text(json.dumps(columns | {"logit_-a": [1, 0], "logit_+b": [0, 1]}))
    assert apply("new.json") is None
    rows = records("out.csv")
    assert [row["id"] for row in rows] == ["'=1+1", "''@x"]
    assert [row["'=sum"] for row in rows] == numbers
    assert [row["pred_label"] for row in rows] == ["'-a", "'+b"]
    table = read_table(Path("out.csv"), ReadOptions())
    assert table.header[:2] == ["id", "=sum"] and table.values(0).tolist() == ids
    predictions = read_scored(Path("out.csv"), ReadOptions(label_column="label"))
    assert predictions.class_names == ("-a", "+b") and predictions.labels.tolist() == [0, 1]


@given(st.text("'=+-@ \t1.a"))
def test_escaping_a_formula_can_always_be_undone(text):
    assert from_spreadsheet_text(spreadsheet_text(text)) == text
    assert not spreadsheet_text(text).strip().startswith(("=", "@"))


@pytest.mark.parametrize(
    ("header", "foot"),
    [
        ("logit_0,logit_1", "Total,1.5,1.5"),
        ("logit_0,logit_1", "MEAN:,0.5,0.5\nStd,0.1,0.1\nMax,0.8,0.8"),
        ("prob_0,prob_1", "Average,0.5,0.5"),
    ],
)
def test_a_summary_row_is_refused(apply, header, foot):
    Path("new.csv").write_text(f"name,{header}\na,0.2,0.8\nb,0.5,0.5\nc,0.8,0.2\n{foot}\n")
    assert "row 5, column 'name'" in apply("new.csv") and not Path("out.csv").exists()


@pytest.mark.parametrize(
    "content",
    [
        "rating,logit_0,logit_1\naverage,1,0\ngood,0,1\naverage,1,0\n",
        "name,logit_0,logit_1\nAda,1,0\nMax,0,1\n",
        "label,logit_kind,logit_mean\nkind,1,0\nmean,0,1\n",
    ],
)
def test_an_example_with_such_a_word_is_kept(apply, content):
    Path("new.csv").write_text(content)
    assert apply("new.csv") is None and len(records("out.csv")) == content.count("\n") - 1


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_only_an_earlier_output_is_replaced(apply, suffix):
    if suffix == "parquet":
        pytest.importorskip("pyarrow")

    def save(columns, name):
        frame = pd.DataFrame(columns)
        if suffix == "jsonl":
            frame.to_json(name, orient="records", lines=True)
        else:
            getattr(frame, f"to_{suffix}")(name, index=False)

    pd.DataFrame(LOGITS).to_csv("new.csv", index=False)
    np.savez("other.npz", logits=np.eye(2), site=["a", "b"])
    for source in ("new.csv", "new.csv", "other.npz"):
        assert apply(source, f"out.{suffix}") is None
    top = {"label": [0, 1], "pred_label": [0, 1], "confidence": [0.9, 0.8]}
    for columns in (LOGITS, {"a": [1]}, top, top | {"prob_0": [0.9, 0.2], "prob_1": [0.1, 0.8]}):
        save(columns, name := f"mine.{suffix}")
        before = Path(name).read_bytes()
        assert "is not an earlier output of apply" in apply("new.csv", name)
        assert Path(name).read_bytes() == before
