"""What `evaluate` fits is what `apply` does, and a guarantee is stated only where it holds."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from core_helpers import FIXTURES, gaussians, simulated
from detectors import detector, save
from scipy import special

from benchmarks import rule_checks
from calib_jax import serving
from calib_jax.audit.request import Request, Settings
from calib_jax.audit.run_rule import rule_of_run
from calib_jax.cli import main
from calib_jax.errors import InputError
from calib_jax.runs.stored_run import StoredRun

SAVE = "--save_calibrator=rule.json"


@pytest.fixture
def apply(audit, capsys):
    """Returns the table that `apply` wrote, or its error."""

    def run(*words, output="out.jsonl"):
        if main(["apply", "rule.json", *words, f"--output={output}"]):
            return capsys.readouterr().err
        return pd.read_json(output, lines=True, dtype=False) if "jsonl" in output else None

    return run


def write(name, probs, labels, **columns):
    if name.endswith("csv"):
        save(pd.DataFrame(probs).add_prefix("prob_").assign(label=labels, **columns), name)
    else:
        np.savez(name, probs=probs.astype(name.partition(".")[0]), labels=labels, **columns)
    return name


def tied(seed, size=3000):
    rng = np.random.default_rng(seed)
    top, predicted = rng.choice([0.6, 0.7, 0.8, 0.9, 1.0], size), rng.integers(2, size=size)
    positive = np.where(predicted, top, 1 - top)
    return np.stack([1 - positive, positive], axis=1).round(1), 1 * (rng.random(size) < positive)


@pytest.mark.parametrize("fitted", ["float32.npz", "test.csv"])
@pytest.mark.parametrize(
    "flags",
    [
        "--coverage=0.9",
        "--calibrator=isotonic --decision_threshold=sensitivity=0.9",
        "--calibrator=histogram --num_bins=10 --coverage=0.9 --set_score=aps",
    ],
)
def test_decisions_survive_a_change_of_number_format(fitted, flags, audit, apply):
    audit(write(fitted, *tied(0, 9000)), "--split", "--target_risk=0.08", *flags.split(), SAVE)
    probs, labels = tied(1)
    columns = ["answer", "reason", "set_size" if "coverage" in flags else "decision"]
    first, *others = (apply(write(x, probs, labels)) for x in ("float32.npz", "new.csv"))
    assert all(other[columns].equals(first[columns]) for other in others)
    is_wrong = (first.answer != labels.astype(str))[~first.ask_a_person]
    assert len(is_wrong) > 500 and is_wrong.mean() < 0.08


def test_a_fitted_cutoff_on_ties_survives_half_precision(audit, apply):
    found = audit(write("float32.npz", *tied(0)), "--split", "--target_risk=0.13", SAVE)
    assert 0.701 < found["cutoff"] < 0.8  # 0.7 is 0.7002 in float16
    probs, labels = tied(1)
    asked = apply(write("float16.npz", probs, labels)).ask_a_person
    assert asked.tolist() == (probs.max(axis=1) < 0.75).tolist()


def test_calibrated_scores_are_refused(audit, apply):
    files = [write(f"{seed}.csv", *simulated(seed, 600, 3, sharpen=3)) for seed in range(3)]
    audit(files[0], "--split", SAVE)
    for seed in (1, 2):
        apply(files[seed], output=f"out{seed}.csv")
    assert "already calibrated" in apply("out1.csv")
    assert "already calibrated" in audit("out1.csv", "--load_calibrator=rule.json")
    assert "already calibrated" in audit("out1.csv", f"--validation={files[0]}")
    assert "already calibrated" in audit(files[0], "--split", "--prior=out1.csv")
    unnamed = pd.read_csv("out1.csv").drop(columns="calibrated_by")
    assert "already calibrated" in apply(save(unnamed, "earlier.csv"))
    audit("out1.csv", "--split", SAVE)  # a second calibrator, fitted on the first one's output
    assert len(apply("out2.csv")) == 600 and "are raw" in apply(files[2])


def test_an_ensembles_rule_takes_its_members_or_their_mean(audit, apply):
    (first, labels), order = simulated(0, 600, 3, sharpen=3), np.arange(600)[::-1]
    second, ids = simulated(0, 600, 3)[0], np.array([f"{i}.png" for i in range(600)])
    write("a.csv", first, labels, path=ids)
    write("b.csv", second[order], labels[order], path=ids[order])
    audit("a.csv", "b.csv", "--ensemble", "--split", SAVE)
    assert "mean of 2 models" in apply("a.csv")
    assert "mean of 2 models" in audit("a.csv", "--load_calibrator=rule.json")
    expected = apply(write("mean.csv", (first + second) / 2, labels), "--num_members=2")
    np.testing.assert_allclose(apply("a.csv", "b.csv").confidence, expected.confidence)


@pytest.mark.parametrize("flags", [[], ["--calibrator=beta"], ["--top_label"]])
def test_without_a_cutoff_every_row_goes_to_a_person(flags, audit, apply):
    found = audit(save(detector(1000)), "--split", "--target_risk=0.001", *flags, SAVE)
    assert (found["cutoff"], found["coverage"]) == (None, 0)
    result = apply(save(pd.DataFrame({"prob": [0.0, 0.3, 1.0]}), "new.csv"))
    assert result.ask_a_person.all() and set(result.answer) == {""} and result.reason.all()
    assert audit(save(detector(seed=1)), "--load_calibrator=rule.json")["cutoff"] is None


@pytest.mark.parametrize("flag", ["--target_risk=0.1", "--coverage=0.9"])
def test_no_guarantee_is_fitted_on_rows_that_cannot_give_it(flag, audit):
    for name, prior in (("test.npz", [0.4, 0.3, 0.3]), ("fit.npz", [0.5, 0.5, 0])):
        logits, labels = gaussians(900, prior, seed=len(name))
        np.savez(name, logits=logits, labels=labels)
    refusal = audit("test.npz", "--validation=fit.npz", "--prior=0.4,0.3,0.3", flag)
    assert "can't be guaranteed" in refusal and "30.00% to '2'" in refusal
    save(detector(600, patient=np.arange(600) // 3, w=np.arange(600) % 2 + 1))
    save(detector(600, seed=1), "fit.csv")
    for column in ("--cluster_column=patient", "--weight_column=w"):
        assert "lacks the column" in audit("test.csv", "--validation=fit.csv", column, flag)


@pytest.mark.parametrize("flag", ["--target_risk=0.05", "--coverage=0.95"])
def test_a_guarantee_that_the_scored_rows_contradict_is_not_stated(flag, audit, capsys):
    save(detector(seed=1), "fit.csv")
    assert not audit(save(detector()), "--validation=fit.csv", flag, SAVE)["guarantee_broken"]
    assert "if new data is like" in serving.load("rule.json").guarantees()[0]
    for other in ("--prior=0.9,0.1", "--decision_threshold=0.1"):
        assert main(["evaluate", "test.csv", "--load_calibrator=rule.json", other]) == 0
        shown = capsys.readouterr().out
        assert "guarantees nothing here" in shown and "if new data is like" not in shown
    save(detector().assign(label=lambda x: np.where(x.index % 8, x.label, 1 - x.label)))
    limit = "--fail_above=guarantee_broken=0"
    assert main(["evaluate", "test.csv", "--load_calibrator=rule.json", limit]) == 3
    shown = capsys.readouterr().out
    assert "guarantee is broken" in shown and "if new data is like" not in shown
    audit("test.csv", "--validation=fit.csv", flag, SAVE)
    assert "is broken" in " ".join(serving.load("rule.json").guarantees())


def test_a_row_has_one_answer_and_the_audit_measures_it(audit, apply):
    flags = ["--target_risk=0.1", "--coverage=0.9", "--decision_threshold=sensitivity=0.95"]
    save(detector(6000, seed=1), "fit.csv")
    found = audit(save(detector()), "--validation=fit.csv", *flags, SAVE)
    result = apply("test.csv")
    answered = result[~result.ask_a_person]
    assert answered.answer.equals(answered.decision) and set(answered.reason) == {""}
    assert answered.prediction_set.tolist() == [[x] for x in answered.answer]
    assert set(result.answer[result.ask_a_person]) == {""} and result.set_size.min() == 1
    assert found["coverage"] == len(answered) / len(result) > 0.5
    assert found["accepted_error"] == pytest.approx(np.mean(answered.answer != answered.label))
    assert found["accepted_error"] < 0.1


@pytest.mark.parametrize("has_ids", [True, False])
def test_aps_covers_each_class_where_most_rows_are_one_hot(has_ids, audit, apply):
    probs, labels = simulated(0, 4000, 3)
    probs[:2400] = np.eye(3)[labels[:2400]]
    write("test.csv", probs, labels, **({"id": np.arange(4000) + 7} if has_ids else {}))
    found = audit("test.csv", "--split", "--coverage=0.9", "--set_score=aps", SAVE)
    assert min(found["set_coverage_by_class"]) > 0.9 and found["set_empty"] == 0
    assert apply("test.csv").set_size.min() == 1


def test_auto_leaves_a_calibrated_model_alone(audit):
    found = audit(write("test.csv", *simulated(0, 1500, 3)), "--split", "--calibrator=auto")
    assert found["calibrator"] == "none"
    assert found["calibrated_negative_log_likelihood"] == found["negative_log_likelihood"]


def test_none_ships_a_cutoff_on_the_models_own_probabilities(audit, apply):
    audit(save(detector()), "--split", "--calibrator=none", "--target_risk=0.05", SAVE)
    result = apply(save(pd.DataFrame({"logit": [0.0, 6.0]}), "new.csv"))
    assert result.answer.tolist() == ["", "1"]
    assert result.prob_1.tolist() == pytest.approx(special.expit([0, 6]))


@pytest.mark.parametrize("removed", [None, "validation"])
@pytest.mark.parametrize("keywords", [{"target_risk": 0.9}, {"target_risk": 0.9, "coverage": 0.5}])
def test_a_runs_rule_is_the_one_that_its_audit_shows(keywords, removed, audit, tmp_path):
    folder = shutil.copytree(FIXTURES / "format_1/run", tmp_path / "run")
    (folder / f"predictions/{removed}.npz").unlink(missing_ok=True)
    audit(folder, *(f"--{name}={value}" for name, value in keywords.items()), SAVE)
    rule = rule_of_run(StoredRun.open(folder), Request(**keywords), Settings())
    assert rule == serving.load("rule.json") and rule.cutoff


def test_another_runs_rule_is_refused(audit, apply):
    run, request = FIXTURES / "format_1/run", Request(load_calibrator="rule.json")
    audit(run, SAVE)
    assert rule_of_run(StoredRun.open(run), request, Settings()) == serving.load("rule.json")
    saved = Path("rule.json")
    saved.write_text(saved.read_text().replace(StoredRun.open(run).weights_fingerprint(), "0" * 16))
    assert "another model" in apply(str(run))
    with pytest.raises(InputError, match="another model"):
        rule_of_run(StoredRun.open(run), request, Settings())


def test_final_answers_keep_their_guarantee_with_everything_at_once():
    design = rule_checks.DESIGNS["All together"]
    answered, error, coverage = np.array([*rule_checks.outcomes(design, 20, 6000, 20_000)]).T
    assert np.sum(error > design.risk) <= 3  # at a rate of 5%, four or more are rare
    assert np.median(answered) > 0.3 and coverage.mean() >= rule_checks.COVERAGE


def test_a_lone_score_is_never_given_to_the_other_class(audit, apply):
    frame = detector(200).rename(columns={"prob": "prob_ill"})
    save(frame.assign(label=np.array(["well", "ill"])[frame.label]))
    assert "one score is for 'ill'" in audit("test.csv", "--positive_class=well")
    audit("test.csv", "--positive_class=ill", "--split", SAVE)
    assert "one score is for 'ill'" in apply("test.csv", "--positive_class=well")
