"""From a folder of photos to `calib-jax predict`."""

import csv
import functools
import io
import json
import os
import shutil

import numpy as np
import pytest
from helpers import as_flags, history, save_classes, save_image
from PIL import Image

import calib_jax
from calib_jax.cli import main

CLASSES = {"=red, hot": (250, 20, 20), "bleu é": (20, 20, 250), "green": (20, 250, 20)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("predict")
    save_classes(root / "photos", CLASSES, count=40, size=(20, 16))
    changes = {
        "num_epochs": 12,
        "batch_size": 16,
        "model.width": 8,
        "data.image_size": 8,
        "data.test_size": 30,
        "keep_best": "accuracy",
    }
    flags = [f"--data_dir={root}/photos", f"--output_dir={root}/run", *as_flags(changes)]
    assert main(["train", "--config=custom/deterministic", *flags]) == 0
    return root / "run"


def test_files_get_the_runs_own_preprocessing(run):
    predictor, saved = calib_jax.load(run), np.load(run / "predictions/test.npz")
    files = [sorted(run.parent.glob("photos/*/*"))[row] for row in saved["ids"]]
    images = [Image.open(file) for file in files]
    for inputs in (files, images, np.array(images), list(np.array(images) / 255)):
        np.testing.assert_allclose(predictor.logits(inputs), saved["logits"], atol=1e-4)
    assert predictor.class_names == tuple(CLASSES)


def test_csv_has_every_class_and_keeps_text_as_text(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = [
        save_image(tmp_path / "=1.PNG", (240, 30, 30), size=(99, 70)),
        save_image(tmp_path / "more/a, b.jpg", "blue"),
    ]
    assert main(["predict", str(run), "=1.PNG", "more", "--format=csv"]) == 0
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == [
        *("path", "class", "confidence", "answer", "ask_a_person", "reason"),
        *("unfamiliar", "calibrated_by"),
        *(f"prob_{name}" for name in CLASSES),
    ]
    assert [row[:2] for row in rows] == [["./=1.PNG", "'=red, hot"], ["more/a, b.jpg", "bleu é"]]
    probs = calib_jax.load(run).probabilities(files)
    np.testing.assert_allclose(
        np.array(rows)[:, [2, -3, -2, -1]].astype(float), np.c_[probs.max(1), probs], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("risk", "marked", "note"), [(0.3, 0, "at most 30%"), (0.01, 1, "at least 299")]
)
def test_a_target_risk_marks_what_the_run_cannot_vouch_for(risk, marked, note, run, capsys):
    image = run.parent / "photos/green/green_0.png"
    # The flag for unfamiliar images would send up to 5% of ordinary ones to a person as well.
    flags = [f"--target_risk={risk}", "--unfamiliar_rate=0"]
    assert main(["predict", str(run), str(image), *flags]) == 0
    shown = capsys.readouterr()
    assert shown.out.count("ask a person") == marked and "green" in shown.out
    assert note in shown.err


def test_bad_files_are_named(run, tmp_path, capsys):
    save_image(tmp_path / "good.png")
    (tmp_path / "bad.png").write_text("junk")
    for place, cause in (
        (tmp_path / "none", "no file or folder"),
        (tmp_path, "bad.png can't be read"),
    ):
        assert main(["predict", str(run), str(place)]) == 2
        assert cause in capsys.readouterr().err
    assert main(["predict", str(run), str(tmp_path), "--skip_unreadable"]) == 0
    shown = capsys.readouterr()
    assert "good.png" in shown.out and "bad.png" not in shown.out and "bad.png" in shown.err


def test_a_name_that_is_not_utf_8_is_spelled_out(run, tmp_path, capfd):
    save_image(tmp_path / os.fsdecode(b"caf\xe9.png"))
    for form in ("table", "csv"):
        assert main(["predict", str(run), str(tmp_path), f"--format={form}"]) == 0
        assert "caf\\udce9.png" in capfd.readouterr().out


def test_ties_in_accuracy_go_to_the_lower_nll(run):
    results = json.loads((run / "results.json").read_text())
    perfect = [line for line in history(run) if line["validation/accuracy"] == 1]
    best = min(perfect, key=lambda line: line["validation/negative_log_likelihood"])
    assert len(perfect) > 1 and results["best_epoch"] == best["epoch"]


def test_control_characters_in_file_names_stay_text(run, tmp_path, capsys):
    good = save_image(tmp_path / "good\r\x1b[2J.png")
    (tmp_path / "bad\r\x1b[2J.png").write_text("junk")
    for flags, status in (([], 2), (["--skip_unreadable"], 0)):
        assert main(["predict", str(run), str(tmp_path), *flags]) == status
        shown = "".join(capsys.readouterr())
        assert shown.replace("\n", "").isprintable() and "bad\\r\\x1b[2J.png" in shown
    assert main(["predict", str(run), str(good), "--format=csv"]) == 0
    _, row = csv.reader(io.StringIO(capsys.readouterr().out, newline=""))
    assert row[0] == str(good)


@pytest.mark.parametrize(
    ("file", "keys", "commands"),
    [
        ("config.json", ["dataset", "class_names"], ["evaluate", "compare", "predict"]),
        ("config.json", ["dataset", "preprocessing", "height"], ["predict"]),
        ("results.json", ["temperature"], ["evaluate", "compare", "predict"]),
        ("predictions/test.npz", ["labels"], ["evaluate", "compare", "predict"]),
    ],
)
def test_a_run_that_lacks_a_key_gives_one_message(file, keys, commands, run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    path, is_json = copy / file, file.endswith(".json")
    record = json.loads(path.read_text()) if is_json else dict(np.load(path))
    del functools.reduce(dict.get, keys[:-1], record)[keys[-1]]
    if is_json:
        path.write_text(json.dumps(record))
    else:
        np.savez(path, **record)
    image = run.parent / "photos/green/green_0.png"
    others = {"evaluate": [], "compare": [str(run)], "predict": [str(image), "--target_risk=0.3"]}
    for command in commands:
        assert main([command, str(copy), *others[command]]) == 2
        line = capsys.readouterr().err.splitlines()[-1]
        assert line.startswith("error: ") and path.name in line and keys[-1] in line


def test_prediction_sets_come_from_the_test_split(run, capsys):
    flags = ["predict", str(run), str(run.parent / "photos"), "--format=csv"]
    assert main([*flags, "--coverage=0.8"]) == 0
    shown = capsys.readouterr()
    rows = list(csv.DictReader(io.StringIO(shown.out)))
    hits = [x["path"].split("/")[-2] in json.loads(x["prediction_set"]) for x in rows]
    assert all(hits) and "comes from 15 rows" in shown.err  # no set lacks the predicted class
    assert main([*flags[:-1], "--per_class_coverage=0.99"]) == 0
    assert "in every set" in capsys.readouterr().err
