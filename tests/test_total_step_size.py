"""AutoLabel's `total_step_size`, and the runs that began before it."""

import json
import shutil

import numpy as np
import pytest
from helpers import SMALL, as_flags, assert_same_run, history, make_context

import calib_jax
from calib_jax import augmentations, methods
from calib_jax.cli import main
from calib_jax.errors import InputError
from calib_jax.metrics.bins import equal_width
from calib_jax.studies import planning

KEYS = {**SMALL, "method.update": "one_bucket", "num_epochs": 4}
COMMAND = ["train", "--config=quickstart/autolabel", *as_flags(KEYS)]


def stop_at_once(record):
    raise InputError("Stopped.")


def as_the_first_release_stored_it(run):
    stored = json.loads((run / "config.json").read_text())
    stored["method"].pop("total_step_size", None)
    (run / "config.json").write_text(json.dumps(stored))


@pytest.fixture(scope="module")
def earlier_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("earlier")
    assert main([*COMMAND, "--config.method.step_size=0.02", f"--output_dir={run}"]) == 0
    as_the_first_release_stored_it(run)
    return run


def test_the_total_is_divided_among_the_epochs(tmp_path, earlier_run):
    assert main([*COMMAND, "--config.method.total_step_size=0.08", f"--output_dir={tmp_path}"]) == 0
    assert_same_run(tmp_path, earlier_run)


def test_one_update_by_hand_and_without_the_length_of_the_run():
    mixup = augmentations.mixup(num_buckets=1)
    sums = equal_width(np.full(10, 0.9), np.arange(10) < 5, np.ones(10, bool), 15)
    context = make_context(state=np.ones(1), num_epochs=8)
    for step_size, expected in ((None, 1 - 2 / 8 * 0.4), (0.5, 1 - 0.5 * 0.4)):
        method = methods.autolabel(mixup, step_size=step_size, total_step_size=2)
        assert method.adapt(context, sums)[0].tolist() == pytest.approx([expected])
    with pytest.raises(InputError, match="pass num_epochs="):
        methods.autolabel(mixup, step_size=None).adapt(context.replace(num_epochs=None), sums)


def test_only_short_recipes_use_it():
    for recipe, step_size in (("small", None), ("finetune", None), ("wrn", 0.02), ("resnet", 0.02)):
        assert calib_jax.get_config(f"cifar100/autolabel:{recipe}").method.step_size == step_size
    assert calib_jax.get_config("cifar100/autolabel:small").method.total_step_size == 4


@pytest.mark.parametrize("flags", [[], ["--config.method.step_size=0.02"]])
def test_the_command_that_began_a_run_resumes_it_with_its_step(
    flags, earlier_run, tmp_path, capsys
):
    stopping = ["--config.method.step_size=0.02", f"--config.on_epoch={__name__}:stop_at_once"]
    assert main([*COMMAND, *stopping, f"--output_dir={tmp_path}"]) == 2
    assert len(history(tmp_path)) == 1 and "total_step_size is unused" in capsys.readouterr().err
    as_the_first_release_stored_it(tmp_path)
    for more in ([], [], ["--eval_only"]):
        assert main([*COMMAND, *flags, *more, f"--output_dir={tmp_path}"]) == 0
    assert_same_run(tmp_path, earlier_run)
    assert main([*COMMAND, "--config.method.total_step_size=8", f"--output_dir={tmp_path}"]) == 2


def test_a_studys_other_seeds_keep_the_step_of_those_that_began(earlier_run, tmp_path):
    shutil.copytree(earlier_run, tmp_path / "augmix_autolabel/seed_0")
    runs = planning.plan("quickstart", {}).as_begun(tmp_path).runs
    kept = [run for run in runs if "AutoLabel" in run.variant]
    assert [run.config["method"]["step_size"] for run in kept] == [0.02] * 3
    assert all("--config.method.step_size=0.02" in run.flags for run in kept)
