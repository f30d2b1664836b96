"""An audit's prediction sets, cut-off, prior and decision threshold."""

import re

import numpy as np
import pytest
from core_helpers import FIXTURES, SHARED, needs_shared
from detectors import detector, save
from scipy import special
from sklearn import metrics as reference

from calib_jax.cli import main


@needs_shared
def test_the_reference_cases(audit):
    folder = SHARED / "cases/binary"
    rare = audit(
        folder / "rare_test.csv",
        "--validation",
        folder / "rare_validation.csv",
        "--calibrator=auto",
    )
    assert (rare["roc_auc"], rare["average_precision"]) == pytest.approx(
        (0.932674, 0.444684), abs=1e-6
    )
    assert rare["calibrated_positive_class_ece"] < 0.01
    sites = audit(folder / "sites.csv", "--group_column=site")["groups"]
    errors = [sites[name]["positive_class_ece"] for name in "AB"]
    assert errors == pytest.approx([0.181059, 0.167534], abs=1e-6)
    weighted = audit(folder / "weights.csv", "--weight_column=sample_weight")
    assert (weighted["ece"], weighted["positive_class_ece"]) == pytest.approx(
        (0.122177, 0.166622), abs=1e-6
    )
    missed = [folder / "missed_test.csv", "--validation", folder / "missed_validation.csv"]
    assert audit(*missed, "--target_risk=0.03")["cutoff_sacrificed_classes"] == ["1"]


def test_sets_and_the_calibrator_take_different_rows_and_a_sacrifice_is_said(audit, capsys):
    flags = [save(detector(6000, 0.03)), "--validation", save(detector(6000, 0.03, 1), "fit.csv")]
    flags.append("--calibrator=biased_temperature")
    found = audit(*flags, "--coverage=0.9")
    assert found["set_threshold_rows"] == 3000 and found["set_sacrificed_classes"] == ["1"]
    # No set is empty, so one class each already covers more than was asked for.
    assert found["set_coverage"] == pytest.approx(found["calibrated_accuracy"])
    assert audit(*flags, "--coverage=0.99")["set_coverage"] == pytest.approx(0.99, abs=0.005)
    by_class = audit(*flags, "--per_class_coverage", "--set_score=aps")["set_coverage_by_class"]
    assert by_class[0] >= 0.9 and by_class[1] == pytest.approx(0.9, abs=0.07)
    assert main(["evaluate", *flags, "--coverage=0.9"]) == 0
    assert "fitted on 3,000 rows" in capsys.readouterr().out
    few = audit(save(detector(300, 0.03)), "--split", "--per_class_coverage")
    assert few["set_classes_with_too_few_rows"] == ["1"] and few["set_coverage_by_class"][1] == 1


def test_a_cutoff_that_sacrifices_the_rare_class_says_so(audit, capsys):
    frame = detector(8000, 0.02)
    frame["prob"] = special.expit(special.logit(frame.prob) - 5)
    assert main(["evaluate", save(frame), "--split", "--target_risk=0.03"]) == 0
    assert re.search("sacrifices the class '1'.*--per_class_coverage", capsys.readouterr().out)


@pytest.mark.parametrize("prior", ["0.9,0.1", "1=10%", "new.csv", "estimate"])
def test_another_prevalence(prior, audit):
    save(detector(8000, 0.5, 1), "fit.csv")
    save(detector(8000, 0.1, 2).drop(columns="label"), "new.csv")
    test = save(detector(8000, 0.1 if prior == "estimate" else 0.5))
    found = audit(test, "--validation=fit.csv", f"--prior={prior}", "--coverage=0.97")
    assert found["prior"] == pytest.approx([0.9, 0.1], abs=0.015)
    assert found["positive_class_ece"] > 0.15 and found["calibrated_positive_class_ece"] < 0.015
    assert found["set_coverage"] == pytest.approx(0.97, abs=0.015)


def test_the_decision_threshold_comes_from_validation(audit):
    test, fit = detector(prevalence=0.2), detector(prevalence=0.2, seed=1)
    found = audit(
        save(test), "--validation", save(fit, "fit.csv"), "--decision_threshold=sensitivity=90%"
    )
    is_called = test.prob >= np.quantile(fit.prob[fit.label == 1], 0.1, method="lower")
    assert found["sensitivity"] == reference.recall_score(test.label, is_called)
    assert found["precision"] == pytest.approx(reference.precision_score(test.label, is_called))


def test_a_run_takes_the_same_flags(audit):
    run = FIXTURES / "format_1/run"
    found = audit(run, "--coverage=0.8", "--calibrator=auto", "--report=page.html")
    assert found["set_threshold_rows"] + found["set_num_examples"] == found["num_examples"]
    assert "no column 'site'" in audit(run, "--group_column=site")
