"""The command and the launchers, as users type them."""

import json
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, TINY, as_flags, snapshot

from calib_jax.cli import main

TINY_FLAGS = as_flags(TINY)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config=quickstart/autolable", "Did you mean 'quickstart/autolabel'"),
        ("--config=quickstart/mit:b", "variants are a, l"),
        ("--config=quickstart/mit:wrn,small", "Choose one recipe"),
        ("--config.num_epoch=3", "Did you mean 'num_epochs'"),
        ("--config.learning_rate=3", "Did you mean 'optimizer.learning_rate'"),
        ("--config.method.margn=0", "'method.margn' for 'mit'. Did you mean 'margin'"),
        ("--config.model.depth=3", "Unknown config key 'model.depth'"),
        ("--config.seed.x=3", "seed is a value"),
        ("--config.data=3", "data is a section"),
        ("--config.optimizer.learning_rate=nan", "optimizer.learning_rate must be a number"),
        ("--config.optimizer.momentum=1.5", "optimizer.momentum must be a number, at least 0 and"),
        ("--config.method.margin=1", "method.margin must be"),
        ("--config.method.concentration=0", "method.concentration must be"),
        ("--config.method.pairing=halves --config.batch_size=12", "use a multiple of 8"),
        ("--config.evaluation.attack_eps=0.1,-1", "evaluation.attack_eps must be"),
        ("--config.evaluation.attack_objectives=margin,hinge", "'hinge'"),
        ("--config=quickstart/autolabel:mit --config.method.loss.margin=2", "method.loss.margin"),
        ("--config=quickstart/autolabel:mit --config.method.pairing=halves", "method.loss.pairing"),
        ("--config.num_epochs=2.5", "num_epochs must be a whole number"),
        ("--config.batch_size=30", "4 devices don't divide"),
        ("--config.batch_size=8000", "only 5000 training examples"),
        ("--config.data.validation_size=7000", "data.validation_size asks for 7,000"),
        ("--config.dtype=float16", "Choose from: float32, bfloat16"),
        ("--config.dtype=bfloat16 --config.method.margin=0", "Set dtype to float32"),
        ("--config.dtype=bfloat16 --config.model.name=user_code:Perceptron", "field named dtype"),
        ("--config.method.name=nowhere:nothing", "can't import 'nowhere:nothing'"),
        ("--config.method.name=user_code:dimming", "must return a Method"),
        ("--config.method.name=user_code:breaks_at", "missing a required argument: 'step'"),
        ("--config=quickstart/autolabel --config.data.validation_size=0", "validation_size"),
        ("--config=quickstart/autolabel --config.method.augmentation.severity=11", "n.severity"),
        ("--config=cifar10/mit", "with --download_data to fetch it"),
        ("--config=custom/mit", "need --data_dir"),
        ("--config.data.name=cifar1O", "Did you mean 'cifar10'"),
        ("--config.data.image_size=8,8,3", "data.image_size takes at most 2"),
        ("--config.micro_batch_size=5", "doesn't divide each device's 32"),
        ("--config.keep_best=nll --config.data.validation_size=0", "keep_best needs a validation"),
        ("--config.keep_best=nll --config.evaluation.last_epochs=2", "Set keep_best to None"),
        ("--config.evaluation.corruptions=published", "evaluation.corruptions=generated"),
        ("--config.evaluation.corruptions=yes", "must be published, generated"),
        (
            "--config.evaluation.corruptions=True --config.evaluation.corruption_types=frost",
            "no frost",
        ),
        ("--config.evaluation.ood=./nowhere", "doesn't exist"),
        ("--config.evaluation.ood=svhn", "svhn is not in"),
        ("--num_processes=2", "--coordinator_address is missing"),
        ("--coordinator_address=localhost --num_processes=2 --process_id=0", "HOST:PORT"),
        ("--coordinator_address=localhost:1 --num_processes=2 --process_id=2", "below 2"),
        ("--local_device_ids=0,1", "needs --distributed"),
        ("config.seed=1", "Did you mean --config.seed=1"),
        ("--l2=2e-4", "--config.optimizer.weight_decay=0.0004"),
        ("--train_epochs 7", "--config.num_epochs=7"),
        ("--outputdir=x", "Did you mean 'output_dir'"),
        ("--eval_only", "not a run directory"),
    ],
)
def test_bad_input_ends_with_one_message_and_no_directory(flags, message, tmp_path, capsys):
    output = tmp_path / "run"
    assert main(["train", "--config=quickstart/mit", f"--output_dir={output}", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not output.exists()


def test_an_unwritable_output_directory(tmp_path, capsys):
    (tmp_path / "file").touch()
    flags = ["--config=quickstart/deterministic", f"--output_dir={tmp_path}/file/run"]
    assert main(["train", *flags, *TINY_FLAGS]) == 2
    assert "Can't write to the output directory" in capsys.readouterr().err


def test_another_run_is_never_overwritten(finished_run, capsys):
    folder, _ = finished_run
    before = snapshot(folder)
    assert main(["train", "--config=quickstart/mit", f"--output_dir={folder}"]) == 2
    assert "already holds a run" in capsys.readouterr().err
    assert snapshot(folder) == before


def test_eval_only_needs_no_config_and_adds_to_the_results(finished_run, tmp_path):
    folder, results = shutil.copytree(finished_run[0], tmp_path / "run"), finished_run[1]
    flags = ["--eval_only", "--output_dir", str(folder), "--config.evaluation.num_bins", "1"]
    assert main(["train", *flags]) == 0
    stored = json.loads((folder / "results.json").read_text())
    assert stored["test/ace"] == pytest.approx(stored["test/ece"])
    assert stored["test/ace"] != results["test/ace"]
    assert stored["autolabel/table"] == results["autolabel/table"]


@pytest.mark.slow
def test_a_launcher_trains_a_users_method_into_a_new_folder(tmp_path):
    shutil.copy(ROOT / "tests/user_code.py", tmp_path / "mine.py")
    command = [sys.executable, ROOT / "baselines/cifar/mit.py", "--config=quickstart/deterministic"]
    flags = ["--config.method.name=mine:annealed_smoothing", "--use_gpu=False", "--num_cores", "8"]
    done = subprocess.run(
        [*command, *flags, *TINY_FLAGS], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    (report,) = tmp_path.glob("runs/quickstart-deterministic-*/report.html")
    assert done.stdout.endswith(f"Report: {report}\n")
    for expected in ("BatchNorm over 32 examples", "epoch 1/2", " left)", "calibrated"):
        assert expected in done.stdout
    assert "Ignoring --use_gpu" in done.stderr
    assert "\r" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "launcher", sorted(ROOT.glob("baselines/*/*.py")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_each_launcher_has_help_that_names_its_own_config(launcher):
    shown = subprocess.check_output([sys.executable, launcher, "--help"], text=True)
    assert f"/{launcher.stem}')" in "".join(shown.split())


@pytest.mark.parametrize(("visible", "expected"), [("3", [0]), ("0,1", None)])
def test_a_task_takes_its_only_gpu_and_failed_detection_is_explained(
    visible, expected, monkeypatch, capsys
):
    def initialize(local_device_ids, **_):
        assert local_device_ids == expected
        raise RuntimeError("Could not parse the coordinator's address")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr("jax.distributed.initialize", initialize)
    assert main(["train", "--config=quickstart/mixup", "--distributed"]) == 2
    assert "Open MPI up to version 4" in capsys.readouterr().err
