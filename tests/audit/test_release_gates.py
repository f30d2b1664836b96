"""`compare` as a gate between two versions, and limits that don't depend on a split's seed."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from core_helpers import FIXTURES
from detectors import detector, save
from scipy import special, stats

from benchmarks.error_rates import designs
from calib_jax import calibrators, metrics, serving
from calib_jax.audit import compare, evaluate, folds
from calib_jax.cli import main
from calib_jax.metrics.statistics.dependence import Design
from calib_jax.metrics.statistics.differences import Rate, of_rates


def version(frame, scale=1.0, noise=0.0, seed=0):
    """Calibration undoes a scale, but not noise."""
    errors = noise * np.random.default_rng([seed, 9]).normal(size=len(frame))
    return frame.drop(columns="prob").assign(logit=scale * (special.logit(frame.prob) + errors))


TEST, HELD_OUT = detector(600, seed=1, id=range(600)), detector(900, seed=2, id=range(600, 1500))


@pytest.fixture
def few_rounds(monkeypatch):
    monkeypatch.setattr(folds, "seeds", lambda _: range(2))


def test_a_sharper_copy_is_the_same_once_each_has_its_own_calibrator(audit, capsys):
    for name, frame in (("a", TEST), ("va", HELD_OUT)):
        save(version(frame), f"{name}.csv")
        save(version(frame, 3).sample(frac=1, random_state=0), f"{name.replace('a', 'b')}.csv")
    words = ["compare", "a.csv", "b.csv", "--fail_if_worse=ece,nll", "--json"]
    assert main(words) == 3
    shown = capsys.readouterr()
    assert "failed: ece is clearly worse" in shown.err
    assert "Neither model is clearly right more often" in json.loads(shown.out)["verdict"]
    assert main([*words, "--validation", "va.csv", "vb.csv"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert "no clear difference" in found["verdict"] and found["ece"]["p_value"] < 0.001
    fit = calibrators.fit_temperature(
        probs=designs.two_classes(HELD_OUT.prob), labels=HELD_OUT.label
    )
    nll = metrics.nll(fit.apply(probs=designs.two_classes(TEST.prob)), TEST.label.to_numpy())
    limit = found["limits"][1]
    assert limit["metric"] == "calibrated_negative_log_likelihood" and limit["passed"]
    assert (limit["a"], limit["b"]) == pytest.approx((nll, nll), rel=1e-4)


def test_only_a_worse_b_fails_and_the_seed_and_the_rows_order_play_no_part(few_rounds):
    good, bad = version(TEST, 3), version(TEST, noise=2)
    found = compare(good, bad, split=True, fail_if_worse="nll")
    assert not found.passed and found.results["verdict"] == "Model A is better."
    assert found.results["num_examples"] == 600 and "Fail" in str(found)
    reverse = compare(
        bad.sample(frac=1, random_state=0), good, split=True, seed=5, fail_if_worse="nll"
    )
    assert reverse.passed
    forth, back = (x.results["calibrated_negative_log_likelihood"] for x in (found, reverse))
    assert (back["b"], back["a"], back["p_value"]) == pytest.approx(
        (forth["a"], forth["b"], forth["p_value"])
    )


def test_the_final_answers_are_those_that_the_saved_rules_serve(audit):
    tests = version(TEST), version(TEST, noise=1.5)
    held_out = version(HELD_OUT), version(HELD_OUT, noise=1.5, seed=1)
    options, expected = {"target_risk": 0.1, "decision_threshold": "sensitivity=0.9"}, []
    for name, test, rows in zip("ab", tests, held_out, strict=True):
        evaluate(test, validation=rows, **options).calibrator.save(f"{name}.json")
        logits = np.stack([0 * test.logit, test.logit], axis=1)
        columns = serving.load(f"{name}.json").apply(logits=logits)
        is_answered = ~columns["ask_a_person"]
        is_wrong = columns["answer"][is_answered].astype(int) != test.label[is_answered]
        expected += [is_answered.mean(), is_wrong.mean()]
    for how in ({"validation": held_out, **options}, {"load_calibrator": ("a.json", "b.json")}):
        found = compare(*tests, fail_if_worse=["coverage", "sensitivity"], **how).results
        values = [found[key][side] for side in "ab" for key in ("coverage", "accepted_error")]
        assert values == pytest.approx(expected) and 0 < expected[2] < expected[0] < 1
        assert [limit["passed"] for limit in found["limits"]] == [False, True]


def test_two_runs_are_judged_by_the_rules_that_their_audits_show():
    run, options = FIXTURES / "format_1/run", {"coverage": 0.5}
    audited, compared = evaluate(run, **options).results, compare(run, run, **options).results
    for key in ("calibrated_ece", "coverage", "set_coverage", "set_size"):
        assert (compared[key]["a"], compared[key]["b"]) == pytest.approx([audited[key]] * 2)
    beside_a_file = compare(run, run / "predictions/test.npz").results
    assert "calibrated_ece" not in beside_a_file and "neither" in beside_a_file["warnings"][0]


def test_a_metric_that_cannot_be_compared_fails():
    certain = TEST.assign(prob=TEST.prob.round())
    assert "Use brier" in compare(TEST, certain, fail_if_worse="nll").results["failures"][0]
    assert compare(certain, TEST, fail_if_worse="nll").passed
    found = compare(
        TEST, TEST, validation=[HELD_OUT] * 2, target_risk=0.001, fail_if_worse="accepted_error"
    )
    assert "couldn't be compared" in found.results["failures"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fail_if_worse": "eec"}, "Did you mean 'ece'"),
        ({"fail_if_worse": "ece=0.05"}, "takes metrics' names"),
        ({"fail_if_worse": "coverage"}, "needs `target_risk`"),
        ({"fail_if_worse": "calibrated_ece"}, "needs `validation`"),
        ({"fail_if_worse": "mean_confidence"}, "neither higher nor lower"),
        ({"validation": HELD_OUT}, "must be a pair"),
        ({"validation": (HELD_OUT, TEST)}, "validation.1."),
        ({"validation": (HELD_OUT, HELD_OUT), "split": True}, "only one of"),
        ({"target_risk": 0.1}, "needs data to fit on"),
        ({"prior": TEST, "split": True}, "only one model's"),
        ({"fail_above": "ece=0.1"}, "Unknown option"),
    ],
)
def test_bad_input_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        compare(TEST, TEST, **options)


def test_a_difference_of_rates_over_the_same_rows_is_a_paired_t_test():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 4000)) < [[0.5], [0.47]]
    among = np.arange(4000) < 3000
    found = of_rates(Rate(a, among), Rate(b, among), Design(np.ones(4000))).tested(0.95)
    expected = stats.ttest_rel(1.0 * a[among], 1.0 * b[among]).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("fraction", [0.2, 0.5, 2 / 3, 0.8, 0.99])
def test_folds_score_each_row_once_and_keep_clusters_whole(fraction):
    rng = np.random.default_rng(0)
    rows = designs.clustered(rng, rng.integers(1, 6, 200), 3, correlation=0.5)
    division, codes = list(folds.divide(rows, fraction, 0)), rows.clusters.codes
    assert sorted(np.concatenate([x.scored for x in division])) == list(range(len(codes)))
    for fitted, scored in division:
        assert not set(codes[fitted]) & set(codes[scored])
        assert len(fitted) / len(codes) == pytest.approx(min(fraction, 0.9), abs=0.01)


def test_a_limit_is_judged_out_of_fold_whatever_the_seed_and_the_rows_order(few_rounds):
    frame = version(TEST, 3).assign(patient=TEST.id // 2)
    options = {"split": True, "cluster_column": "patient", "target_risk": 0.3}
    options |= {"fail_above": "calibrated_nll=9,ece=1", "fail_below": "coverage=0.01"}
    first = evaluate(frame, **options).results
    other = evaluate(frame.sample(frac=1, random_state=0), seed=1, **options).results
    assert first["limits"] == other["limits"] and first["calibrated_ece"] != other["calibrated_ece"]
    nll, ece, coverage = (limit["value"] for limit in first["limits"])
    probs, labels = designs.two_classes(special.expit(frame.logit)), frame.label.to_numpy()
    assert ece == pytest.approx(metrics.ece(probs, labels)) and 0.01 < coverage <= 1
    in_sample = calibrators.fit_temperature(probs=probs, labels=labels).apply(probs=probs)
    assert 0 < nll - metrics.nll(in_sample, labels) < 0.01


def test_no_row_is_scored_by_a_fit_that_saw_it_or_its_cluster(few_rounds):
    """Each cluster has a bin to itself, so a fit that saw one of its rows gets them all right."""
    scores, labels = (np.arange(16) + 0.5) / 16, [0, 1] * 8
    frame = pd.concat([pd.DataFrame({"prob": scores, "label": labels, "patient": range(16)})] * 4)
    options = {"calibrator": "histogram", "num_bins": 16, "split": True}
    options["fail_below"] = "calibrated_accuracy=0.8"
    assert evaluate(frame, **options).passed
    assert not evaluate(frame, cluster_column="patient", **options).passed


def test_a_limit_covers_a_group_of_one_row_wherever_the_split_puts_it(few_rounds):
    frame = TEST.assign(site=["rare"] + ["common"] * 599)
    frame.loc[0, ["label", "prob"]] = 0, 0.99
    limit = {"groups/calibrated_accuracy": 0.5}
    found = evaluate(frame, split=True, group_column="site", fail_below=limit)
    assert re.search(r"worst is 'rare'\) +at least 50% +0.00% +Fail", str(found))
    assert "over several rounds of folds" in str(found)


def test_a_split_whose_own_rule_misses_a_limit_that_the_folds_meet_is_named(few_rounds):
    options = {"split": True, "target_risk": 0.1, "seed": 0}
    found = evaluate(TEST, fail_below="coverage=0.3", **options)
    assert found.passed and found.results["coverage"] < 0.3
    assert "not by this split's own rule" in found.results["warnings"][0]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["split", "validation"])
def test_equally_good_models_seldom_fail_and_a_worse_one_does(way, jax):
    from benchmarks.error_rates import gates

    title = "50 uneven clusters with uneven weights"
    assert gates.failure_rates(title, way, 0.5, 60, seed=0)["rates"]["together"] <= 0.05
    assert gates.failure_rates("600 rows, 3 classes", way, 1.5, 3, seed=0)["rates"]["together"] == 1
