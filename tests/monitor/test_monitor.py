"""`calib-jax monitor`: drift, its date, the estimated accuracy, and late labels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from core_helpers import FIXTURES, gaussians
from scipy import special

from benchmarks import monitor_checks
from benchmarks.monitor_checks import DESIGNS
from calib_jax import monitor
from calib_jax.cli import main
from calib_jax.errors import InputError

NAMES = np.array(["cat", "dog", "<owl>"])


def table(size, seed, distance=2.5, **columns):
    logits, labels = gaussians(size, distance=distance, seed=seed)
    frame = pd.DataFrame(2.5 / distance * logits, columns=[f"logit_{x}" for x in NAMES])
    return frame.assign(label=NAMES[labels], **columns)


def days(*distances, size=200):
    """A day for each distance between the classes. The reference's is 2.5."""
    parts = [
        table(size, day + 1, distance, date=f"2026-11-{day + 1:02}")
        for day, distance in enumerate(distances)
    ]
    return pd.concat(parts, ignore_index=True).assign(id=lambda x: "r" + x.index.astype(str))


REFERENCE = table(2000, 0)


def checked(new, reference=REFERENCE, **options):
    return monitor.check(reference, new, time_column="date", **options).results


@pytest.fixture
def run(audit, capsys):
    """Runs the command on reference.csv and new.csv, and returns its status and output."""

    def command(*words, reference="reference.csv", new="new.csv"):
        capsys.readouterr()
        status = main(["monitor", str(reference), str(new), *words])
        shown = capsys.readouterr()
        if status == 2:
            return status, shown.err
        return status, json.loads(shown.out) if "--json" in words else shown.out

    REFERENCE.to_csv("reference.csv", index=False)
    return command


@pytest.fixture(scope="module")
def digits():
    return monitor_checks.Digits().month(22, np.random.default_rng(0))


def test_a_dead_sensor_is_dated_and_lowers_the_estimate(digits, run):
    np.savez("reference.npz", **digits[0])
    new = pd.DataFrame(digits[1]["logits"]).add_prefix("logit_").assign(date=digits[1]["date"])
    new.sample(frac=1, random_state=0).to_csv("new.csv", index=False, date_format="%d/%m/%Y")
    words = ["--time_column=date", "--json", "--fail_on_drift"]
    status, found = run(*words, reference="reference.npz")
    assert (status, found["drift_since"], found["drift_until"]) == (3, "2026-11-18", None)
    assert found["guarantee_broken"] is None
    periods = pd.DataFrame(found["periods"])
    assert periods.drift.tolist() == [False] * 17 + [True] * 13
    assert set(periods.num_examples) == {150} and periods.accuracy.isna().all()
    assert periods.estimated_accuracy[17:].max() < periods.estimated_accuracy[:17].min()
    new[: 17 * 150].to_csv("new.csv", index=False)
    assert run(*words, reference="reference.npz")[0] == 0


def test_changed_inputs_are_no_new_prior(digits, audit):
    (reference, new), last = digits, slice(17 * 150, None)
    np.savez("reference.npz", **reference)
    np.savez("faulty.npz", logits=new["logits"][last])
    assert "frequencies alone" in audit("reference.npz", "--split", "--prior=faulty.npz")
    np.savez("low.npz", logits=new["logits"][: last.start][new["label"][: last.start] < 3])
    prior = audit("reference.npz", "--split", "--prior=low.npz")["prior"]
    assert sum(prior[:3]) > 0.95


def test_a_drift_that_ended_is_told_from_one_that_lasts():
    ended = checked(days(2.5, 1, 1, 2.5, 2.5))
    assert (ended["drift_since"], ended["drift_until"]) == ("2026-11-02", "2026-11-03")
    again = checked(days(1, 2.5, 2.5, 1, 1))
    assert (again["drift_since"], again["drift_until"]) == ("2026-11-04", None)
    assert [x["drift"] for x in again["periods"]] == [True, False, False, True, True]
    barely_begun = pd.concat([days(2.5, 1, 1), table(2, 9, date="2026-11-04")])
    assert checked(barely_begun)["drift_until"] is None


def test_a_slight_lasting_change_adds_up_and_can_be_tolerated():
    new = days(*[2.5] * 10, *[2.15] * 20, size=40)
    found = checked(new)
    assert min(x["p_value"] for x in found["periods"]) > 0.05
    assert "2026-11-08" <= found["drift_since"] <= "2026-11-14"
    assert not checked(new, min_drift=0.15)["drift"]


@pytest.mark.parametrize(
    ("period", "names"),
    [
        ("week", ["2026-10-26", "2026-11-02"]),
        ("month", ["2026-11"]),
        ("hour", ["2026-11-01 00:00", "2026-11-02 00:00", "2026-11-03 00:00"]),
    ],
)
def test_periods(period, names):
    assert [x["period"] for x in checked(days(2.5, 2.5, 2.5), period=period)["periods"]] == names


@pytest.mark.parametrize("decimals", [1, 15])
def test_on_the_reference_itself_the_estimate_is_its_accuracy(decimals):
    logits, labels = gaussians(500, [0.5, 0.5], distance=1.5)
    rows = {"prob": special.softmax(logits, axis=1)[:, 1].round(decimals), "label": labels}
    (period,) = monitor.check(rows, rows).results["periods"]
    accuracy = np.mean((rows["prob"] > 0.5) == labels)
    assert (period["period"], period["drift_size"], period["accuracy"]) == ("all", 0, accuracy)
    assert period["estimated_accuracy"] == pytest.approx(accuracy)


def test_raw_scores_and_applys_output_give_the_same_results(run, audit):
    audit(
        "reference.csv",
        "--split",
        "--target_risk=0.03",
        "--coverage=0.97",
        "--save_calibrator=rule.json",
    )
    days(2.5, 1).to_csv("new.csv", index=False)
    for name in ("reference", "new"):
        assert main(["apply", "rule.json", f"{name}.csv", f"--output={name}_out.csv"]) == 0
    words = ["--time_column=date", "--json", "--load_calibrator=rule.json"]
    _, raw = run(*words)
    asked = pd.read_csv("new_out.csv").groupby("date").ask_a_person.mean()
    assert [x["ask_a_person"] for x in raw["periods"]] == asked.tolist()
    assert raw["drift_since"] == "2026-11-02" and raw["guarantee_broken"]
    _, applied = run(*words, new="new_out.csv")
    assert applied | {"periods": None} == raw | {"periods": None}
    _, both = run(*words[:2], reference="reference_out.csv", new="new_out.csv")
    expected = [pytest.approx(period, abs=1e-12) for period in raw["periods"]]
    assert applied["periods"] == expected and both["periods"] == expected
    assert both["reference"] == raw["reference"]
    assert "--load_calibrator" in run(new="new_out.csv")[1]


def test_a_run_is_a_reference_for_predicts_output(run):
    folder = FIXTURES / "format_1/run"
    assert main(["evaluate", str(folder), "--save_calibrator=rule.json"]) == 0
    assert main(["apply", "rule.json", str(folder), "--output=out.csv"]) == 0
    output = pd.read_csv("out.csv").rename(columns={"pred_label": "class"}).drop(columns="labels")
    output.assign(unfamiliar=output.index < 2).to_csv("new.csv", index=False, float_format="%.6g")
    (period,) = run("--json", reference=folder)[1]["periods"]
    assert (period["drift_size"], period["accuracy"]) == (0, None)
    assert period["unfamiliar"] == 2 / len(output)


def test_a_rise_in_unfamiliar_rows_is_drift():
    def flagged(frame, every):
        return frame.assign(unfamiliar=frame.index % every == 0, calibrated_by="rule")

    reference, new = (with_probs(x) for x in (REFERENCE, days(2.5, 2.5)))
    assert not checked(flagged(new, 20), flagged(reference, 20))["drift"]
    assert "unfamiliar" in checked(flagged(new, 3), flagged(reference, 20))["drift_in"]


def with_probs(frame):
    logits = frame.filter(like="logit")
    probs = pd.DataFrame(special.softmax(logits, axis=1), columns=[f"prob_{x}" for x in NAMES])
    return frame.drop(columns=logits.columns).join(probs)


def test_late_labels_show_a_broken_guarantee(run, audit):
    table(4000, 99).to_csv("fit.csv", index=False)
    audit(
        "reference.csv", "--validation=fit.csv", "--target_risk=0.02", "--save_calibrator=rule.json"
    )
    new = days(2.5, 2.5, size=2000)
    new.drop(columns="label").to_csv("new.csv", index=False)
    late = new[["id", "label"]].sample(600, random_state=0)
    words = ["--time_column=date", "--load_calibrator=rule.json", "--labels=late.csv"]
    late.assign(label=late.label.str.upper()).to_csv("late.csv", index=False)
    status, found = run(*words, "--json", "--fail_on_drift")
    is_right = NAMES[new.filter(like="logit").to_numpy().argmax(axis=1)] == new.label
    expected = is_right[late.index].groupby(new.date).mean()
    assert [x["accuracy"] for x in found["periods"]] == expected.tolist()
    assert (status, found["guarantee_broken"], found["warnings"]) == (0, False, [])
    late.iloc[:40, 1] = "fox"
    late.to_csv("late.csv", index=False)
    status, found = run(*words, "--json", "--fail_on_drift")
    assert (status, found["drift"], found["guarantee_broken"]) == (3, False, True)
    assert "count as errors: 'fox'" in found["warnings"][0]
    assert "The guarantee is broken." in run(*words, "--report=page.html")[1]
    page = Path("page.html").read_text()
    assert "Alarm: the guarantee is broken" in page and page.count("<img") == 3


def test_labels_for_the_doubtful_rows_alone_are_said_to_be_no_sample():
    new = days(2.5, 2.5, size=500)
    is_doubtful = special.softmax(new.filter(like="logit"), axis=1).max(axis=1) < 0.9
    assert "no random sample" in checked(new.assign(label=new.label[is_doubtful]))["warnings"][0]
    shifted = days(2.5, 1, size=500)  # more labels on a worse day are still a sample of it
    assert not checked(
        shifted.assign(
            label=shifted.label[
                (shifted.index % 10 < 1) | (shifted.index > 499) & (shifted.index % 2 < 1)
            ]
        )
    )["warnings"]


def test_a_label_column_may_be_partly_filled_or_the_models_own():
    reference = {"prob": [0.1, 0.9] * 50, "label": [0, 1] * 45 + [1, 0] * 5}
    partly = {"prob": [0.1, 0.9, 0.9, 0.1], "label": [0, None, 0, None]}
    assert monitor.check(reference, partly).results["periods"][0]["accuracy"] == 0.5
    own = monitor.check(reference, partly | {"label": [0, 1, 1, 0]}).results
    assert own["periods"][0]["accuracy"] is None and "model's own" in own["warnings"][0]


def top_label(frame):
    probs = special.softmax(frame.filter(like="logit").to_numpy(), axis=1)
    others = frame.drop(columns=frame.filter(like="logit").columns)
    return others.assign(pred_label=NAMES[probs.argmax(axis=1)], confidence=probs.max(axis=1))


def outcomes(frame):
    top = top_label(frame)
    return top.assign(correct=top.label == top.pred_label).drop(columns=["label", "pred_label"])


@pytest.mark.parametrize(
    ("old", "later"),
    [
        (top_label, top_label),
        (pd.DataFrame, top_label),
        (top_label, pd.DataFrame),
        (outcomes, outcomes),
    ],
)
def test_the_top_label_alone_is_enough(old, later):
    new = days(2.5, 1)
    found, expected = checked(later(new), old(REFERENCE)), checked(new)
    assert found["drift_since"] == "2026-11-02"
    assert [x["accuracy"] for x in found["periods"]] == [x["accuracy"] for x in expected["periods"]]


def test_a_rules_prior_says_which_frequencies_are_normal(audit):
    REFERENCE.to_csv("reference.csv", index=False)
    audit("reference.csv", "--split", "--prior=0.8,0.1,0.1", "--save_calibrator=rule.json")
    logits, _ = gaussians(1000, [0.8, 0.1, 0.1], distance=2.5, seed=5)
    assert monitor.check(REFERENCE, {"logits": logits}).has_alarm
    assert not monitor.check(REFERENCE, {"logits": logits}, load_calibrator="rule.json").has_alarm


@pytest.mark.parametrize("name", [x for x in DESIGNS if "1,000" not in x])
def test_unchanged_months_raise_no_alarm(name):
    rng = np.random.default_rng(0)
    assert sum(monitor_checks.has_false_alarm(DESIGNS[name], rng) for _ in range(5)) == 0


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"time_column": "day"}, "no column 'day'"),
        ({}, {"period": "week"}, "needs `time_column`"),
        ({}, {"time_column": "date", "period": "fortnight"}, "period"),
        ({"date": 3}, {"time_column": "date", "period": "week"}, "holds counts"),
        ({"logit_fox": 0.0}, {}, "has 4 classes, and reference has 3"),
        ({"label": 3}, {}, "out of range"),
        ({"label": "fox"}, {}, "out of range"),
        ({}, {"cluster_column": "date"}, "no column 'date'"),
    ],
)
def test_bad_input(changes, options, message):
    with pytest.raises(InputError, match=message):
        monitor.check(REFERENCE, days(2.5, 2.5).assign(**changes), **options)
