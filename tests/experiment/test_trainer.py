"""Whole runs through the Python interface, on four devices."""

import dataclasses
import html
import json
import shutil

import jax
import numpy as np
import pytest
import user_code
from helpers import assert_trees_close, fashion, flat, history, tiny_config
from scipy import special

import calib_jax
from calib_jax import metrics
from calib_jax.audit.reports import banners
from calib_jax.calibrators import fit_temperature
from calib_jax.data import from_arrays
from calib_jax.errors import DivergenceError, InputError
from calib_jax.experiment import evaluate_run
from calib_jax.training.progress import Progress

SCORES = ["negative_log_likelihood", "brier", "ece", "ace", "adaptive_ece", "thresholded_ece"]


def fashion_test_images(ids):
    return fashion().test.inputs[np.searchsorted(fashion().test.ids, ids)]


def test_the_directory_holds_what_the_manual_says(finished_run):
    folder, results = finished_run
    assert {path.name for path in folder.glob("[!.]*")} == {
        *("config.json", "history.json", "metrics.jsonl", "summaries", "checkpoints"),
        *("predictions", "results.json", "report.html", "unfamiliar.npz"),
    }
    stored = json.loads((folder / "results.json").read_text(), parse_constant=pytest.fail)
    names = ["num_examples", "accuracy", *SCORES, *(f"calibrated_{name}" for name in SCORES)]
    sets = ("test", "validation", "test_last_epochs")
    assert stored.keys() == results.keys() >= {f"{s}/{name}" for s in sets for name in names}
    assert (stored["format_version"], stored["test/num_examples"]) == (2, 101)
    assert stored["autolabel/table"] == history(folder)[-1]["autolabel/table"]
    assert [(line["epoch"], line["step"]) for line in history(folder)] == [(1, 8), (2, 16), (3, 24)]
    config = json.loads((folder / "config.json").read_text())
    assert (config["devices"]["count"], config["versions"]["jax"]) == (4, jax.__version__)
    assert b"autolabel/table/14" in min((folder / "summaries").iterdir()).read_bytes()


def test_results_follow_from_the_saved_predictions(finished_run):
    folder, results = finished_run
    calibrated = []
    for kept in (folder / "predictions/epoch_2", folder / "predictions"):
        validation, test = (np.load(kept / f"{split}.npz") for split in ("validation", "test"))
        temperature = fit_temperature(validation["logits"], validation["labels"]).temperature
        probs = special.softmax(test["logits"].astype(float) / temperature, axis=1)
        calibrated.append(metrics.ece(probs, test["labels"]))
    assert results["temperature"] == temperature
    assert results["test/calibrated_ece"] == pytest.approx(calibrated[1])
    assert results["test_last_epochs/calibrated_ece"] == pytest.approx(np.mean(calibrated))
    assert results["test/accuracy"] == np.mean(test["logits"].argmax(1) == test["labels"]) > 0.4


def test_load_predicts_as_the_run_did(finished_run):
    folder, results = finished_run
    predictor, saved = calib_jax.load(folder), np.load(folder / "predictions/test.npz")
    pixels = fashion_test_images(saved["ids"])
    for inputs in (pixels, pixels / 255, pixels[..., 0]):
        np.testing.assert_allclose(predictor.logits(inputs), saved["logits"], atol=1e-4)
    expected = special.softmax(saved["logits"] / results["temperature"], axis=1)
    np.testing.assert_allclose(predictor.probabilities(pixels), expected, atol=1e-4)
    assert predictor.class_names == tuple(saved["class_names"]) == fashion().class_names
    with pytest.raises(InputError, match=r"floats in \[0, 1\]"):
        predictor.logits(pixels.astype(float))
    with pytest.raises(InputError, match=r"\[N, 28, 28, 1\]"):
        predictor.logits(pixels[0])


def test_the_report_is_one_offline_file_that_shows_the_table(finished_run):
    page = (finished_run[0] / "report.html").read_text()
    for heading in ("Reliability on the test set", "Training curves", "autolabel/table over time"):
        assert f"<h2>{heading}</h2>" in page
    assert page.count("src=") == page.count('src="data:')
    assert "href=" not in page


def test_the_report_opens_with_the_audits_verdict(finished_run):
    page = html.unescape((finished_run[0] / "report.html").read_text())
    banner = banners.of_audit(calib_jax.audit.evaluate(finished_run[0]).results)
    assert page.index(banner.headline) < page.index(banner.meaning) < page.index("ECE")
    assert "noise floor" in banner.meaning and f"verdict {banner.outcome}" in page


def test_test_data_reaches_neither_the_table_nor_the_temperature(finished_run, tmp_path):
    folder, results = finished_run
    test = dataclasses.replace(fashion().test, inputs=255 - fashion().test.inputs)
    config = tiny_config("autolabel", num_epochs=3)
    other = calib_jax.train(config, tmp_path, data=dataclasses.replace(fashion(), test=test))
    assert other["test/accuracy"] != results["test/accuracy"]
    for key in ("temperature", "autolabel/table", "autolabel/ece"):
        assert other[key] == results[key]
    assert_trees_close(calib_jax.load(tmp_path).variables, calib_jax.load(folder).variables)
    with pytest.raises(InputError, match="fingerprints differ"):  # a run refuses other data
        calib_jax.train(config, tmp_path, data=fashion())


@pytest.mark.parametrize("family", ["autolabel:mixup", "mit"])
@pytest.mark.slow
def test_nothing_compiles_after_the_first_epoch(family, tmp_path, monkeypatch, compilations):
    counts = []
    monkeypatch.setattr(Progress, "write", lambda self, line: counts.append(len(compilations)))
    changes = {"num_epochs": 3, "data.flip": True, "data.crop_padding": 2}
    calib_jax.train(tiny_config(family, **changes), tmp_path)
    assert counts[-1] == counts[-3] > 0
    assert compilations.count("jit(_one_step)") == 1


def test_scoring_again_at_another_batch_size_changes_nothing(finished_run, tmp_path):
    folder = shutil.copytree(finished_run[0], tmp_path / "moved")
    changes = {"num_epochs": 3, "evaluation.last_epochs": 2, "evaluation.batch_size": 7}
    again = evaluate_run(folder, tiny_config("autolabel", **changes))
    assert again.keys() == finished_run[1].keys()
    for key, value in flat(finished_run[1]).items():
        assert again[key] == pytest.approx(value, abs=1e-5, nan_ok=True)
    with pytest.raises(InputError, match=r"num_epochs \(3, not 2\)"):
        evaluate_run(folder, tiny_config("autolabel"))
    with pytest.raises(InputError, match="not what the run"):
        evaluate_run(folder, data=dataclasses.replace(fashion(), test=fashion().train))


def test_damaged_and_newer_runs_are_explained(finished_run, tmp_path):
    folder = shutil.copytree(finished_run[0], tmp_path / "copy")
    shutil.rmtree(folder / "checkpoints/24/variables")
    with pytest.raises(InputError, match="damaged"):
        calib_jax.load(folder)
    (folder / "results.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        calib_jax.load(folder)
    with pytest.raises(InputError, match="not a run directory"):
        calib_jax.load(tmp_path)


@pytest.mark.slow
def test_a_users_loss_model_and_adamw_train_by_name_and_load(tmp_path):
    config = tiny_config("deterministic", num_epochs=4)
    config["method"] = {"name": "user_code:annealed_smoothing", "most": 0.32}
    config["model"] = {"name": "user_code:Transformer", "width": 16}
    config["optimizer"].update(name="adamw", learning_rate=0.01)
    assert calib_jax.train(config, tmp_path)["test/accuracy"] > 0.5
    smoothing = [line["train/smoothing"] for line in history(tmp_path)]
    assert smoothing == pytest.approx([0.035, 0.115, 0.195, 0.275])
    saved = np.load(tmp_path / "predictions/test.npz")
    logits = calib_jax.load(tmp_path).logits(fashion_test_images(saved["ids"]))
    np.testing.assert_allclose(logits, saved["logits"], atol=1e-4)


@pytest.mark.slow
def test_a_users_transformer_trains_under_mit(tmp_path):
    config = tiny_config("mit", num_epochs=4)
    config["optimizer"] = {"name": "optax:adamw", "learning_rate": 0.01}
    model = user_code.Transformer(10)
    assert calib_jax.train(config, tmp_path, model=model)["test/accuracy"] > 0.5
    with pytest.raises(InputError, match="model="):
        calib_jax.load(tmp_path)
    assert calib_jax.load(tmp_path, model=model).logits(fashion().test.inputs[:3]).shape == (3, 10)


@pytest.mark.slow
def test_a_users_augmentation_runs_under_autolabel_in_bfloat16(tmp_path):
    changes = {"dtype": "bfloat16", "sync_batch_norm": True, "data.calibration_size": 40}
    config = tiny_config("autolabel", **changes)
    config["method"]["augmentation"] = {"name": "user_code:dimming"}
    results = calib_jax.train(config, tmp_path)
    assert len(results["autolabel/table"]) == 2
    held_out = np.load(tmp_path / "predictions/calibration.npz")
    assert (
        results["temperature"]
        == fit_temperature(held_out["logits"], held_out["labels"]).temperature
    )
    assert calib_jax.load(tmp_path).model.dtype == "bfloat16"


def test_arrays_with_no_validation_get_no_temperature_and_names_stay_text(tmp_path):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(400, 3))
    data = from_arrays(inputs, inputs[:, 0] > 0, class_names=["<b>", "$x^$"], name="<script>")
    config = tiny_config("mixup", **{"data.validation_size": 0})
    results = calib_jax.train(config, tmp_path, model=user_code.Perceptron(2), data=data)
    assert results["test/accuracy"] > 0.8
    assert not [key for key in results if "temperature" in key or "calibrated" in key]
    with pytest.raises(InputError, match=r"needs inputs in \[0, 1\]"):
        calib_jax.train({**config, "method": {"name": "ccat"}}, tmp_path / "refused", data=data)
    with pytest.raises(InputError, match="trained on floats"):
        calib_jax.load(tmp_path, model=user_code.Perceptron(2)).logits(np.ones((1, 3), np.uint8))
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "<b>" not in page and "&lt;script&gt;" in page


def test_a_nan_loss_stops_the_run_and_names_the_step(tmp_path):
    model, method = user_code.Perceptron(10), user_code.breaks_at(step=11)
    with pytest.raises(DivergenceError, match="nan at step 11,"):
        calib_jax.train(tiny_config("deterministic"), tmp_path, method=method, model=model)
    assert len(history(tmp_path)) == 1
    assert not (tmp_path / "results.json").exists()


@pytest.mark.slow
def test_attacks_and_mixup_inference_add_to_a_finished_run(finished_run, tmp_path, capsys):
    folder = shutil.copytree(finished_run[0], tmp_path / "run")
    config = tiny_config("autolabel", num_epochs=3)
    config["evaluation"].update(mixup_inference="general", mixup_draws=2)
    evaluate_run(folder, config)
    config["evaluation"].update(
        mixup_inference="one_pass", attack_eps=[0.1, 0, 0.02], attack_steps=5, attack_restarts=1
    )
    results = evaluate_run(folder, config)
    accuracies = [results[f"test_pgd_{eps}/accuracy"] for eps in (0, 0.02, 0.1)]
    assert results["test/accuracy"] == accuracies[0] > accuracies[1] > accuracies[2]
    assert (
        results["test_pgd_0.1/error_after_rejection"] > results["test_pgd_0/error_after_rejection"]
    )
    for name in ("mixup_inference", "mixup_inference_one_pass"):
        assert results[f"test_{name}/num_examples"] == 101
        assert results[f"test_{name}/accuracy"] > 0.3
        assert results[f"{name}/temperature"] != results["temperature"]
        assert f"test_{name}" in (folder / "report.html").read_text()

    capsys.readouterr()
    config["evaluation"].update(mixup_inference="off")
    assert evaluate_run(folder, config)["test_pgd_0.1/ece"] == results["test_pgd_0.1/ece"]
    assert "Attacking" not in capsys.readouterr().out

    config["evaluation"].update(attack_eps=[0.02], temperature_objective="ece")
    families = {key.partition("/")[0] for key in evaluate_run(folder, config) if "/" in key}
    assert families == {"test", "validation", "autolabel", "test_pgd_0.02"}
