"""One set of predictions, in every format and layout, gives one result or a refusal."""

import csv
import gzip
import importlib.util
import io
import json
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from core_helpers import simulated
from hypothesis import given, settings
from hypothesis import strategies as st

from calib_jax import metrics
from calib_jax.audit.readers import read_scored
from calib_jax.errors import InputError
from calib_jax.predictions.readers.options import ReadOptions

NAME_SETS = [
    ["0", "1", "2"],
    ["1", "2", "3"],
    ["-1", "0", "1"],
    ["10", "9", "100"],
    ["2", "0", "1"],
    ["01", "1", "001"],
    ["a", "A", "c"],
    ["Normal", "COVID19", "Pneumonia"],
    ["B12", "B6", "B1"],
    ["C", "C++", "C#"],
    ["hot dog", "hot_dog", "café"],
    ["NA", "None", "nan"],
    ["class", "label", "max"],
    ["a,b", 'say "hi"', "x;y"],
    ["<50%", "50% or more", "1.5"],
    ["<50%", "50% or more", "n/a%"],
    ["True", "False", "maybe"],
    ["cat", "dog"],
    ["yes", "no"],
    ["1", "0"],
    ["-1", "1"],
    ["x", "X"],
]


def layouts(probs, labels, names):
    """Columns by name, and the flags that a user would give with them."""
    named, order = np.array(names), np.argsort(-probs, axis=1)
    truth, logits, classes = named[labels], np.log(probs), list(enumerate(names))
    top = {"pred": named[order[:, 0]], "confidence": probs.max(axis=1)}
    by_class = {f"prob_{name}": probs[:, k] for k, name in classes}
    ranks = range(len(names))
    ranked = {f"index_{r}": named[order[:, r]] for r in ranks}
    ranked |= {f"prob_{r}": np.sort(probs)[:, -1 - r] for r in ranks}
    found = {
        "probabilities": ({"label": truth, **by_class}, {}),
        "logits": ({"y_true": truth, **{f"logit_{x}": logits[:, k] for k, x in classes}}, {}),
        "one-hot": ({**{f"label_{x}": 1 * (labels == k) for k, x in classes}, **by_class}, {}),
        "top label": ({"true_label": truth, **top}, {}),
        "top k": ({"target": truth, **ranked}, {}),
        "predict": ({"class": top["pred"], "confidence": top["confidence"], **by_class}, {}),
        "pattern": (
            {"gold": truth, **{f"score_{x}": probs[:, k] for k, x in classes}},
            {"label_column": "gold", "prob_columns": ["score_*"]},
        ),
        "tidymodels": (
            {
                "truth": truth,
                ".pred_class": top["pred"],
                **{f".pred_{x}": probs[:, k] for k, x in classes if x != "class"},
            },
            {},
        ),
        "lists": ({"labels": truth, "probs": probs}, {"class_names": names}),
        "positions": ({"labels": labels, "logits": logits}, {"class_names": names}),
        "unnamed kind": ({"label_ids": labels, "predictions": logits}, {"kind": "logits"}),
        "ranked lists": ({"label": truth, "indices": named[order], "probs": -np.sort(-probs)}, {}),
    }
    found["predict with truth"] = {**found["predict"][0], "label": truth}, {}
    if all(name == str(int(name)) for name in names if name.lstrip("-").isdigit()) and all(
        name.lstrip("-").isdigit() for name in names
    ):
        found["numbers"] = {"label": truth.astype(int), "probs": probs}, {"class_names": names}
    if len(names) == 2:
        found["one probability"] = (
            {"label": truth, "y_pred": top["pred"], "y_prob": probs[:, 1]},
            {"positive_class": names[1]},
        )
    return found


def save_pair(columns, path):
    (labels,) = {"labels", "label_ids"} & columns.keys()
    (scores,) = columns.keys() - {labels}
    np.save(path, columns[scores])
    np.save(path.with_name("y.npy"), columns[labels])
    return {"labels": str(path.with_name("y.npy")), "kind": scores.replace("predictions", "logits")}


def frame_of(columns):
    return pd.DataFrame({name: values.tolist() for name, values in columns.items()})


def save_json(path, frame, **options):
    frame.to_json(path, double_precision=15, **options)


WRITERS = {
    "a.csv": lambda x, path: frame_of(x).to_csv(path),
    "b.csv": lambda x, path: frame_of(x).to_csv(path, sep=";", decimal=",", index=False),
    "c.tsv.gz": lambda x, path: frame_of(x).to_csv(path, sep="\t", index=False),
    "r.txt": lambda x, path: frame_of(x).to_csv(
        path, sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC
    ),
    "records.json": lambda x, path: save_json(path, frame_of(x), orient="records"),
    "columns.json": lambda x, path: save_json(path, frame_of(x)),
    "index.json": lambda x, path: save_json(path, frame_of(x), orient="index"),
    "split.json": lambda x, path: save_json(path, frame_of(x), orient="split"),
    "table.json": lambda x, path: save_json(path, frame_of(x), orient="table"),
    "lists.json": lambda x, path: path.write_text(json.dumps(frame_of(x).to_dict("list"))) and None,
    "lines.json": lambda x, path: save_json(path, frame_of(x), orient="records", lines=True),
    "a.jsonl": lambda x, path: save_json(path, frame_of(x), orient="records", lines=True),
    "a.parquet": lambda x, path: frame_of(x).to_parquet(path),
    "a.xlsx": lambda x, path: frame_of(x).to_excel(path, startrow=2),
    "a.npz": lambda x, path: np.savez(path, **x),
    "a.npy": save_pair,
}
if not importlib.util.find_spec("pyarrow"):
    del WRITERS["a.parquet"]


def outcomes(folder, names, seed, files):
    """For each layout and file: each row's confidence and correctness, or None for a refusal."""
    rng = np.random.default_rng(seed)
    probs, labels = simulated(seed, 60, len(names))
    expected = np.c_[probs.max(axis=1), probs.argmax(axis=1) == labels]
    for layout, (columns, flags) in layouts(probs, labels, names).items():
        for file in files:
            has_lists = any(values.ndim > 1 for values in columns.values())
            is_flat = file.endswith((".csv", ".gz", ".txt", ".xlsx"))
            if (has_lists and is_flat) or (file == "a.npy" and len(columns) != 2):
                continue
            if file == "a.npy" and layout == "numbers":
                continue
            shuffled = {str(name): columns[name] for name in rng.permutation(list(columns))}
            more = WRITERS[file](shuffled, folder / file) or {}
            try:
                top = read_scored(folder / file, ReadOptions(**{**flags, **more})).sample.top
            except InputError:
                yield layout, file, False
                continue
            found = np.c_[top.confidence, top.correct]
            np.testing.assert_allclose(found, expected, atol=1e-9, err_msg=f"{layout} in {file}")
            yield layout, file, True


@pytest.mark.parametrize("names", [["0", "1", "2"], ["Normal", "COVID19", "Flu"], ["cat", "dog"]])
def test_with_plain_names_every_format_and_layout_is_read(names, tmp_path):
    found = list(outcomes(tmp_path, names, 0, WRITERS))
    assert {layout for layout, _, is_read in found if not is_read} == {"predict"}
    assert not any(is_read for layout, _, is_read in found if layout == "predict")


@pytest.mark.parametrize("names", NAME_SETS, ids=",".join)
@settings(max_examples=3)
@given(st.integers(0, 1000), st.sets(st.sampled_from(sorted(WRITERS)), min_size=3, max_size=3))
def test_awkward_names_give_the_one_result_or_a_refusal(names, tmp_path_factory, seed, files):
    found = list(outcomes(tmp_path_factory.mktemp("formats"), names, seed, sorted(files)))
    assert np.mean([is_read for *_, is_read in found]) > 0.2


PROBS, LABELS = simulated(0, 200, 3)


def assert_standard(found):
    assert isinstance(found, dict), found
    expected = [f(PROBS, LABELS) for f in (metrics.accuracy, metrics.ece, metrics.nll)]
    keys = ("accuracy", "ece", "negative_log_likelihood")
    assert [found[key] for key in keys] == pytest.approx(expected)


def test_nested_objects_and_lists_of_class_names(audit, tmp_path):
    names = np.array(["x", "y", "z"])
    records = [
        {"meta": {"id": 1}, "label": label, "probs": dict(zip(names, row, strict=True))}
        for label, row in zip(names[LABELS], PROBS.tolist(), strict=True)
    ]
    whole = {"classes": list(names), "labels": names[LABELS].tolist(), "probs": PROBS.tolist()}
    for content in (records, {"model": "m", "rows": records}, whole):
        (tmp_path / "a.json").write_text(json.dumps(content))
        assert_standard(audit("a.json"))
    pytest.importorskip("pyarrow")
    pd.DataFrame(records).to_parquet("a.parquet")
    assert_standard(audit("a.parquet"))


def test_each_flag_works_for_arrays_and_for_tables(audit):
    np.save("y.npy", LABELS)
    np.savez("hf.npz", predictions=np.log(PROBS), label_ids=LABELS)
    np.savez("odd.npz", gold=LABELS, out=PROBS, features=PROBS**2, paths=np.array([None] * 200))
    np.savez("top.npz", a=LABELS, b=PROBS.argmax(axis=1), c=PROBS.max(axis=1))
    np.savez("sklearn.npz", y_true=LABELS, y_pred=PROBS.argmax(axis=1), y_prob=PROBS)
    pd.DataFrame(PROBS).add_prefix("prob_").to_csv("unlabelled.csv")
    assert "--kind" in audit("hf.npz")
    assert_standard(audit("hf.npz", "--kind=logits"))
    assert_standard(audit("sklearn.npz"))
    assert_standard(audit("odd.npz", "--label_column=gold", "--prob_columns=out"))
    assert "--prob_columns" in audit("odd.npz", "--label_column=gold", "--kind=probs")
    assert_standard(audit("unlabelled.csv", "--labels=y.npy"))
    top = audit("top.npz", "--label_column=a", "--prediction_column=b", "--confidence_column=c")
    assert top["ece"] == pytest.approx(metrics.ece(PROBS, LABELS))
    assert "no column 'gold'" in audit("sklearn.npz", "--label_column=gold")


def test_a_tables_column_flags_leave_an_npz_beside_it_alone(audit):
    pd.DataFrame(PROBS).add_prefix("z").assign(gold=LABELS).to_csv("test.csv")
    probs, labels = simulated(1, 200, 3)
    np.savez("fit.npz", probs=probs, labels=labels)
    flags = ["--validation=fit.npz", "--label_column=gold", "--prob_columns=z*"]
    assert_standard(audit("test.csv", *flags))


def test_a_workbook_with_several_sheets_and_percent_cells(audit):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the run"])
    for title in ("test", "validation"):
        sheet = book.create_sheet(title)
        sheet.append(["label", *(f"prob_{k} (%)" for k in range(3))])
        for label, row in zip(LABELS.tolist(), PROBS.tolist(), strict=True):
            sheet.append([label, *row])
        for row in sheet["B2:D201"]:
            for cell in row:
                cell.number_format = "0.0%"
    book.save("a.xlsx")
    assert "'test', 'validation'. Choose with --sheet" in audit("a.xlsx")
    assert_standard(audit("a.xlsx", "--sheet=test"))
    assert "Did you mean 'test'" in audit("a.xlsx", "--sheet=tset")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"label": 0, "probs": [0.5, 0.5]}, {"label": 1, "probs": [1]}]', "row 1.*has 1 values"),
        ('[{"label": 0, "prob": 0.5}, {"label": 1}]', "row 1, column 'prob': the cell is empty"),
        ('[{"label": 0, "prob": 0.5}, {"label": [1], "prob": 0.5}]', "one label in each cell"),
        ('[{"label": 0, "prob": 0.5}, 7]', "row 1: expected an object"),
        ('{"label": 0, "prob": 0.5}\n{"label": 0,', "not valid JSON.*line 2"),
        ('{"labels": [0, 1, 1], "probs": [0.5, 0.5]}', "2 rows of probs and 3 labels"),
        ("[]", "no records"),
        ("{}", "no label column"),
        ("[" * 100_000, "100,000 levels of nesting, past the limit of 32"),
    ],
    ids=lambda value: value[:40],
)
def test_wrong_json_is_explained(content, cause, tmp_path):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_scored(tmp_path / "a.json", ReadOptions())


@pytest.mark.parametrize(
    ("shape", "unit"),
    [((10**6, 1000), "values"), ((10**8, 2), "rows"), ((10**4, 10**6), "values")],
)
def test_an_arrays_size_is_refused_from_its_header(shape, unit, audit):
    with zipfile.ZipFile("big.npz", "w") as archive:
        for name, size in (("logits", shape), ("labels", shape[:1])):
            with archive.open(f"{name}.npy", "w") as file:
                header = {"descr": "<f4", "fortran_order": False, "shape": size}
                np.lib.format.write_array_header_1_0(file, header)
    assert f"{unit}, past the limit" in audit("big.npz")


@pytest.mark.parametrize("file", ["a.csv", "c.tsv.gz", "a.jsonl", "a.parquet", "a.xlsx", "a.npz"])
def test_one_flag_moves_every_formats_limits(file, audit, tmp_path):
    if file not in WRITERS:
        pytest.skip("needs pyarrow")
    WRITERS[file]({"label": LABELS, **{f"p{k}": PROBS[:, k] for k in range(3)}}, tmp_path / file)
    message = audit(file, "--limit_factor=1e-5")
    assert "past the limit" in message and "add --limit_factor=" in message
    assert_standard(audit(file, "--limit_factor=2"))


def test_the_limits_on_classes_and_on_unzipped_text(audit, tmp_path):
    np.savez("wide.npz", logits=np.zeros((2, 100_001), np.float16), labels=[0, 1])
    assert "100,001 classes, past the limit of 100,000" in audit("wide.npz")
    assert len(read_scored(tmp_path / "wide.npz", ReadOptions(limit_factor=2)).class_names) > 1e5
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b" " * 10**6))
    assert "bytes of text, past the limit" in audit("a.csv.gz", "--limit_factor=0.001")


def test_half_precision_logits_are_never_widened_whole(audit):
    logits = np.zeros((40_000, 1000), np.float16)
    np.savez_compressed("zeros.npz", logits=logits, labels=np.arange(40_000) % 1000)
    tracemalloc.start()
    found = audit("zeros.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["negative_log_likelihood"] == pytest.approx(np.log(1000))
    assert peak < logits.nbytes + 80e6  # one float64 copy would take 320 MB


def test_one_long_label_takes_its_memory_once(tmp_path):
    text = io.StringIO()
    rows = [["cat", "cat", 0.9]] * 2000 + [["x" * 10**5, "dog", 0.9]]
    csv.writer(text).writerows([["label", "pred", "confidence"], *rows])
    (tmp_path / "a.csv").write_text(text.getvalue())
    tracemalloc.start()
    read_scored(tmp_path / "a.csv", ReadOptions())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # as fixed-width text it would take 800 MB


def test_a_json_array_in_a_file_named_jsonl(audit, tmp_path):
    records = [{"label": 1, "prob": 0.8}, {"label": 1, "prob": 0.3}, {"label": 0, "prob": 0.1}]
    (tmp_path / "a.jsonl").write_text(json.dumps(records))
    assert audit("a.jsonl")["accuracy"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("factor", [1, 10_000])
@pytest.mark.parametrize(("start", "end"), [("[", "]"), ('{"a":', "}")])
def test_deeply_nested_json_is_refused_whatever_the_limit(start, end, factor, audit, tmp_path):
    (tmp_path / "a.json").write_text(start * 50_000 + "1" + end * 50_000)
    assert "levels of nesting" in audit("a.json", f"--limit_factor={factor}")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("label,prob_0,prob_1,prob_2", "{},0.2,0.3,0.5"),
        ("label,prob", "{},0.3"),
        ("label,pred_label,confidence", "{},1,0.7"),
        ("pred_label,label,confidence", "{},1,0.7"),
        ("label,index_0,index_1,prob_0,prob_1", "{},1,0,0.6,0.3"),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.npz"])
def test_a_huge_label_is_refused_in_every_layout(header, row, name, audit, tmp_path):
    lines = [header, *(row.format(label) for label in (0, 1, 1, 10**9))]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    np.savez("a.npz", **pd.read_csv("a.csv"))
    assert "the label '1000000000' is out of range" in audit(name)


def test_large_codes_can_be_the_classes(audit, tmp_path):
    rows = "label,pred_label,confidence\n{0},{0},0.9\n{1},{0},0.7\n"
    (tmp_path / "a.csv").write_text(rows.format(22298006, 10**9))
    assert audit("a.csv")["accuracy"] == 0.5
    (tmp_path / "a.csv").write_text(rows.format(0, 10**9))
    assert audit("a.csv", "--class_names=0,1000000000")["accuracy"] == 0.5


def test_a_class_that_each_column_spells_its_own_way_gives_a_warning(audit, tmp_path):
    rows = "cat,cat,0.9\n" * 30 + "chien,dog,0.8\n" * 10
    (tmp_path / "a.csv").write_text("label,pred_label,confidence\n" + rows)
    (warning,) = audit("a.csv")["warnings"]
    assert "'chien' is never predicted, and the prediction 'dog' is never a true label" in warning
