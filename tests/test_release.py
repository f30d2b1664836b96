"""The two promises: programs keep working, and what users stored still opens."""

import json
import runpy
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, ROOT, assert_same_run, fashion

import calib_jax
from calib_jax import calibrators
from calib_jax.cli import main
from calib_jax.experiment.schema import without_records

FORMAT_1 = FIXTURES / "format_1"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "scripts/public_surface.py"))


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "stored")


def test_the_public_names_signatures_flags_and_keys_are_the_pinned_ones(script):
    """After an addition, run scripts/public_surface.py. Its diff must take nothing away."""
    assert script["surface"]() == json.loads(script["PINNED"].read_text())


def test_the_api_reference_follows_the_docstrings(script):
    assert script["reference"]() == script["REFERENCE"].read_text()


def test_a_format_1_run_predicts_as_it_did():
    predictor, saved = (
        calib_jax.load(FORMAT_1 / "run"),
        np.load(FORMAT_1 / "run/predictions/test.npz"),
    )
    test = fashion().test
    images = test.inputs[np.searchsorted(test.ids, saved["ids"])]
    np.testing.assert_allclose(predictor.logits(images), saved["logits"], atol=1e-4)
    assert main(["evaluate", str(FORMAT_1 / "run")]) == 0


def test_a_format_1_run_resumes_in_mid_epoch(stored, capsys):
    run = stored / "run"
    (run / "results.json").unlink()
    shutil.rmtree(run / "checkpoints/16")
    config = json.loads((run / "config.json").read_text())
    del config["format_version"]
    calib_jax.train(without_records(config), run)
    assert "Resuming from step 14\n" in capsys.readouterr().out
    assert_same_run(run, FORMAT_1 / "run", atol=1e-3)


def test_a_format_1_study_and_its_saved_figures_give_the_same_table(stored, capsys):
    shutil.copytree(stored / "run", stored / "study/autolabel_step_size_0.02/seed_0")
    accuracy = json.loads((stored / "run/results.json").read_text())["test/accuracy"]
    shown = []
    for place in ("study", "figures.json"):
        assert main(["table", str(stored / place)]) == 0
        shown.append(capsys.readouterr().out)
    assert shown[0] == shown[1]
    assert f"{100 * accuracy:.2f} (1)" in shown[0] and "1, 1 missing" in shown[0]
    again = ["sweep", f"{stored}/study.py", f"--output_dir={stored}/study", "--index=0"]
    assert main(again) == 0 and "1 of 1 runs have finished" in capsys.readouterr().out


def test_a_format_1_calibrator_applies_as_its_formula_says():
    record, calibrator = (
        json.loads((FORMAT_1 / "calibrator.json").read_text()),
        calibrators.load(FORMAT_1 / "calibrator.json"),
    )
    logits = np.arange(10.0)[None]
    weights = np.exp(logits / record["temperature"])
    np.testing.assert_allclose(calibrator.apply(logits), weights / weights.sum())


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("run/config.json", ["evaluate", "run"]),
        ("run/results.json", ["train", "--eval_only", "--output_dir=run"]),
        ("study/study.json", ["table", "study"]),
        ("figures.json", ["table", "figures.json"]),
        ("calibrator.json", ["evaluate", "run", "--load_calibrator=calibrator.json"]),
    ],
)
def test_a_newer_format_asks_for_an_upgrade(file, words, stored, monkeypatch, capsys):
    monkeypatch.chdir(stored)
    (stored / file).write_text(
        json.dumps({**json.loads((stored / file).read_text()), "format_version": 2})
    )
    assert main(words) == 2
    assert "has format 2, and this release reads up to 1. Upgrade" in capsys.readouterr().err
