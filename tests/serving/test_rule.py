"""`calib_jax.serving`: one answer for each row, from NumPy alone."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from core_helpers import FIXTURES, ROOT, simulated

from calib_jax import calibrators, conformal, serving
from calib_jax.calibrators import AnswerCutoff, Cutoff, Identity, Temperature
from calib_jax.calibrators.origin import Origin
from calib_jax.errors import InputError
from calib_jax.label_shift import PriorShift

NAMES = ("benign", "malignant")


def lac(threshold):
    return conformal.PredictionSets(
        thresholds=(threshold,), num_rows=(100,), num_classes=2, coverage=0.9
    )


def applied(calibrator, positive, **keywords):
    columns = serving.Rule(calibrator).apply(probs=np.array(positive)[:, None], **keywords)
    return {name: values.tolist() for name, values in columns.items()}


def test_answers_worked_by_hand():
    calibrator = Identity(
        class_names=NAMES,
        decision_threshold=0.2,
        prediction_sets=lac(0.3),
        answer_cutoff=AnswerCutoff(threshold=0.85, target_risk=0.1),
    )
    found = applied(calibrator, [0.05, 0.18, 0.25, 0.4, 0.9])
    assert found["pred_label"] == ["benign"] * 4 + ["malignant"]
    assert found["decision"] == ["benign"] * 2 + ["malignant"] * 3
    assert found["prediction_set"] == [["benign"]] * 2 + [[*NAMES], ["malignant"], ["malignant"]]
    assert found["answer"] == ["benign", "", "", "", "malignant"]
    assert found["ask_a_person"] == [False, True, True, True, False]
    low, several = "low confidence", "several classes are plausible"
    assert found["reason"] == ["", low, several, low, ""]


def test_a_prior_is_applied():
    prior = PriorShift((0.5, 0.5), (0.9, 0.1))
    found = applied(Temperature(2.0, class_names=NAMES, prior=prior), [0.8])
    assert found["prob_malignant"] == pytest.approx([2 / 11])  # odds of 4, then 2, then 2 / 9
    assert (found["answer"], found["ask_a_person"]) == (["benign"], [False])


def test_a_cutoff_on_raw_confidence_vouches_for_no_other_answer():
    calibrator = Temperature(1.0, cutoff=Cutoff(0.7, 0.1))
    assert "at most 10%" in serving.Rule(calibrator).guarantees()[0]
    calibrator = dataclasses.replace(calibrator, decision_threshold=0.1)
    assert applied(calibrator, [0.05, 0.2, 0.6, 0.9])["answer"] == ["0", "", "", "1"]
    assert "guarantees nothing" in serving.Rule(calibrator).guarantees()[0]


@pytest.mark.parametrize("fitted", [np.float32, np.float64])
@pytest.mark.parametrize("given", [np.float32, np.float64])
def test_a_stored_threshold_on_a_tie_decides_alike_in_any_format(fitted, given):
    tie = float(fitted(0.7))
    probs = np.array([[0.3, 0.7], [0.2, 0.8]], given)
    cutoff = serving.Rule(Identity(cutoff=Cutoff(tie, 0.1))).apply(probs=probs)
    assert cutoff["ask_a_person"].tolist() == [True, False]
    threshold = serving.Rule(Identity(decision_threshold=tie)).apply(probs=probs)
    assert threshold["answer"].tolist() == ["1", "1"]
    sets = serving.Rule(Identity(prediction_sets=lac(1 - float(fitted(0.3))))).apply(probs=probs)
    assert sets["set_size"].tolist() == [2, 1]


def test_a_confident_models_cutoff_still_tells_its_rows_apart():
    rule = serving.Rule(Temperature(3.0, cutoff=Cutoff(1 - 1e-9, 0.1)))
    assert rule.apply(logits=[[0, 20], [0, 22]])["ask_a_person"].tolist() == [True, False]


def test_classes_are_matched_by_name():
    rule = serving.Rule(Identity(class_names=NAMES))
    found = rule.apply(probs=[[0.9, 0.1]], class_names=NAMES[::-1])
    assert (found["answer"][0], found["prob_malignant"][0]) == ("malignant", 0.9)
    assert not len(rule.apply(logits=np.empty((0, 2)))["answer"])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"probs": [[0.2, 0.3, 0.5]]}, "3 columns"),
        ({"probs": [[0.2, 0.8]], "class_names": ["cat", "dog"]}, "different classes"),
        ({"probs": [[0.2, 0.8]], "calibrated_by": "temperature-0"}, "already calibrated"),
        ({"probs": [[0.2, 0.8]], "num_members": 1}, "mean of 3 models"),
        ({"probs": [[2.0, -1.0]]}, "negative probability"),
        ({"logits": [[np.nan, 1.0]]}, "NaN"),
        ({"logits": [1.2, -0.3]}, r"shape \[rows, classes\]"),
        ({"confidence": [0.9]}, "only the top one"),
        ({"logits": [[2, 1]], "ids": [1, 2]}, "one value for each"),
        ({}, "exactly one"),
    ],
)
def test_other_scores_are_refused(keywords, message):
    rule = serving.Rule(Temperature(2.0, class_names=NAMES, origin=Origin(num_members=3)))
    with pytest.raises(InputError, match=message):
        rule.apply(**{"num_members": 3} | keywords)


def test_an_id_gives_one_draw_in_any_spelling_and_batch():
    probs, labels = simulated(0, 500, 5)
    sets = conformal.fit(probs, labels, score="aps")
    rule, ids = serving.Rule(Identity(prediction_sets=sets)), np.arange(500)
    found = rule.apply(probs=probs, ids=ids)
    for spelled in (ids.astype(str), ids.astype(float)):
        again = rule.apply(probs=probs[::-1], ids=spelled[::-1])
        assert again["set_size"][::-1].tolist() == found["set_size"].tolist()
    other = rule.apply(probs=probs, ids=ids + 500)
    assert (other["set_size"] != found["set_size"]).any()
    assert other["answer"].tolist() == found["answer"].tolist()


def test_a_stored_calibrator_is_served_with_numpy_alone():
    path = FIXTURES / "format_1/calibrator.json"
    logits = np.load(FIXTURES / "format_1/run/predictions/test.npz")["logits"][:2]
    code = f"""
import sys, numpy.random
before = set(sys.modules)
from calib_jax import serving
rule = serving.load({str(path)!r})
rule.guarantees()
print(*rule.apply(logits={logits.tolist()})["confidence"])
added = {{name.partition(".")[0] for name in set(sys.modules) - before}}
assert added - set(sys.stdlib_module_names) <= {{"calib_jax", "numpy"}}, added
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    expected = calibrators.load(path).apply(logits).max(axis=1)
    np.testing.assert_allclose(np.array(printed.split(), float), expected)
