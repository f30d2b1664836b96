"""Files that are valid, but could be taken the wrong way."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from core_helpers import SHARED, needs_shared, simulated

from calib_jax import metrics
from calib_jax.cli import main

PROBS, LABELS = simulated(0, 200, 3)
PREDICTED, ACCURACY = PROBS.argmax(axis=1), metrics.accuracy(PROBS, LABELS)
PAIR, PAIR_LABELS = simulated(1, 200, 2)


def save(file="a.csv", **columns):
    pd.DataFrame(columns).to_csv(file, index=False)
    return file


def by_class(probs, prefix="prob_", names="0123456789"):
    return {f"{prefix}{name}": column for name, column in zip(names, probs.T, strict=False)}


def test_our_own_predict_output_is_never_taken_for_the_truth(audit, jax):
    from calib_jax.calibrators import Identity
    from calib_jax.evaluation.image_answers import as_csv
    from calib_jax.serving import Rule

    names = np.array(["=cat", "dog", "eel"])
    answers = Rule(Identity()).apply(probs=PROBS, class_names=names)
    written = as_csv([f"{i}.png" for i in range(200)], answers, {})
    frame = pd.read_csv(io.StringIO(written))
    assert "--label_column" in audit(save(**frame))
    assert "--label_column, perhaps 'folder'" in audit(save(**frame, folder=names[LABELS]))
    assert audit("a.csv", "--label_column=folder")["accuracy"] == ACCURACY
    assert audit(save(**frame, label=names[LABELS]))["accuracy"] == ACCURACY
    assert audit(save(**frame.assign(**{"class": names[LABELS]})))["accuracy"] == ACCURACY


def test_other_tools_predictions_are_not_taken_for_the_truth_either(audit):
    for columns in (
        {"label": PREDICTED, "confidence": PROBS.max(axis=1), **by_class(PROBS)},
        {"label": PREDICTED, "diagnosis": LABELS, **by_class(PROBS)},
        {"class": PREDICTED, **by_class(PROBS)},
        {"class": 1 * (PAIR[:, 1] > 0.2), "prob": PAIR[:, 1]},
    ):
        assert "--label_column" in audit(save(**columns))
    found = audit(save(label=PREDICTED, **by_class(PROBS)))
    assert found["accuracy"] == 1 and "own prediction in every row" in found["warnings"][0]
    assert audit("a.csv", "--label_column=label")["warnings"] == []
    pipeline = save(label=np.array(["NEGATIVE", "POSITIVE"])[PAIR.argmax(1)], score=PAIR.max(1))
    assert "confidence of a predicted label" in audit(pipeline)


def test_several_label_columns_must_agree(audit):
    np.savez("same.npz", logits=np.log(PROBS), labels=LABELS, targets=np.eye(3)[LABELS])
    np.savez("other.npz", logits=np.log(PROBS), labels=LABELS, y_true=LABELS[::-1])
    assert audit("same.npz")["accuracy"] == ACCURACY
    assert "Choose with --label_column" in audit("other.npz")


@pytest.mark.parametrize("names", [["Normal", "COVID19", "Pneumonia"], ["B12", "B6", "B1"]])
def test_digits_in_class_names_do_not_reorder_the_columns(names, audit):
    for labels in (LABELS, np.array(names)[LABELS]):
        file = save(label=labels, **by_class(PROBS, "score_", names))
        assert audit(file, "--prob_columns=score_*")["accuracy"] == ACCURACY


def test_class_names_in_another_order_than_named_columns(audit):
    file = save(label=LABELS, **by_class(PROBS[:, ::-1], names="cba"))
    assert audit(file, "--class_names=a,b,c")["accuracy"] == ACCURACY
    assert "same order" in audit(file)["warnings"][0]


@pytest.mark.parametrize(
    ("k", "first", "word"), [(3, 0, "index"), (2, 1, "class"), (1, 0, "index")]
)
def test_the_top_k_classes(k, first, word, audit):
    order, columns = np.argsort(-PROBS, axis=1), {}
    for rank in range(k):
        columns[f"{word}_{rank + first}"] = order[:, rank]
        columns[f"prob_{rank + first}"] = np.sort(PROBS)[:, -1 - rank]
    found = audit(save(**columns, target=LABELS))
    assert (found["accuracy"], found["ece"]) == pytest.approx(
        (ACCURACY, metrics.ece(PROBS, LABELS))
    )
    assert ("brier" in found) == (k == 3)


def test_sorted_probabilities_without_their_classes_get_a_warning(audit):
    found = audit(save(label=LABELS, pred=PREDICTED, **by_class(-np.sort(-PROBS))))
    assert "not the most probable class" in found["warnings"][0]
    assert "If they are ranks" in found["warnings"][-1]


def test_the_positive_classs_probability_is_no_confidence(audit):
    file = save(true_label=PAIR_LABELS, pred_label=PAIR.argmax(axis=1), confidence=PAIR[:, 1])
    for flags in ([], ["--confidence_column=confidence"]):
        assert re.search("under 0.5.*--prob_columns='confidence'", audit(file, *flags))
    found = audit(file, "--prob_columns=confidence")
    assert found["ece"] == pytest.approx(metrics.ece(PAIR, PAIR_LABELS))


def test_a_probability_beside_its_confidence_lets_the_positive_class_be_tested(audit):
    columns = {"pred": PAIR.argmax(axis=1), "confidence": PAIR.max(axis=1), "prob": PAIR[:, 1]}
    found = audit(save(label=PAIR_LABELS, **columns))
    assert found["positive_class_ece"] == pytest.approx(
        metrics.positive_class_ece(PAIR, PAIR_LABELS)
    )


@pytest.mark.parametrize("classes", [[1, 2, 3], [2, 0, 1], [-1, 1], [10.0, 20.0, 30.0]])
def test_labels_are_values_of_a_numeric_list_of_classes(classes, audit):
    probs, labels = simulated(0, 200, len(classes))
    kept = labels < 2  # with the last class absent, the labels could be positions too
    np.savez("a.npz", probs=probs[kept], labels=np.array(classes)[labels[kept]], classes=classes)
    assert audit("a.npz")["accuracy"] == metrics.accuracy(probs[kept], labels[kept])


def test_where_numbers_could_be_names_or_positions_the_user_says_which(audit):
    kept = LABELS < 2
    np.savez("a.npz", probs=PROBS[kept], labels=LABELS[kept] + 1, class_names=["1", "2", "3"])
    assert "--labels_are=names or --labels_are=positions" in audit("a.npz")
    expected = metrics.accuracy(PROBS[kept], LABELS[kept])
    assert audit("a.npz", "--labels_are=names")["accuracy"] == expected
    np.savez("bare.npz", probs=PROBS[kept], labels=LABELS[kept] + 1)
    assert "one higher" in audit("bare.npz")["warnings"][0]


@pytest.mark.parametrize("spellings", [["a", "A", "c", "C"], ["01", "1", "001"]])
def test_spellings_that_the_model_tells_apart_are_different_classes(spellings, audit):
    true = np.array(spellings)
    found = audit(save(label=true, pred=[true[0], *true[2:], true[1]], confidence=0.9))
    assert (found["num_classes"], found["accuracy"]) == (len(true), 1 / len(true))
    assert "count as different classes" in found["warnings"][0]


def test_other_spellings_are_merged_with_a_notice_unless_that_is_ambiguous(audit):
    found = audit(save(label=["Cat", "01", "dog"], pred=["cat", "1", "cat"], confidence=0.9))
    assert found["accuracy"] == 2 / 3 and "'Cat' as 'cat', '01' as '1'" in found["warnings"][0]
    assert "could be any of" in audit(save(label=["AB", "ab"], pred=["Ab", "ab"], confidence=0.9))


def test_two_equal_class_names_are_refused(audit):
    names = np.array(["crane", "dog", "crane"])
    for labels in (names[LABELS], LABELS):
        np.savez("a.npz", probs=PROBS, labels=labels, class_names=names)
        assert "same name, 'crane'" in audit("a.npz")
    assert audit("a.npz", "--labels_are=positions")["accuracy"] == ACCURACY


def test_labels_from_one_beside_predictions_from_zero_get_a_warning(audit):
    probs, labels = simulated(0, 100, 4)
    found = audit(save(label=labels + 1, pred=probs.argmax(axis=1), confidence=probs.max(axis=1)))
    assert "one higher" in found["warnings"][0]


@pytest.mark.parametrize("header", ["id,label,prob", "label,id,prob"])
@pytest.mark.parametrize("rows", [(5, 1495), (5, 6), (5,), (5, 9, 700)])
def test_a_stray_quote_is_refused_by_its_line(header, rows, audit):
    lines = ['"' * (i in rows) + f"{i % 2},{i % 3 % 2},0.25" for i in range(2000)]
    Path("a.csv").write_text("\n".join([header, *lines]))
    assert "line 7: a cell begins with a stray quote" in audit("a.csv")


def test_quoted_text_may_span_lines(audit):
    reviews = ['Good, fast, cheap.\nWell, no, "not really"\n1, 2, maybe 3', '5" screen'] * 100
    for first, last in (({"text": reviews}, {}), ({}, {"text": reviews})):
        found = audit(save(**first, label=PAIR_LABELS, prob=PAIR[:, 1], **last))
        assert (found["num_examples"], found["accuracy"]) == (
            200,
            metrics.accuracy(PAIR, PAIR_LABELS),
        )


def test_decimal_commas_are_not_taken_for_row_names(audit):
    Path("a.csv").write_text("id,logit,label\n1,0,35,1\n2,-1,2,0\n")
    assert "more cells" in audit("a.csv")


@pytest.mark.parametrize(
    "coarsen",
    [
        lambda x: x.round(2),
        lambda x: x.round(1),
        lambda x: np.round(256 * x) / 256,
        lambda x: np.float32((255 * x).astype(np.uint8) / 255),
    ],
)
def test_rounding_explains_a_sum_but_not_a_missing_class(coarsen, audit):
    probs, labels = simulated(0, 300, 10)
    np.savez("a.npz", probs=coarsen(probs), labels=labels)
    found = audit("a.npz", "--split")
    assert any("were rounded to steps of" in note for note in found["notes"])
    assert audit("a.npz")["accuracy"] == np.mean(coarsen(probs).argmax(axis=1) == labels)
    np.savez("a.npz", probs=coarsen(probs)[:, :-1], labels=labels % 9)
    assert "Is a class missing?" in audit("a.npz")


def test_a_probability_just_over_one_is_clipped(audit):
    over = save("over.csv", label=[0, 1, 1, 0], prob=[0.1, 0.8, 1.00001, 0.6])
    found = audit(over)
    assert found["negative_log_likelihood"] == pytest.approx(-np.log([0.9, 0.8, 1, 0.4]).mean())
    assert "clipped" in found["warnings"][0]
    scored = save(label=PAIR_LABELS, prob=PAIR[:, 1])
    assert audit(scored, "--validation", over)["calibrated_negative_log_likelihood"] > 0


def test_an_infinite_nll_is_explained(audit):
    np.savez("a.npz", probs=np.float16([0, 1, 0.5, 0.25]), labels=[1, 0, 1, 0])
    found = audit("a.npz")
    assert found["negative_log_likelihood"] is None
    assert "2 of 4 rows give the true class a probability of 0" in found["notes"][0]


def test_logits_that_look_like_probabilities_get_a_warning(audit):
    np.savez("a.npz", logits=PROBS, labels=LABELS)
    assert "rows sum to 1" in audit("a.npz")["warnings"][0]


@pytest.mark.parametrize("calibrator", ["isotonic", "beta", "histogram", "temperature", "vector"])
def test_a_class_that_validation_lacks_is_named(calibrator, audit):
    names, (probs, labels) = ["cat", "dog", "eel"], simulated(2, 900, 3)
    np.savez("fit.npz", probs=probs[labels < 2], labels=labels[labels < 2], class_names=names)
    np.savez("test.npz", probs=PROBS, labels=LABELS, class_names=names)
    found = audit("test.npz", "--validation=fit.npz", f"--calibrator={calibrator}", "--per_class")
    if calibrator == "vector":
        assert "none of 'eel'" in found
    else:
        assert "no examples of the class 'eel'" in found["notes"][0]
        assert found["per_class"][2]["calibrated_recall"] > found["per_class"][2]["recall"] - 0.05


def test_the_scored_rows_are_never_fitted_on_in_any_disguise(audit):
    probs, labels = simulated(0, 1000, 3)
    order = np.random.default_rng(0).permutation(1000)
    np.savez("test.npz", logits=np.log(probs).astype(np.float32), labels=labels)
    for rows in (order, order[:300]):
        fit = save(label=labels[rows], **by_class(probs[rows].round(6)))
        assert "the very predictions" in audit("test.npz", "--validation", fit)
    more, more_labels = simulated(1, 800, 3)
    np.savez("some.npz", probs=np.r_[probs[:200], more], labels=np.r_[labels[:200], more_labels])
    assert "share 20%" in audit("test.npz", "--validation=some.npz")["warnings"][0]


@pytest.mark.parametrize("decimals", [1, 2, 3, 6])
def test_other_rows_that_coincide_by_chance_may_be_fitted_on(decimals, audit):
    for seed, file in enumerate(("test.csv", "fit.csv")):
        probs, labels = simulated(seed, 3000, 2, sharpen=4)
        save(file, label=labels, prob=probs[:, 1].round(decimals))
    assert audit("test.csv", "--validation=fit.csv")["warnings"] == []


def test_the_output_begins_with_what_was_read(audit, capsys):
    assert main(["evaluate", save(gt=LABELS, **by_class(PROBS, names="abc")), "--split"]) == 0
    assert capsys.readouterr().out.splitlines()[:3] == [
        "a.csv: 200 rows, 3 classes: 'a', 'b', 'c'",
        "True labels: column 'gt'. They are positions in that list of classes, from 0. "
        "Probabilities: columns 'prob_a' to 'prob_c'.",
        "Of these rows, 100 are scored and the rest are fitted on.",
    ]


@needs_shared
@pytest.mark.parametrize(
    ("command", "accuracy", "ece"),
    [
        ("tables/predict_output.csv --label_column=folder", 0.234848, None),
        ("tables/digits_in_names.csv --prob_columns=score_*", 0.795, 0.031982),
        ("tables/top_k.csv", 0.795, 0.031982),
        ("tables/positive_as_confidence.csv --prob_columns=confidence", 0.82, 0.059113),
        ("tables/r_write_table.tsv", 0.795, 0.031982),
        ("tables/tidymodels.csv", 0.795, 0.031982),
        ("tables/records.json", 0.795, 0.031982),
        ("tables/two_decimals.csv", 0.43, None),
        ("arrays/classes_from_one.npz", 0.790698, None),
        ("arrays/plus_minus.npz", 0.82, None),
        ("arrays/hf_like.npz --kind=logits", 0.795, 0.031982),
        ("arrays/sklearn_like.npz", 0.795, 0.031982),
    ],
)
def test_the_reference_files(command, accuracy, ece, audit):
    file, *flags = command.split()
    found = audit(SHARED / "cases" / file, *flags)
    assert found["accuracy"] == pytest.approx(accuracy, abs=1e-6)
    assert ece is None or found["ece"] == pytest.approx(ece, abs=1e-6)
