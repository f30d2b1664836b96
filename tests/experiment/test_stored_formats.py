"""What each format stored still predicts, resumes and is scored again."""

import json
import shutil

import numpy as np
import pytest
from helpers import (
    FIXTURES,
    assert_same_run,
    fashion,
    run_data,
    save_image,
    save_untidy_scans,
)

import calib_jax
from calib_jax import calibrators
from calib_jax.cli import main
from calib_jax.runs.stored_run import StoredRun
from calib_jax.studies import study_results

FORMAT_1 = FIXTURES / "format_1"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "stored")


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
    calib_jax.train(StoredRun.open(run).config, run)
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


def test_a_study_from_before_autolabels_noise_test_keeps_its_runs(stored):
    run = shutil.copytree(stored / "run", stored / "study/autolabel_step_size_0.02/seed_0")
    for file in (run / "config.json", stored / "study/study.json"):
        record = json.loads(file.read_text())
        for config in [x["config"] for x in record.get("runs", [])] or [record]:
            config["method"] |= {"step_size": None, "total_step_size": 4.0}
        file.write_text(json.dumps(record))
    assert calib_jax.studies.table(stored / "study")["num_runs"].tolist() == [1, 1]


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
        json.dumps({**json.loads((stored / file).read_text()), "format_version": 3})
    )
    assert main(words) == 2
    newest = 2 if file.startswith("run/") else 1
    assert (
        f"has format 3, and this release reads up to {newest}. Upgrade" in capsys.readouterr().err
    )


@pytest.fixture
def scans(tmp_path):
    """A run of the first release on deep images with copies, and its data in a new place."""
    run = shutil.copytree(FIXTURES / "format_1_scans", tmp_path / "run")
    return run, StoredRun.open(run).config, save_untidy_scans(tmp_path / "scans")


def test_a_format_1_run_keeps_its_splits_its_scaling_and_its_skipped_files(scans, capsys):
    run, config, data_dir = scans
    saved = np.load(run / "predictions/test.npz")
    files = [sorted(data_dir.glob("*/*"))[row] for row in saved["ids"]]
    np.testing.assert_allclose(calib_jax.load(run).logits(files), saved["logits"], atol=1e-5)
    assert main(["train", "--eval_only", f"--output_dir={run}", f"--data_dir={data_dir}"]) == 0
    assert "test images are identical to a train image" in capsys.readouterr().err
    for _ in range(2):  # config.json is now in format 2
        (run / "results.json").unlink()
        shutil.rmtree(run / "checkpoints/8")
        calib_jax.train(config, run, data_dir=data_dir)
        assert "Resuming from step 7\n" in capsys.readouterr().out
        assert_same_run(run, FIXTURES / "format_1_scans", atol=1e-3)
        assert json.loads((run / "config.json").read_text())["format_version"] == 2


def test_a_format_2_run_resumes_on_moved_data_without_the_file_that_it_skipped(tmp_path, capsys):
    run = shutil.copytree(FIXTURES / "format_2", tmp_path / "run")
    data_dir = save_untidy_scans(tmp_path / "scans")
    (data_dir / "a/float64.tif").unlink()
    save_image(data_dir / "a/broken.png")  # it was cut short then, and can be read now
    (run / "results.json").unlink()
    shutil.rmtree(run / "checkpoints/8")
    calib_jax.train(StoredRun.open(run).config, run, data_dir=data_dir)
    assert "Resuming from step 7\n" in capsys.readouterr().out
    assert_same_run(run, FIXTURES / "format_2", atol=1e-3)


def test_without_copies_a_new_run_has_the_splits_of_format_1(tmp_path):
    images = np.random.RandomState(0).randint(256, size=(1200, 4, 4)).astype(np.uint8)
    for index, image in enumerate(images):
        (folder := tmp_path / "ab"[index % 3 > 0]).mkdir(exist_ok=True)
        (folder / f"{index:04d}.pgm").write_bytes(b"P5 4 4 255\n" + image.tobytes())
    # Runs are pooled and compared by these. The first release gave the same.
    assert run_data(tmp_path, test_size=50, validation_size=50).description.fingerprints == {
        "test": "1a21592e2ea0fcf8",
        "validation": "4cdd660b8f85d325",
        "train": "166d437a2b3ab0b1",
    }


def test_runs_pool_unless_their_full_fingerprints_differ(stored, capsys):
    def num_tables(*full_fingerprints):
        for seed, full in enumerate(full_fingerprints):
            folder = stored / f"study/autolabel_step_size_0.02/seed_{seed}"
            shutil.copytree(stored / "run", folder, dirs_exist_ok=True)
            config = json.loads((folder / "config.json").read_text()) | {"seed": seed}
            config["dataset"] |= {"full_fingerprints": {"test": full}} if full else {}
            (folder / "config.json").write_text(json.dumps(config))
        runs = study_results.read(stored / "study").runs
        assert sum(run.is_finished for run in runs) == 2
        return len({run.data.hash for run in runs if run.is_finished})

    assert [num_tables(None, "a"), num_tables("a", "a"), num_tables("a", "b")] == [1, 1, 2]
