"""Stopping, resuming and failures, within one process."""

import errno
import itertools
import os
import resource
import shutil
import signal

import jax
import numpy as np
import pytest
from etils import epath
from helpers import (
    TINY,
    as_flags,
    assert_same_run,
    fashion,
    history,
    mesh_of,
    snapshot,
    tiny_config,
)
from tensorboardX.proto.event_pb2 import Event

import calib_jax
from calib_jax._jax import placement
from calib_jax._jax.preemption import StopRequest
from calib_jax._utils import storage
from calib_jax.cli import main
from calib_jax.data.readers.tfrecords import read_records
from calib_jax.errors import InputError, Stopped
from calib_jax.training import checkpoints
from calib_jax.training.run_writer import RunWriter

# A network with no convolution compiles quickly.
QUICK = {
    "num_epochs": 3,
    "batch_size": 64,
    "model.name": "user_code:Staged",
    "evaluation.last_epochs": 2,
}


def quick_config(**changes):
    config = tiny_config("autolabel:mixup", **{**QUICK, "checkpoint_seconds": 0, **changes})
    del config["model"]["width"]
    return config


def train_until(poll, config, folder, number=signal.SIGTERM):
    """Sends this process a signal just before it looks for one for the `poll`-th time."""
    polls, look = itertools.count(1), StopRequest.poll

    def signalling(self):
        if next(polls) == poll:
            os.kill(os.getpid(), number)
        return look(self)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped) as caught:
        patch.setattr(StopRequest, "poll", signalling)
        calib_jax.train(config, folder)
    assert caught.value.signal_number == number


def steps_saved(folder):
    return sorted(
        int(path.name) for path in (folder / "checkpoints").glob("*") if path.name.isdecimal()
    )


def logged_epochs(folder):
    files = sorted(folder.glob("summaries/*tfevents*"))
    events = [Event.FromString(record) for file in files for record in read_records(file)]
    return [x.step for x in events for value in x.summary.value if value.tag == "train/loss"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    calib_jax.train(quick_config(checkpoint_seconds=None), folder)
    return folder


@pytest.fixture(scope="module")
def stopped_at_step_6(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    train_until(9, quick_config(), folder)  # an epoch has 4 steps, and 3 validation batches
    assert steps_saved(folder) == [4, 5, 6]
    return folder


@pytest.fixture
def stopped(stopped_at_step_6, tmp_path):
    return shutil.copytree(stopped_at_step_6, tmp_path / "run")


@pytest.mark.slow
def test_stops_in_training_validation_and_scoring_change_nothing(unbroken, tmp_path, capsys):
    handler = signal.getsignal(signal.SIGTERM)
    for poll, number, streaming, step in [
        (2, signal.SIGINT, False, 2),
        (5, signal.SIGTERM, True, 4),  # in AutoLabel's validation pass
        (6, signal.SIGTERM, False, 7),
        (13, signal.SIGTERM, True, 12),  # in the last epoch's validation, which is finished first
    ]:
        train_until(
            poll,
            quick_config(**{"data.streaming": streaming, "checkpoint_seconds": None}),
            tmp_path,
            number,
        )
        assert steps_saved(tmp_path)[-1] == step and not (tmp_path / "results.json").exists()
        assert f"Saved step {step}." in capsys.readouterr().out
    calib_jax.train(quick_config(), tmp_path)
    assert "Resuming from step 12\n" in capsys.readouterr().out
    assert_same_run(tmp_path, unbroken)
    assert logged_epochs(tmp_path) == [1, 2, 3]
    assert signal.getsignal(signal.SIGTERM) is handler


def test_a_finished_run_says_so_and_others_are_refused(finished_run, capsys):
    folder, results = finished_run
    before, changes = snapshot(folder), {**TINY, "num_epochs": 3, "evaluation.last_epochs": 2}
    command = [
        "train",
        "--config=quickstart/autolabel",
        f"--output_dir={folder}",
        *as_flags(changes),
    ]
    assert main([*command, "--config.evaluation.num_bins=3"]) == 0
    shown = capsys.readouterr().out
    assert "already finished" in shown and "--eval_only" in shown
    assert (
        calib_jax.train(tiny_config("autolabel", **changes), folder)["temperature"]
        == results["temperature"]
    )
    assert main([*command, "--config.num_epochs=4", "--config.method.step_size=1"]) == 2
    expected = (
        "step_size (None, not 1); method.total_step_size (4.0, not None); num_epochs (3, not 4)"
    )
    assert expected in capsys.readouterr().err
    assert snapshot(folder) == before


@pytest.mark.slow
def test_four_devices_resume_and_load_on_one(tmp_path, monkeypatch):
    config = quick_config(micro_batch_size=16, checkpoint_seconds=None)
    config["method"] = {"name": "mit"}
    config["optimizer"] = {"name": "user_code:noisy_sgd", "learning_rate": 0.05}
    calib_jax.train(config, tmp_path / "four")
    train_until(3, config, tmp_path / "moved")
    monkeypatch.setattr(placement, "all_devices", lambda: mesh_of(1))
    calib_jax.train(config, tmp_path / "moved")
    assert_same_run(tmp_path / "moved", tmp_path / "four", atol=1e-5)
    assert {
        len(x.devices()) for x in jax.tree.leaves(calib_jax.load(tmp_path / "four").variables)
    } == {1}


def test_the_best_epoch_survives_a_stop(tmp_path):
    config = quick_config(**{"keep_best": "nll", "evaluation.last_epochs": 1})
    config["method"] = {"name": "user_code:forgets_after", "step": 4}
    train_until(8, config, tmp_path)
    results, (first, *_, last) = calib_jax.train(config, tmp_path), history(tmp_path)
    key = "validation/negative_log_likelihood"
    assert results["best_epoch"] == 1 and results[key] == first[key] < last[key]
    saved = np.load(tmp_path / "predictions/test.npz")
    images = fashion().test.inputs[np.searchsorted(fashion().test.ids, saved["ids"])]
    np.testing.assert_allclose(calib_jax.load(tmp_path).logits(images), saved["logits"], atol=1e-5)


def test_damaged_and_half_written_checkpoints_fall_back(stopped, unbroken, capsys):
    checkpoints = stopped / "checkpoints"
    shutil.copytree(checkpoints / "6", checkpoints / "7.orbax-checkpoint-tmp")
    for path in filter(os.path.isfile, (checkpoints / "6/variables").rglob("d/*")):
        os.truncate(path, path.stat().st_size // 2)
    about = checkpoints / "5/about/metadata"
    about.write_text(about.read_text().replace('\\"steps\\": 1', '\\"steps\\": 2'))
    calib_jax.train(quick_config(checkpoint_seconds=None), stopped)
    shown = capsys.readouterr()
    assert "Resuming from step 4\n" in shown.out
    for warning in ("6 is damaged", "checksum of its progress", "half-written"):
        assert warning in shown.err
    assert_same_run(stopped, unbroken)
    assert logged_epochs(stopped) == [1, 2, 3]
    assert len(list(checkpoints.glob("damaged-*"))) == 2


def test_with_no_valid_checkpoint_nothing_is_deleted(stopped):
    for step in steps_saved(stopped):
        shutil.rmtree(stopped / f"checkpoints/{step}/training")
    before = snapshot(stopped / "checkpoints"), history(stopped)
    with pytest.raises(InputError, match="No checkpoint is valid"):
        calib_jax.train(quick_config(), stopped)
    assert (snapshot(stopped / "checkpoints"), history(stopped)) == before


def test_a_checkpoint_of_a_newer_format_is_not_taken_for_damage(stopped):
    (stopped / "checkpoints/6/about/metadata").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="Upgrade"):
        calib_jax.train(quick_config(), stopped)
    assert steps_saved(stopped) == [4, 5, 6]


def test_a_full_disk_stops_the_run_with_earlier_checkpoints_whole(stopped, unbroken):
    before, limits = snapshot(stopped / "checkpoints"), resource.getrlimit(resource.RLIMIT_FSIZE)
    save = checkpoints.Writer._write

    def without_room(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, limits[1]))
        try:
            save(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match=r"step 7.*make room"):
        patch.setattr(checkpoints.Writer, "_write", without_room)
        calib_jax.train(quick_config(), stopped)
    assert snapshot(stopped / "checkpoints") == before
    calib_jax.train(quick_config(checkpoint_seconds=None), stopped)
    assert_same_run(stopped, unbroken)


def test_a_file_appears_whole_or_not_at_all(tmp_path, monkeypatch):
    def no_room(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "results.json").write_text("old")
    monkeypatch.setattr(os, "fsync", no_room)
    for name in ("results.json", "test.npz"):
        with pytest.raises(OSError, match=f"No space.*{name}"):
            storage.write_atomically(epath.Path(tmp_path / name), b"new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("results.json", "old")
    ]


def test_a_live_run_refuses_a_second_launch(stopped):
    with RunWriter(stopped).locked(), pytest.raises(InputError, match="Another launch"):
        calib_jax.train(quick_config(), stopped)
