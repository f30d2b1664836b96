"""No command replaces its input, a run's files, or a file of another kind."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from core_helpers import FIXTURES, simulated

import calib_jax
from calib_jax import calibrators
from calib_jax.cli import main
from calib_jax.errors import InputError

FIT = "evaluate test.json --validation fit.json"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "format_1", tmp_path / "stored"))
    shutil.copytree("run", "study/autolabel_step_size_0.02/seed_0")
    for seed, name in enumerate(("test.json", "fit.json")):
        probs, labels = simulated(seed, 200, 3, sharpen=2)
        Path(name).write_text(json.dumps({"probs": probs.tolist(), "labels": labels.tolist()}))
    for name in ("notes.json", "notes.html", "photo.png", "other/model.json", "old/model.onnx"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text('{"mine": true}')
    Path("link.json").symlink_to("test.json")
    Path("folder.json").mkdir()


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{FIT} --save_calibrator test.json", "is an input of this command"),
        (f"{FIT} --save_calibrator fit.json", "is an input of this command"),
        (f"{FIT} --save_calibrator link.json", "is an input of this command"),
        (f"{FIT} --save_calibrator notes.json", "is not a saved calibrator"),
        (f"{FIT} --save_calibrator figures.json", "is not a saved calibrator"),
        (f"{FIT} --save_calibrator folder.json", "is a folder"),
        (f"{FIT} --save_calibrator new.json --plot photo.png", "is not a plot"),
        (f"{FIT} --report notes.html", "is not a report"),
        (f"{FIT} --report study/report.html", "is reserved for the study"),
        ("evaluate run --save_calibrator run/results.json", "is reserved for the run"),
        ("evaluate run --report run/report.html", "is reserved for the run"),
        ("compare test.json test.json --report notes.html", "is not a report"),
        ("table study --save_figures notes.json", "is not a study's saved results"),
        ("table study --save_figures run/predictions/test.npz", "is reserved for the run"),
        ("table figures.json --metrics ece --save_figures figures.json", "is an input"),
        ("export run --output_dir other", "is not part of an export"),
        ("export run --output_dir old", "is not part of an export"),
        ("export run --output_dir run/checkpoints", "is reserved for the run"),
    ],
)
def test_a_file_that_would_be_missed_is_kept(command, cause, capsys, request):
    if command.startswith(("table", "export")):
        request.getfixturevalue("jax")
    before = snapshot()
    assert main(command.split()) == 2
    assert cause in capsys.readouterr().err and snapshot() == before


def test_python_callers_are_guarded_alike():
    before = snapshot()
    with pytest.raises(InputError, match="is not a saved calibrator"):
        calibrators.load("calibrator.json").save("test.json")
    with pytest.raises(InputError, match="is not a report"):
        calib_jax.audit.evaluate("test.json").save_report("notes.html")
    assert snapshot() == before


def test_a_failed_limit_leaves_the_deployed_calibrator(capsys):
    before = snapshot()
    assert main(f"{FIT} --save_calibrator calibrator.json --fail_above ece=0".split()) == 3
    assert "the calibrator was not saved" in capsys.readouterr().err and snapshot() == before


@pytest.mark.parametrize(
    ("flag", "name"), [("--plot", "plot.png"), ("--plot", "plot.pdf"), ("--report", "page.html")]
)
def test_outputs_replace_their_own_kind_and_keep_its_mode(flag, name):
    outputs = [Path("run/calibrator.json"), Path(name)]
    words = [*FIT.split(), "--save_calibrator=run/calibrator.json", flag, name]
    outputs[0].touch()  # as mktemp leaves it
    assert main(words) == 0
    for path in outputs:
        path.chmod(0o600)
    first = snapshot()
    assert main([*words, "--calibrator=vector"]) == 0
    assert all(path.read_bytes() != first[path] for path in outputs)
    assert [path.stat().st_mode & 0o777 for path in outputs] == [0o600] * 2


def test_a_full_disk_replaces_no_output(monkeypatch, capsys):
    Path("plot.png").write_bytes(b"An earlier plot from Matplotlib")

    def fill_up_at_the_plot(descriptor):
        if next(calls):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before, calls = snapshot(), iter(np.arange(3))
    monkeypatch.setattr(os, "fsync", fill_up_at_the_plot)
    assert main(f"{FIT} --save_calibrator calibrator.json --plot plot.png".split()) == 1
    assert "No space left" in capsys.readouterr().err and snapshot() == before


def test_a_read_only_file_is_kept(capsys):
    Path("calibrator.json").chmod(0o444)
    assert main(f"{FIT} --save_calibrator calibrator.json".split()) == 2
    assert "is read-only" in capsys.readouterr().err
