"""`evaluate` by group, with weights, at another prior, with sets and limits, and as a page."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from core_helpers import SHARED, needs_shared
from scipy import special
from sklearn import datasets, linear_model, model_selection, naive_bayes
from sklearn import metrics as reference

import calib_jax
from calib_jax import metrics
from calib_jax.audit import readers, splits
from calib_jax.cli import main
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.sklearn import CalibratedClassifier, scorer


def detector(size=4000, prevalence=0.5, seed=0, **columns):
    """Calibrated for balanced classes."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(size) < prevalence).astype(int)
    chance = special.expit(2 * (rng.normal(size=size) + 2 * labels - 1))
    return pd.DataFrame({"label": labels, "prob": chance, **columns})


def saved(frame, name="test.csv"):
    frame.to_csv(name, index=False)
    return name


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


def test_errors_that_cancel_between_sites_are_found(audit):
    sites = [detector(2000, 0.7, 1, site="north"), detector(2000, 0.3, 2, site="South")]
    file = saved(pd.concat([*sites, detector(3, site="south "), detector(4, site="")]))
    assert audit(file)["miscalibrated"] is False
    found = audit(file, "--group_column=Site")
    outcomes = {
        name: (x["num_examples"], x["miscalibrated"]) for name, x in found["groups"].items()
    }
    assert outcomes == {"(empty)": (4, None), "north": (2000, True), "South": (2003, True)}
    assert found["miscalibrated"] and f"The worst is {found['worst_group']!r}" in found["verdict"]
    assert (
        "too few rows to tell in 1 of the 3" in found["verdict"]
        and "merged" in found["warnings"][0]
    )
    alone = audit(saved(sites[0]))
    for key in ("ece_interval", "roc_auc", "noise_floor", "brier"):
        assert found["groups"]["north"][key] == alone[key]


def test_many_calibrated_groups_raise_no_alarm_and_one_bad_group_does(audit):
    frame = detector(3600, site=np.arange(3600) % 12)
    assert audit(saved(frame), "--group_column=site")["miscalibrated"] is False
    frame.loc[frame.site == 7, "prob"] **= 0.2
    found = audit(saved(frame), "--group_column=site")
    assert [name for name, x in found["groups"].items() if x["miscalibrated"]] == ["7"]


def test_whole_weights_equal_repeated_rows_through_the_command(audit):
    weights = np.random.default_rng(0).integers(4, size=600)
    test, fit = (detector(600, 0.2, seed, w=weights) for seed in (0, 1))
    flags = [
        "--validation=fit.csv",
        "--calibrator=svs",
        "--per_class",
        "--decision_threshold=costs=1,5",
    ]
    saved(fit, "fit.csv")
    weighted = audit(saved(test), *flags, "--weight_column=w")
    saved(fit.loc[fit.index.repeat(weights)], "fit.csv")
    repeated = audit(saved(test.loc[test.index.repeat(weights)]), *flags)
    assert weighted["effective_num_examples"] == pytest.approx(
        weights.sum() ** 2 / (weights @ weights)
    )
    assert weighted["confusion_matrix"] == repeated["confusion_matrix"]
    for key in (x for x in repeated if f"{x}_interval" in repeated):
        assert weighted[key] == pytest.approx(repeated[key], abs=1e-5), key
    assert weighted["per_class"][1]["ece"] == pytest.approx(repeated["per_class"][1]["ece"])


def test_a_patients_rows_stay_together_and_count_once(audit):
    patients = detector(300, patient=[f"{i:04}" for i in range(300)])
    file = saved(patients.loc[patients.index.repeat(20)])
    assert (
        audit(file)["miscalibrated"]
        and not audit(file, "--cluster_column=patient")["miscalibrated"]
    )
    rows = readers.read_scored(Path(file), ReadOptions(cluster_column="patient"))
    first, second = (set(rows.clusters.codes[x]) for x in splits.split_rows(rows, 0.3, 0))
    assert (len(first), len(second), first & second) == (90, 210, set())
    found = audit(file, "--cluster_column=patient", "--split", "--coverage=0.8")
    assert (found["num_clusters"], found["set_threshold_rows"]) == (150, 75)


def test_sets_and_the_calibrator_take_different_rows_and_a_sacrifice_is_said(audit, capsys):
    flags = [saved(detector(6000, 0.03)), "--validation", saved(detector(6000, 0.03, 1), "fit.csv")]
    flags.append("--calibrator=biased_temperature")
    found = audit(*flags, "--coverage=0.9")
    assert found["set_threshold_rows"] == 3000 and found["set_sacrificed_classes"] == ["1"]
    assert found["set_coverage"] == pytest.approx(0.9, abs=0.02)
    by_class = audit(*flags, "--per_class_coverage", "--set_score=aps")["set_coverage_by_class"]
    assert by_class == pytest.approx([0.9, 0.9], abs=0.07)
    assert main(["evaluate", *flags, "--coverage=0.9"]) == 0
    assert "fitted on 3,000 rows" in capsys.readouterr().out
    few = audit(saved(detector(300, 0.03)), "--split", "--per_class_coverage")
    assert few["set_classes_with_too_few_rows"] == ["1"] and few["set_coverage_by_class"][1] == 1


def test_a_cutoff_that_sacrifices_the_rare_class_says_so(audit, capsys):
    frame = detector(8000, 0.02)
    frame["prob"] = special.expit(special.logit(frame.prob) - 5)
    assert main(["evaluate", saved(frame), "--split", "--target_risk=0.03"]) == 0
    assert re.search("sacrifices the class '1'.*--per_class_coverage", capsys.readouterr().out)


@pytest.mark.parametrize("prior", ["0.9,0.1", "1=10%", "new.csv", "estimate"])
def test_another_prevalence(prior, audit):
    saved(detector(8000, 0.5, 1), "fit.csv")
    saved(detector(8000, 0.1, 2).drop(columns="label"), "new.csv")
    test = saved(detector(8000, 0.1 if prior == "estimate" else 0.5))
    found = audit(test, "--validation=fit.csv", f"--prior={prior}", "--coverage=0.9")
    assert found["prior"] == pytest.approx([0.9, 0.1], abs=0.015)
    assert found["positive_class_ece"] > 0.15 and found["calibrated_positive_class_ece"] < 0.015
    assert found["set_coverage"] == pytest.approx(0.9, abs=0.025)


def test_the_decision_threshold_comes_from_validation(audit):
    test, fit = detector(prevalence=0.2), detector(prevalence=0.2, seed=1)
    found = audit(
        saved(test), "--validation", saved(fit, "fit.csv"), "--decision_threshold=sensitivity=90%"
    )
    is_called = test.prob >= np.quantile(fit.prob[fit.label == 1], 0.1, method="lower")
    assert found["sensitivity"] == reference.recall_score(test.label, is_called)
    assert found["precision"] == pytest.approx(reference.precision_score(test.label, is_called))


def test_a_run_takes_the_same_flags(finished_run, audit):
    found = audit(finished_run[0], "--coverage=0.8", "--calibrator=auto", "--report=page.html")
    assert found["set_threshold_rows"] + found["set_num_examples"] == found["num_examples"]
    assert "no column 'site'" in audit(finished_run[0], "--group_column=site")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--weight_column=signed", "row 2, column 'signed': the weight '-1' is negative"),
        ("--weight_column=gappy", "row 3, column 'gappy': the cell is empty or holds NaN"),
        ("--group_column=hospital", "no column 'hospital' for --group_column"),
        ("--group_column=patient", "100 different values in 100 rows"),
        ("--cluster_column=gappy", "the cluster is missing"),
        ("--prior=0.2,0.3,0.5", "each of the 2 classes"),
        ("--prior=ill=0.2", "names 'ill'"),
        ("--prior=missing.csv", "neither a file nor"),
        ("--fail_above=eec=0.1", "Did you mean 'ece'"),
        ("--fail_above=ece=5", "ece=5%"),
        ("--fail_above=calibrated_ece=0.1", "Unknown metric"),
        ("--coverage=0.9", "needs data to fit on"),
        ("--coverage=90", "below 1"),
        ("--decision_threshold=f1=0.9", "can't be"),
        ("--report=page.pdf", "must end in"),
    ],
)
def test_bad_input_is_refused_by_name(flag, cause, audit):
    columns = {"signed": -1, "gappy": [1, None] * 50, "patient": range(100)}
    assert cause in audit(saved(detector(100, **columns)), flag)


def test_limits_set_the_exit_status(audit, capsys):
    file = saved(pd.concat([detector(site="a"), detector(400, 0.1, site="b")]))

    def status(*flags):
        return main(["evaluate", file, "--group_column=site", *flags])

    assert status("--fail_above=positive_class_ece=5%", "--fail_below=accuracy=0.8") == 0
    assert status("--fail_above=groups/positive_class_ece=5%", "--json") == 3
    shown = capsys.readouterr()
    assert "in the group 'b'" in shown.err and "'a'" not in shown.err
    assert status("--fail_above=miscalibrated=0") == 3


def test_the_python_call_gives_the_commands_results(audit):
    test, fit = detector(600, site=["a", "b"] * 300), detector(600, seed=1)
    fit.to_parquet("fit.parquet"), test.to_parquet("test.parquet")
    expected = audit(
        "test.parquet", "--validation=fit.parquet", "--group_column=site", "--prior=0.7,0.3"
    )
    arrays = {"probs": np.stack([1 - fit.prob, fit.prob], axis=1), "labels": fit.label.tolist()}
    found = calib_jax.audit.evaluate(
        test, validation=arrays, group_column="site", prior={1: 0.3}, fail_above={"ece": 0}
    )
    assert found.results["groups"]["b"]["calibrated_ece"] == pytest.approx(
        expected["groups"]["b"]["calibrated_ece"]
    )
    assert not found.passed and found.calibrator.prior and "by group" in str(found)
    with pytest.raises(ValueError, match="Did you mean 'group_column'"):
        calib_jax.audit.evaluate(test, groups_column="site")


def test_the_pages_lead_with_the_verdict_and_keep_names_as_text(audit, tmp_path):
    names = np.array(["<script>a&b", "$x^$"])
    frame = detector(
        2000, 0.1, site=["<i>", "$\\bad$"] * 1000, path=[f"<{i}>" for i in range(2000)]
    )
    frame["label"], flags = names[frame.label], ["--positive_class=$x^$", "--report=page.html"]
    audit(saved(frame), "--group_column=site", "--split", "--per_class_coverage", *flags)
    page = (tmp_path / "page.html").read_text()
    titles = [
        "don&#39;t match",
        "What to do",
        "Pictures",
        "Groups",
        "confident mistakes",
        "What was read",
    ]
    assert sorted(titles, key=page.index) == titles
    assert "<script" not in page and "<i>" not in page and "&lt;script&gt;a&amp;b" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    saved(frame.assign(prob=frame.prob**3), "better.csv")
    assert main(["compare", "test.csv", "better.csv", *flags]) == 0
    assert "Model B is better" in (tmp_path / "page.html").read_text()


def test_scikit_learn_can_score_and_calibrate(tmp_path):
    inputs, classes = datasets.make_classification(
        1500, n_informative=3, n_redundant=12, n_classes=3, random_state=0
    )
    labels, model = np.array(["c", "a", "b"])[classes], naive_bayes.GaussianNB()
    raw, calibrated = (
        model_selection.cross_val_score(x, inputs, labels, scoring=scorer("ece"), cv=2).mean()
        for x in (model, CalibratedClassifier(model))
    )
    assert raw < 2 * calibrated < 0
    fitted = linear_model.LogisticRegression().fit(inputs[:700], labels[:700])
    expected = metrics.brier(fitted.predict_proba(inputs), np.searchsorted(fitted.classes_, labels))
    assert scorer("brier")(fitted, inputs, labels) == -expected
    wrapped = CalibratedClassifier(fitted, calibrator="temperature", cv="prefit")
    wrapped.fit(inputs[700:], labels[700:]).calibrator_.save(tmp_path / "saved.json")
    np.testing.assert_array_equal(wrapped.predict(inputs), fitted.predict(inputs))
    assert json.loads((tmp_path / "saved.json").read_text())["class_names"] == ["a", "b", "c"]
