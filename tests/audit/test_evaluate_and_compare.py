"""`calib-jax evaluate` and `calib-jax compare`."""

import csv
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from core_helpers import FIXTURES, SHARED, needs_shared, simulated
from matplotlib.figure import Figure

from calib_jax import calibrators, metrics, plots
from calib_jax.cli import main

PROBS, LABELS = simulated(0, 1500, 3, sharpen=2)
FIT_PROBS, FIT_LABELS = simulated(1, 3000, 3, sharpen=2)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("test.npz", logits=np.log(PROBS), labels=LABELS)
    np.savez("fit.npz", logits=np.log(FIT_PROBS), labels=FIT_LABELS)
    np.savez("calibrated.npz", probs=simulated(0, 1500, 3)[0], labels=LABELS)
    top = np.column_stack([LABELS, PROBS.argmax(1), PROBS.max(1)])
    np.savetxt("top.csv", top, delimiter=",", header="true_label,pred_label,confidence")


@pytest.fixture
def run(capsys):
    def as_json(*words):
        assert main([*map(str, words), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return as_json


def test_json_has_plain_numbers_and_the_calibrated_metrics(run):
    found = run("evaluate", "test.npz", "--validation", "fit.npz", "--num_bins", 10)
    fit = calibrators.fit_temperature(np.log(FIT_PROBS), FIT_LABELS)
    expected = {
        "num_examples": 1500,
        "accuracy": metrics.accuracy(PROBS, LABELS),
        "negative_log_likelihood": metrics.nll(PROBS, LABELS),
        "brier": metrics.brier(PROBS, LABELS),
        "ace": metrics.ace(PROBS, LABELS, num_bins=10),
        "temperature": fit.temperature,
        "calibrated_ece": metrics.ece(fit.apply(probs=PROBS), LABELS, num_bins=10),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert found["ece_interval"][0] < found["ece"] < found["ece_interval"][1]
    assert (
        "overconfident" in found["verdict"] and "No miscalibration" in found["calibrated_verdict"]
    )


def test_logits_that_look_like_probabilities_are_logits(run):
    np.savez("small.npz", logits=[[0.9, 0.1, 0]] * 4, labels=[0, 0, 1, 2])
    assert run("evaluate", "small.npz")["ece"] == pytest.approx(0.0388225, abs=1e-7)


@needs_shared
@pytest.mark.parametrize(
    ("name", "size", "binned", "smooth"),
    [
        ("birds_resnet50.csv", 2897, [0.023535, 0.053346, 0.016825, 0.013994], 0.0175),
        ("cifar10_densenet40.csv", 10_000, [0.055003, 0.196070, 0.054931, 0.053806], 0.0549),
        ("imagenet_inception_v3.csv", 50_000, [0.019113, 0.034506, 0.018893, 0.010446], 0.0184),
        ("cifar10_vgg.npz", 10_000, [0.039780, 0.125546, 0.039717, 0.039736], None),
        ("imdb.npz", 25_000, [0.040396, 0.056059, 0.040396, 0.040658], None),
    ],
)
def test_real_files(run, name, size, binned, smooth):
    found = run("evaluate", SHARED / "data/predictions" / name)
    assert found["num_examples"] == size
    values = [found[key] for key in ("ece", "ace", "adaptive_ece", "thresholded_ece")]
    assert values == pytest.approx(binned, abs=1e-5)
    assert smooth is None or found["smooth_ece"] == pytest.approx(smooth, abs=1e-4)


def test_a_saved_calibrator_and_cutoff_give_the_same_answer_again(run):
    flags = ["--calibrator=beta", "--target_risk=0.1", "--save_calibrator=new/beta.json"]
    fitted = run("evaluate", "test.npz", "--validation=fit.npz", *flags)
    assert run("evaluate", "test.npz", "--load_calibrator=new/beta.json") == fitted
    calibrated = calibrators.load("new/beta.json").apply(probs=PROBS)
    accepted, wrong = calibrated.max(1) > fitted["cutoff"], calibrated.argmax(1) != LABELS
    assert fitted["coverage"] == accepted.mean() > 0.3
    assert fitted["accepted_error"] == wrong[accepted].mean()
    assert 1 - simulated(0, 1500, 3)[0].max(1)[accepted].mean() < 0.1  # the true risk
    row, predicted = fitted["per_class"][2], PROBS.argmax(1) == 2
    assert (row["class"], row["accepted_error"]) == ("2", wrong[accepted & (LABELS == 2)].mean())
    assert row["ece"] == pytest.approx(metrics.ece(PROBS, LABELS, mask=predicted))


def test_confidence_alone_is_split_and_calibrated_and_may_have_no_cutoff(run):
    found = run("evaluate", "top.csv", "--split", 0.4, "--target_risk", 0.001)
    assert (found["num_examples"], found["calibrator"], found["cutoff"]) == (900, "isotonic", None)
    assert found["calibrated_ece"] < found["ece"]
    assert "brier" not in found


def test_an_ensemble_averages_probabilities(run):
    mean = (PROBS + simulated(0, 1500, 3)[0]) / 2
    found = run("evaluate", "test.npz", "calibrated.npz", "--ensemble")
    assert found["brier"] == pytest.approx(metrics.brier(mean, LABELS))


def test_compare_finds_the_calibrated_model(run, capsys):
    found = run("compare", "top.csv", "calibrated.npz")
    assert found["ece"]["p_value"] < 0.01 and found["ece"]["low"] > 0
    assert (found["accuracy"]["difference"], found["accuracy"]["p_value"]) == (0, 1)
    assert main(["compare", "test.npz", "calibrated.npz"]) == 0
    assert "A - B" in capsys.readouterr().out


def test_validation_columns_in_another_order_are_matched_by_name(run):
    names, order = np.array(list("abc")), np.array([2, 0, 1])
    np.savez("named.npz", logits=np.log(PROBS), labels=names[LABELS], class_names=names)
    shuffled = np.log(FIT_PROBS)[:, order]
    np.savez("other.npz", logits=shuffled, labels=names[FIT_LABELS], class_names=names[order])
    plain = run("evaluate", "test.npz", "--validation=fit.npz", "--calibrator=vector")
    named = run("evaluate", "named.npz", "--validation=other.npz", "--calibrator=vector")
    assert named["calibrated_brier"] == pytest.approx(plain["calibrated_brier"])


def test_a_run_brings_its_own_splits(run, tmp_path, capsys):
    folder = shutil.copytree(FIXTURES / "format_1/run", "run")
    results = json.loads((tmp_path / "run/results.json").read_text())
    found = run("evaluate", folder)
    assert (found["ece"], found["temperature"]) == pytest.approx(
        (results["test/ece"], results["temperature"])
    )
    assert run("compare", folder, folder)["calibrated_ece"]["a"] == pytest.approx(
        results["test/calibrated_ece"]
    )
    for seen in ([], ["--validation=run/predictions/validation.npz"]):
        assert main(["evaluate", "run", "--target_risk=0.5", *seen]) == 0
        assert f"scored on the other {found['num_examples'] // 2}." in capsys.readouterr().out
    shutil.copy("run/predictions/validation.npz", "run/predictions/calibration.npz")
    assert run("evaluate", folder, "--target_risk=0.9")["cutoff"] == 0


def test_names_stay_text_in_the_terminal_and_the_plot(tmp_path, capsys):
    names = ["\x1b[2Jcat", "007", "a\nb"]
    np.savez("$x^$<b>.npz", probs=PROBS, labels=LABELS, class_names=names)
    assert main(["evaluate", "$x^$<b>.npz", "--split", "--per_class", "--plot=out/plot.svg"]) == 0
    shown = capsys.readouterr().out
    assert "\x1b" not in shown and "\\x1b[2Jcat" in shown and "\n007 " in shown
    assert "$x^$&lt;b&gt;.npz" in (tmp_path / "out/plot.svg").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate nowhere.csv", "no file or run directory"),
        ("evaluate test.npz fit.npz", "--ensemble"),
        ("evaluate test.npz top.csv --ensemble", "only the top one"),
        ("evaluate test.npz --target_risk 0.02", "--validation=FILE or --split"),
        ("evaluate test.npz --split --target_risk 2", "--target_risk must be"),
        ("evaluate test.npz --validation test.npz", "the very predictions"),
        ("evaluate test.npz --num_bins 0", "--num_bins must be"),
        ("evaluate test.npz --plot test.npz", "--plot must end in"),
        ("evaluate test.npz --load_calibrator nowhere.json", "no calibrator file"),
        ("evaluate top.csv --split --calibrator temperature", "histogram, beta, isotonic"),
        ("compare test.npz fit.npz", "1,500 and 3,000 rows"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(command, message, capsys):
    assert main([*command.split(), "--json"]) == 2
    shown = capsys.readouterr()
    assert shown.out == "" and message in shown.err and shown.err.count("\n") == 1


def test_plots_draw_the_metrics_on_the_axes_given():
    top = metrics.from_confidence([0.55, 0.9, 0.9, 0.9], [1, 1, 1, 0])
    first, second, third = Figure().subplots(3)
    assert plots.reliability_diagram(top, ax=first) is first
    np.testing.assert_allclose(first.lines[-1].get_xydata(), [[0.55, 1], [0.9, 2 / 3]])
    assert [text.get_text() for text in first.texts if text.get_text()] == ["1", "3"]
    assert sum(bar.get_height() for bar in plots.confidence_histogram(top, ax=second).patches) == 4
    curve = plots.thresholded_ece_curve(top, thresholds=[0, 0.6], label="_$x^$", ax=third).lines[0]
    np.testing.assert_allclose(curve.get_ydata(), [0.2875, 0.233333], atol=1e-6)
    third.figure.draw_without_rendering()


def test_control_characters_in_names_stay_text(tmp_path, capsys):
    names, file = ["a\x1b[2J", "b\rc", "d"], tmp_path / "x\x1b[31m\r.csv"
    with file.open("w", newline="") as output:
        csv.writer(output).writerows(
            [
                ["label", *(f"prob_{name}" for name in names)],
                *([names[label], *row] for label, row in zip(LABELS[:60], PROBS, strict=False)),
            ]
        )
    for words, status in (
        (["evaluate", file, "--per_class", "--split", "--plot=plot.svg"], 0),
        (["compare", file, file], 0),
        (["evaluate", file, "--label_column=\x1b[1m"], 2),
        (["evaluate", "missing\r\x1b[2J.csv"], 2),
    ):
        assert main(list(map(str, words))) == status
        shown = "".join(capsys.readouterr())
        assert shown.replace("\n", "").isprintable() and "\\x1b" in shown
        assert status or "60 rows, 3 classes" in shown
    ElementTree.parse("plot.svg")


def test_control_characters_in_a_studys_name_stay_text(capsys, jax):
    assert main(["table", "missing\r\x1b[2J"]) == 2
    shown = "".join(capsys.readouterr())
    assert shown.replace("\n", "").isprintable() and "\\x1b" in shown


def test_an_unquoted_line_break_in_a_list_of_names_is_a_usage_error(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["evaluate", "test.npz", "--class_names=a\rb,c,d"])
    assert "double quotes" in capsys.readouterr().err
