"""The files and runs that users' code reads, a run's warnings, and other tools' files."""

import html
import json
import shutil

import numpy as np
import pytest
from helpers import SMALL, small_config

import calib_jax
from calib_jax.cli import main
from calib_jax.errors import InputError, Stopped
from calib_jax.experiment import evaluate_run, input_fingerprints
from calib_jax.studies import plans

KEYS = {
    **SMALL,
    "num_epochs": 1,
    "model.name": "user_code:Perceptron",
    "data.name": "custom",
    "data.flip": False,
    "data.crop_padding": 0,
}
PLAIN = "quickstart/deterministic"


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    rng, file = np.random.default_rng(0), tmp_path_factory.mktemp("data") / "noise.npz"
    images = rng.integers(256, size=(420, 8, 8, 1), dtype=np.uint8)
    np.savez(file, images=images, labels=np.arange(420) % 2, remarks=np.zeros(3))
    return file


@pytest.fixture(scope="module")
def study(tmp_path_factory, data_dir):
    """The teacher is replaced after two of the four seeds."""
    root = tmp_path_factory.mktemp("study")
    student = {"config": PLAIN, "keys": {"method.name": "reading_code:distilled"}}
    definition = {"variants": {"ERM": PLAIN, "Student": student}, "seeds": [0, 1, 2, 3]}
    definition |= {"keys": KEYS, "baseline": "ERM"}
    (root / "study.py").write_text(f"def get_study():\n    return {definition!a}\n")
    plan = plans.plan(str(root / "study.py"), {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEACHER", str(root / "teacher"))
        for run in plan.runs:
            if run.variant == "Student" and run.seed % 2 == 0:
                shutil.rmtree(root / "teacher", ignore_errors=True)
                shutil.copytree(root / f"runs/erm/seed_{run.seed}", root / "teacher")
            calib_jax.train(run.config, root / "runs" / run.folder, data_dir=data_dir)
    plan.save(root / "runs")
    return root


def test_runs_with_different_teachers_are_neither_pooled_nor_starred(study, capsys):
    frame = calib_jax.studies.table(study / "runs")
    assert frame["method"].tolist() == ["ERM", "Student, version 1", "Student, version 2"]
    assert frame["num_runs"].tolist() == [4, 2, 2]
    assert frame["ece_gain"][1:].notna().all() and frame["ece_gain_low"].isna().all()
    assert "version 1 has seeds 0, 1; version 2 has seeds 2, 3" in " ".join(frame.attrs["notes"])
    assert main(["sweep", str(study / "study.py"), f"--output_dir={study}/runs"]) == 0
    assert capsys.readouterr().err.count("teacher has changed since the run") == 2


def test_a_teacher_that_is_only_moved_or_scored_again_is_the_same(study, tmp_path):
    copy = shutil.copytree(study / "teacher", tmp_path / "copy")
    evaluate_run(copy, small_config(**KEYS, seed=2, **{"evaluation.num_bins": 5}))
    found = input_fingerprints.fingerprints(map(str, [copy, study / "teacher"]))
    assert len(found) == 2 and len(set(found.values())) == 1


def test_a_warning_from_reading_the_data_is_on_the_pages_once(study):
    assert main(["report", str(study / "runs")]) == 0
    for page in ("runs/report.html", "runs/erm/seed_0/report.html"):
        text = html.unescape((study / page).read_text()).partition("<details>")[0]
        assert text.count("Passed over the arrays 'remarks'") == 1


def test_a_run_is_not_resumed_with_another_version_of_a_file(data_dir, tmp_path):
    (weight := tmp_path / "weight.txt").write_text("1")
    (offset := tmp_path / "offset.txt").write_text("1")
    folder, run = {"folder": str(tmp_path)}, tmp_path / "run"
    config = small_config(**KEYS | {"num_epochs": 2})
    config["method"] = {"name": "reading_code:weighted", **folder}
    config["evaluation"]["custom"] = [{"name": "reading_code:offset", **folder}]

    def stop(record):
        offset.read_text()
        raise Stopped(2)

    with pytest.raises(Stopped):
        calib_jax.train(config, run, data_dir=data_dir, on_epoch=stop)
    weight.write_text("2")
    with pytest.raises(InputError, match=r"weight\.txt', which has changed since it began"):
        calib_jax.train(config, run, data_dir=data_dir)
    weight.write_text("1")
    assert calib_jax.train(config, run, data_dir=data_dir)["offset/value"] == 1
    assert list(json.loads((run / "config.json").read_text())["user_inputs"]) == [str(weight)]

    offset.write_text("2")
    config["evaluation"]["batch_size"] = 16  # which alone would keep the evaluation's results
    assert evaluate_run(run, config)["offset/value"] == 2


@pytest.mark.parametrize(
    "name",
    [
        "config.json",
        "results.json",
        "history.json",
        "report.html",
        "metrics.jsonl",
        "checkpoints/1",
    ],
)
def test_train_leaves_another_tools_files_alone(name, tmp_path):
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_text('{"mine": 1}')
    assert main(["train", f"--config={PLAIN}", f"--output_dir={tmp_path}"]) == 2
    assert [x for x in tmp_path.rglob("*") if x.is_file()] == [file]
    assert file.read_text() == '{"mine": 1}'


def test_sweep_and_report_leave_another_tools_files_alone(study, tmp_path):
    (plan := tmp_path / "study.json").write_text('{"mine": 1}')
    assert main(["sweep", str(study / "study.py"), f"--output_dir={tmp_path}"]) == 2
    assert plan.read_text() == '{"mine": 1}'
    page = shutil.copytree(study / "runs", tmp_path / "runs") / "report.html"
    page.write_text("<html>mine</html>")
    assert main(["report", str(page.parent)]) == 2
    assert page.read_text() == "<html>mine</html>"
