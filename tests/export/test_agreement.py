"""`evaluate`, `apply`, `predict`, `serving` and `serve.py` give every row the same answer."""

import csv
import dataclasses
import io
import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import slow

import calib_jax
from calib_jax import serving
from calib_jax._utils.text import from_spreadsheet_text
from calib_jax.cli import main

CALIBRATORS = (
    *("temperature", "isotonic", "vector", "none", "biased_temperature"),
    *("histogram", "beta", "svs", "sms", "auto"),
)
FORMATS = ("logits.npz", "probs.csv", "probs.npz", "logits.parquet", "logits.jsonl")
EXACT = ("answer", "ask_a_person", "reason", "calibrated_by", "decision", "prediction_set")


def drawn_flags(seed):
    """Every calibrator in turn, with a random choice of the rule's other parts."""
    rng = np.random.default_rng(seed)
    parts = [
        f"--target_risk={rng.choice([0.15, 0.25])}",
        f"{rng.choice(['--coverage', '--per_class_coverage'])}=0.85 "
        f"--set_score={rng.choice(['lac', 'aps', 'raps'])}",
        f"--decision_threshold={rng.choice([0.35, 0.6])}",
        "--prior=0.3,0.7",
        "--unfamiliar_rate=0.2",
    ]
    chosen = [part for part in parts if seed == 0 or rng.random() < 0.6]
    return [f"--calibrator={CALIBRATORS[seed % len(CALIBRATORS)]}", *" ".join(chosen).split()]


def save_scores(file, paths, logits, names, **others):
    probs = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    form, values = ("logits", logits) if file.stem == "logits" else ("probs", probs)
    if file.suffix == ".npz":
        np.savez(file, **{form: values}, path=paths, class_names=names, **others)
        return
    columns = {f"{form[:-1]}_{name}": values[:, k].astype(float) for k, name in enumerate(names)}
    frame = pd.DataFrame({"path": paths, **others, **columns})
    if file.suffix == ".csv":
        frame.to_csv(file, index=False, float_format="%.8f")
    elif file.suffix == ".jsonl":
        frame.to_json(file, orient="records", lines=True)
    else:
        frame.to_parquet(file)


def columns_in(text):
    header, *rows = csv.reader(io.StringIO(text))
    cells = {name: [from_spreadsheet_text(x[i]) for x in rows] for i, name in enumerate(header)}
    return {"pred_label" if name == "class" else name: x for name, x in cells.items()}


def assert_same_rows(actual, expected):
    def as_text(cell):
        return json.dumps(cell) if isinstance(cell, list) else str(cell)

    for name, values in expected.items():
        if name in ("pred_label", "raw_pred_label", "unfamiliar", *EXACT):
            assert list(map(as_text, actual[name])) == list(map(as_text, values)), name
        else:
            np.testing.assert_allclose(np.array(actual[name], float), values, atol=1e-4)


@pytest.mark.parametrize("seed", [0, 1, *map(slow, range(2, 20))])
def test_every_command_gives_each_row_the_same_answer(seed, shirts, tmp_path, output, served):
    rule_file, images = tmp_path / "rule.json", shirts.parent / "images"
    flags = [*drawn_flags(seed), f"--save_calibrator={rule_file}", "--json"]
    of_run = json.loads(output("evaluate", shirts, *flags))
    rule, loaded = serving.load(rule_file), f"--load_calibrator={rule_file}"
    paths, names = sorted(map(str, images.iterdir())), rule.calibrator.class_names
    logits = np.load(shirts / "predictions/test.npz")["logits"]
    expected = rule.apply(logits=logits, ids=paths)
    # Only what has the network can flag an image as unfamiliar.
    familiarity = np.load(shirts / "unfamiliar.npz")["test"]
    flagged = rule.apply(logits=logits, ids=paths, familiarity=familiarity)
    if rule.can_ask:
        truth, prior = np.load(shirts / "predictions/test.npz")["labels"], rule.calibrator.prior
        weights = (prior.target / np.bincount(truth))[truth] if prior else None
        answered = np.average(~flagged["ask_a_person"], weights=weights)
        assert of_run["coverage"] == pytest.approx(answered)

    output("export", shirts, f"--output_dir={tmp_path}/served", loaded)
    predicted = output("predict", shirts, images, "--format=csv", loaded)
    from_server = served(tmp_path / "served", images)
    assert from_server.partition("\n")[0] == predicted.partition("\n")[0]
    for text in (predicted, from_server):
        assert_same_rows(columns_in(text), flagged)
    assert_same_rows(calib_jax.load(shirts, load_calibrator=rule_file).classify(paths), flagged)
    # Probabilities don't determine the logits that vector scaling needs, so it refuses them.
    formats = [x for x in FORMATS if "logits" in x or rule.calibrator.kind != "vector"]
    for name in formats:
        save_scores(tmp_path / name, paths, logits, names)
        assert_same_rows(columns_in(output("apply", rule_file, tmp_path / name)), expected)

    # An audit prints no rows, so it gets the answers as labels, and the referrals as groups.
    labels = expected.get("decision", expected["pred_label"]).astype(str)
    others = {"truth": labels, "asked": np.where(expected["ask_a_person"], "yes", "no")}
    file = tmp_path / formats[seed % len(formats)]
    save_scores(file, paths, logits, names, **others)
    flags = ["--label_column=truth", "--group_column=asked", "--json", loaded]
    audit = json.loads(output("evaluate", file, *flags))
    if rule.can_ask:
        for name, group in audit["groups"].items():
            answered = (1, 0) if name == "no" else (0, None)
            assert (group["coverage"], group["accepted_error"]) == answered
    if rule.calibrator.prediction_sets:
        assert audit["set_size"] == pytest.approx(expected["set_size"].mean())


@pytest.mark.parametrize("flags", ["", "--target_risk=0.25 --coverage=0.85 --level=0.9"])
def test_without_a_file_the_rule_is_the_one_that_the_audit_shows(flags, shirts, tmp_path, output):
    rule_file, flags = tmp_path / "rule.json", flags.split()
    audit = output("evaluate", shirts, *flags, f"--save_calibrator={rule_file}")
    shown = output("export", shirts, f"--output_dir={tmp_path}/served", *flags)
    assert (tmp_path / "served/calibrator.json").read_text() == rule_file.read_text()
    sentences = json.loads((tmp_path / "served/model.json").read_text())["guarantees"]
    assert len(sentences) == (3 if flags else 1)
    assert all(x in shown and (x in " ".join(audit.split()) or not flags) for x in sentences)
    predict = ["predict", shirts, shirts.parent / "images", "--format=csv"]
    assert output(*predict, *flags) == output(*predict, f"--load_calibrator={rule_file}")


def test_a_rule_may_order_the_classes_otherwise(shirts, tmp_path, output, served):
    names, images = ("=shirt", "T-shirt"), shirts.parent / "images"
    calibrator = calib_jax.calibrators.BiasedTemperature(2.0, (1.0, 0.0), class_names=names)
    calibrator.save(rule_file := tmp_path / "rule.json")
    logits = np.load(shirts / "predictions/test.npz")["logits"]
    expected = 1 / (1 + np.exp((logits[:, 0] - logits[:, 1]) / 2 - 1))  # of "=shirt"

    output("export", shirts, f"--output_dir={tmp_path}/served", f"--load_calibrator={rule_file}")
    predictor = calib_jax.load(shirts, load_calibrator=rule_file)
    paths = sorted(images.iterdir())
    pixels = np.stack([predictor.preprocessing.central(x.read_bytes(), "") for x in paths])
    session = onnxruntime.InferenceSession(tmp_path / "served/model.onnx")
    for actual in (
        predictor.probabilities(paths)[:, 1],
        session.run(["probabilities"], {"images": pixels})[0][:, 1],
        np.array(columns_in(served(tmp_path / "served", images))["prob_=shirt"], float),
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("command", ["predict", "export"])
def test_a_rule_for_other_scores_is_refused(command, shirts, tmp_path, output, capsys):
    output("evaluate", shirts, f"--save_calibrator={tmp_path}/own.json")
    own = serving.load(tmp_path / "own.json").calibrator
    place = f"--output_dir={tmp_path}/served" if command == "export" else f"{shirts.parent}/images"
    for changes, flags, cause in (
        ({"origin": dataclasses.replace(own.origin, model="other")}, [], "another model"),
        ({"origin": dataclasses.replace(own.origin, num_members=3)}, [], "mean of 3 models"),
        ({"class_names": ("cat", "dog")}, [], "different classes"),
        ({}, ["--target_risk=0.1"], "brings its own cut-off"),
    ):
        dataclasses.replace(own, **changes).save(file := tmp_path / "rule.json")
        assert main([command, str(shirts), place, f"--load_calibrator={file}", *flags]) == 2
        assert cause in capsys.readouterr().err and not (tmp_path / "served").exists()


def test_apply_refuses_what_predict_and_a_server_print(shirts, tmp_path, output, served, capsys):
    folder, images = tmp_path / "served", shirts.parent / "images"
    output("export", shirts, f"--output_dir={folder}")
    for text in (output("predict", shirts, images, "--format=csv"), served(folder, images)):
        (tmp_path / "out.csv").write_text(text)
        assert main(["apply", f"{folder}/calibrator.json", f"{tmp_path}/out.csv"]) == 2
        assert "already calibrated" in capsys.readouterr().err
