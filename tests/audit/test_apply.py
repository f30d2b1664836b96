"""`calib-jax apply`: a saved calibrator on new predictions."""

import importlib.util
import io
import json

import numpy as np
import pandas as pd
import pytest
from core_helpers import FIXTURES, simulated

from calib_jax import calibrators
from calib_jax.cli import main

NAMES = ["cat", "=dog", "owl, barn"]
PARQUET = ["parquet"] if importlib.util.find_spec("pyarrow") else []


def table(seed, names=NAMES):
    probs, labels = simulated(seed, 1000, len(names), sharpen=2)
    return pd.DataFrame(probs, columns=[f"prob_{x}" for x in names]).assign(
        label=np.array(names)[labels]
    )


@pytest.fixture
def apply(audit, capsys):
    def run(*words):
        status, shown = main(["apply", "saved.json", *words]), capsys.readouterr()
        if status or not shown.out:
            return shown.err
        return pd.read_csv(io.StringIO(shown.out), dtype={"code": str}, keep_default_na=False)

    return run


def test_it_gives_what_evaluate_measured_and_keeps_other_columns(audit, apply):
    table(1).to_csv("fit.csv", index=False)
    test = table(0).assign(code=[f"{i:05}" for i in range(1000)], note="NA", confidence=0.5)
    test.to_csv("test.csv", index=False)
    flags = ["--prior=0.5,0.3,0.2", "--target_risk=0.2", "--coverage=0.8", "--set_score=aps"]
    audit("test.csv", "--validation=fit.csv", *flags, "--save_calibrator=saved.json")
    expected = audit("test.csv", "--load_calibrator=saved.json")
    test.drop(columns="label").iloc[:, ::-1].to_csv("new.csv", sep=";", decimal=",", index=False)
    result = apply("new.csv")
    assert result[["code", "note"]].equals(test[["code", "note"]]) and "input_confidence" in result
    is_covered = [
        x in json.loads(names) for x, names in zip(test.label, result.prediction_set, strict=True)
    ]
    assert np.mean(is_covered) == pytest.approx(expected["set_coverage"])
    assert 1 - result.ask_a_person.mean() == pytest.approx(expected["coverage"])
    assert set(result.pred_label) == {"cat", "'=dog", "owl, barn"}
    for suffix in ("csv", "jsonl", *PARQUET):
        apply("test.csv", f"--output=out.{suffix}")
        assert audit(f"out.{suffix}")["brier"] == pytest.approx(expected["calibrated_brier"])
    assert "overwrite" in apply("test.csv", "--output=test.csv")


@pytest.mark.parametrize("fitted", [NAMES, ["0", "1", "2"]])
def test_other_classes_are_refused(fitted, audit, apply):
    table(0, fitted).to_csv("fit.csv", index=False)
    audit("fit.csv", "--split", "--save_calibrator=saved.json")
    np.savez("wider.npz", logits=np.zeros((5, 4)))
    assert "has 4 classes, and the calibrator has 3" in apply("wider.npz")
    table(1, ["cat", "=dog", "hen"]).to_csv("other.csv", index=False)
    assert "different classes" in apply("other.csv") or fitted != NAMES
    pd.DataFrame({"pred_label": ["cat"], "confidence": [0.9]}).to_csv("top.csv", index=False)
    assert "only the top one" in apply("top.csv")


@pytest.mark.parametrize("names", [[], ["--class_names=ill,well"]])
def test_a_lone_probability_stays_the_positive_classs(names, audit, apply):
    for seed, file in enumerate(("fit.csv", "test.csv")):
        probs, labels = simulated(seed, 1000, 2)
        columns = {"label": np.array(["well", "ill"])[labels], "prob": probs[:, 1] ** 2}
        pd.DataFrame(columns).to_csv(file, index=False)
    flags = ["--positive_class=ill", *names]
    audit(
        "fit.csv",
        *flags,
        "--split",
        "--calibrator=beta",
        "--decision_threshold=recall=0.9",
        "--save_calibrator=saved.json",
    )
    expected, result = audit("test.csv", *flags, "--load_calibrator=saved.json"), apply("test.csv")
    assert np.corrcoef(result.prob_ill, probs[:, 1])[0, 1] > 0.99
    assert np.mean(result.decision[result.label == "ill"] == "ill") == pytest.approx(
        expected["sensitivity"]
    )


def test_confidences_alone(audit, apply):
    frame = pd.DataFrame(
        {"label": [*"aab", "c"] * 50, "pred_label": [*"aac", "c"] * 50, "confidence": 0.99}
    )
    frame.to_csv("test.csv", index=False)
    audit("test.csv", "--split", "--save_calibrator=saved.json")
    result = apply("test.csv")
    assert result.pred_label.equals(frame.pred_label) and set(result.confidence) == {0.75}


def test_a_format_1_calibrator_applies(tmp_path):
    stored, output = FIXTURES / "format_1", tmp_path / "out.csv"
    assert main(["apply", f"{stored}/calibrator.json", f"{stored}/run", f"--output={output}"]) == 0
    logits = np.load(stored / "run/predictions/test.npz")["logits"]
    expected = calibrators.load(stored / "calibrator.json").apply(logits)
    np.testing.assert_allclose(pd.read_csv(output).filter(like="prob_"), expected)
