"""Tables of other kinds than a label beside each class's score, and other tools' column types."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from core_helpers import simulated

from calib_jax import metrics
from calib_jax._utils.text import decoded
from calib_jax.audit import evaluate
from calib_jax.audit.readers import read_scored, table_of
from calib_jax.cli import main
from calib_jax.errors import InputError
from calib_jax.predictions.readers.options import ReadOptions

PROBS, LABELS = simulated(0, 200, 3)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, name="table.csv", **options):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_scored(Path(name), ReadOptions(**options))


@pytest.mark.parametrize(
    ("rows", "weights"),
    [
        ('0,0.25,"1,000"\n1,0.5,100', [1000, 100]),
        ('0,0.25,"1,234,567.5"\n1,0.5,"2,000"', [1234567.5, 2000]),
        ("0,0.25,1.000\n1,0.5,100", [1, 100]),
        ("0;0,25;1.000\n1;0,5;100", [1000, 100]),
        ("0;0,25;1,250\n1;0,5;100", [1.25, 100]),
        ("0;0,25;1.234,5\n1;0,5;1.000.000", [1234.5, 1e6]),
        ("0;0,25;1\N{NO-BREAK SPACE}234,567\n1;0,5;2'000", [1234.567, 2000]),
        ("0;0,25;1.5\n1;0,5;1.250", [1.5, 1.25]),
        ("0;25,5%;1.000\n1;50%;100", [1000, 100]),
    ],
)
def test_one_file_has_one_decimal_mark(rows, weights):
    header = "label;prob;w" if ";" in rows else "label,prob,w"
    assert read(f"{header}\n{rows}\n", weight_column="w").weights.tolist() == weights


def test_numbers_as_accountants_and_east_asian_keyboards_write_them():
    wide = "\N{FULLWIDTH DIGIT TWO}\N{FULLWIDTH FULL STOP}\N{FULLWIDTH DIGIT FIVE}"
    logits = read(f"label,note,logit_0,logit_1\n0,a\0,(1.5),{wide}\n1,b,0.5-,1\n").values
    assert logits.tolist() == [[-1.5, 2.5], [-0.5, 1]]


@pytest.mark.parametrize("rows", ["0;25%;1,000\n1;50%;100", "0;0.25;1,000\n1;0,5;100"])
def test_a_mark_that_nothing_settles_is_refused(rows):
    with pytest.raises(InputError, match=r"row 2, column 'w': '1,000' could hold a decimal mark"):
        read(f"label;prob;w\n{rows}\n", weight_column="w")


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("grade \N{ROMAN NUMERAL TWO}", "utf-8"),
        ("grade \N{ROMAN NUMERAL TWO}", "utf-8-sig"),
        ("grade \N{ROMAN NUMERAL TWO}", "utf-16"),
        ("é", "cp1252"),
    ],
)
def test_one_character_outside_ascii_is_decoded(name, encoding):
    content = f"label,pred,confidence\n{name},a,0.9\na,a,0.8\n".encode(encoding)
    assert read(content).class_names == ("a", name)


def test_bytes_that_are_no_text_are_not_decoded():
    assert decoded(b"") == "" and decoded(bytes(range(256))) is None


@pytest.mark.parametrize(
    ("value", "shown_as"),
    [(22.7, '0.0"%"'), (22.7, "0.0\\%"), (22.7, '0.0" %"'), (0.227, "0.0%"), (0.227, "0.000_%")],
)
@pytest.mark.parametrize("header", ["prob", "prob (%)"])
def test_only_a_bare_percent_sign_multiplies_an_excel_cell(value, shown_as, header):
    workbook = openpyxl.Workbook()
    for row in (["label", header], [0, value], [1, value]):
        workbook.active.append(row)
    for cell in workbook.active["B"][1:]:
        cell.number_format = shown_as
    workbook.save("table.xlsx")
    expected = 0.00227 if "_" in shown_as and "%" in header else 0.227
    np.testing.assert_allclose(read(None, "table.xlsx").values[:, 1], expected)


@pytest.mark.parametrize("name", ["tokens", "indices"])
def test_unrelated_lists_of_different_lengths_are_ignored(name):
    lists = [list(range(row % 4)) for row in range(200)]
    frame = pd.DataFrame({"label": LABELS, "probs": list(PROBS), name: lists})
    frame.to_json("table.jsonl", orient="records", lines=True, double_precision=15)
    np.testing.assert_allclose(read(None, "table.jsonl").values, PROBS, atol=1e-14)
    for data in (frame, {"label": LABELS, "probs": PROBS, name: lists}):
        table = table_of(data, "predictions", 1)
        np.testing.assert_array_equal(read_scored(table, ReadOptions()).values, PROBS)


def outcomes(seed=0, size=600):
    """A model that is less sure than a coin in some rows, as one with many classes is."""
    rng = np.random.default_rng(seed)
    confidence = rng.uniform(0.3, 1, size)
    return pd.DataFrame({"confidence": confidence, "correct": rng.random(size) < confidence**1.3})


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda x: x, {}),
        (lambda x: x.astype({"correct": int}).assign(pred="cat"), {}),
        (lambda x: x.assign(label="cat", correct=np.where(x.correct, "Yes", "no")), {}),
        (lambda x: x, {"label_column": "correct"}),
        (lambda x: x, {"label_column": "correct", "prob_columns": ["confidence"]}),
        (lambda x: x.set_axis(["score", "Is correct"], axis=1), {"confidence_column": "score"}),
    ],
)
def test_confidence_and_correct_are_the_top_labels(change, options):
    rows = outcomes()
    top = read(change(rows).to_csv(index=False), **options).sample.top
    np.testing.assert_allclose(top.confidence, rows.confidence)
    np.testing.assert_array_equal(top.correct, rows.correct)


def test_every_classs_probability_beside_correct_gives_the_top_labels():
    correct = PROBS.argmax(axis=1) == LABELS
    content = pd.DataFrame(PROBS).add_prefix("prob_").assign(correct=correct).to_csv(index=False)
    top = read(content).sample.top
    np.testing.assert_allclose(top.confidence, PROBS.max(axis=1))
    np.testing.assert_array_equal(top.correct, correct)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("score,correct\n0.9,1\n", "predicted label with `confidence_column`"),
        ("confidence,correct\n0.9,1\n0.8,B\n", "row 3, column 'correct': 'B' doesn't say whether"),
        ("confidence,ok\n0.9,1\n", "rename it to 'correct'"),
    ],
)
def test_unclear_outcomes_are_explained(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_outcomes_are_audited_compared_and_applied_without_class_names(capsys):
    rows, other = outcomes(), outcomes(2)
    audit = evaluate(rows, validation=outcomes(1, 3000), target_risk=0.15)
    results, cutoff = audit.results, audit.results["cutoff"]
    assert results["accuracy"] == pytest.approx(rows.correct.mean())
    top = metrics.from_confidence(rows.confidence.to_numpy(), rows.correct.to_numpy())
    assert results["ece"] == pytest.approx(top.ece()) and results["num_classes"] is None
    error = 1 - rows.correct[rows.confidence > cutoff].mean()
    assert results["accepted_error"] == pytest.approx(error) and error < 0.15
    audit.save_report("audit.html")
    for text in (str(audit), json.dumps(results), Path("audit.html").read_text()):
        assert "(right)" not in text and "(wrong)" not in text and "2 classes" not in text

    rows.rename_axis("id").to_csv("a.csv")
    other.rename_axis("id").to_csv("b.csv")
    assert main(["compare", "a.csv", "b.csv", "--json"]) == 0
    difference = json.loads(capsys.readouterr().out)["accuracy"]["difference"]
    assert difference == pytest.approx(rows.correct.mean() - other.correct.mean())

    audit.calibrator.save("saved.json")
    rows[["confidence"]].to_csv("new.csv", index=False)
    assert main(["apply", "saved.json", "new.csv", "--output=out.csv"]) == 0
    applied = pd.read_csv("out.csv")
    assert list(applied) == [
        "input_confidence",
        "confidence",
        "ask_a_person",
        "reason",
        "calibrated_by",
    ]
    assert applied.ask_a_person.equals(rows.confidence <= cutoff)
    expected = audit.calibrator.apply(confidence=rows.confidence.to_numpy())
    np.testing.assert_allclose(applied.confidence, expected)
    rows.confidence.rename("score").to_csv("scores.csv", index=False)
    assert main(["apply", "saved.json", "scores.csv"]) == 2
    assert "--confidence_column" in capsys.readouterr().err
    with pytest.raises(InputError, match="`per_class` needs"):
        evaluate(rows, per_class=True)
    with pytest.raises(InputError, match="says only whether each prediction was right"):
        evaluate(rows, prior=[0.5, 0.5])


@pytest.mark.parametrize(
    ("header", "label", "score"),
    [
        ("label_cat,label_dog,prob_cat,prob_dog", "label_cat", "prob_cat"),
        ("cat,dog,prob_cat,prob_dog", "cat", "prob_cat"),
        ("y_0,y_1,p0,p1", "y_0", "p0"),
    ],
)
def test_multi_label_columns_are_named_and_the_remedy_works(header, label, score):
    content = f"{header}\n1,0,0.9,0.2\n1,1,0.8,0.7\n0,0,0.1,0.3\n"
    remedy = f"`label_column`='{label}' `prob_columns`='{score}'"
    with pytest.raises(InputError, match=f"row 3.* multi-label.*{remedy}"):
        read(content)
    tag = read(content, label_column=label, prob_columns=[score])
    assert tag.values[:, tag.positive].tolist() == [0.9, 0.8, 0.1]
    assert (tag.labels == tag.positive).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "label,logit_cat,logit_dog\ncat,1,0\ncat|dog,1,1\n"),
        ("a.json", '{"labels": [[1, 1], [0, 1]], "probs": [[0.9, 0.8], [0.1, 0.7]]}'),
        ("a.json", '{"labels": [["cat", "dog"], ["dog"]], "probs": [[0.9, 0.8], [0.1, 0.7]]}'),
    ],
)
def test_other_forms_of_multi_label_data_are_named(name, content):
    with pytest.raises(InputError, match=r"multi-label.* Audit each tag"):
        read(content, name)


@pytest.mark.parametrize(
    ("names", "separator"),
    [
        (("__background__", "cat"), "_"),
        (("_other", "cat"), "_"),
        (("_silence_", "_unknown_"), "_"),
        (("__label__a", "__label__b"), "_"),
        (("cat", "dog"), "__"),
    ],
)
def test_a_class_keeps_its_own_underscores(names, separator):
    header = ",".join(f"logit{separator}{name}" for name in names)
    predictions = read(f"label,{header}\n{names[1]},0,1\n{names[0]},0,1\n")
    assert predictions.class_names == names and predictions.labels.tolist() == [1, 0]


def test_too_many_classes_are_refused_from_the_header(monkeypatch):
    monkeypatch.setattr(pd, "read_csv", lambda *_, **__: pytest.fail("The cells were read."))
    header = ",".join(f"logit_{k}" for k in range(100_001))
    with pytest.raises(InputError, match=r"table\.csv has 100,001 classes, past the limit"):
        read(f"label,{header}\n0{',0' * 100_001}\n")
