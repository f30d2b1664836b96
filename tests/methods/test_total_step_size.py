"""AutoLabel's `total_step_size`, and the runs that began before it."""

import inspect
import json
import shutil

import jax
import numpy as np
import pytest
from helpers import SMALL, as_flags, assert_same_run, history, make_context

import calib_jax
from calib_jax import augmentations, methods
from calib_jax.cli import main
from calib_jax.config.method_factories import build_method
from calib_jax.errors import InputError
from calib_jax.metrics.bins import equal_width
from calib_jax.studies import plans

KEYS = {**SMALL, "method.update": "one_bucket", "num_epochs": 4}
COMMAND = ["train", "--config=quickstart/autolabel", *as_flags(KEYS)]


def stop_at_once(record):
    raise InputError("Stopped.")


def as_the_first_release_stored_it(run):
    stored = json.loads((run / "config.json").read_text())
    stored["method"].pop("total_step_size", None)
    stored["method"].pop("noise_test_below", None)
    (run / "config.json").write_text(json.dumps(stored | {"format_version": 1}))


@pytest.fixture(scope="module")
def earlier_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("earlier")
    assert main([*COMMAND, "--config.method.step_size=0.02", f"--output_dir={run}"]) == 0
    as_the_first_release_stored_it(run)
    return run


def test_the_total_is_divided_among_the_epochs(tmp_path, earlier_run):
    flags = as_flags({"method.total_step_size": 0.08, "method.noise_test_below": 0})
    assert main([*COMMAND, *flags, f"--output_dir={tmp_path}"]) == 0
    assert_same_run(tmp_path, earlier_run)


def test_one_update_by_hand_and_without_the_length_of_the_run():
    mixup = augmentations.mixup(num_buckets=1)
    sums = equal_width(np.full(1000, 0.9), np.arange(1000) < 500, np.ones(1000, bool), 15)
    context = make_context(state=np.ones(1), num_epochs=8)
    for step_size, expected in ((None, 1 - 2 / 8 * 0.4), (0.5, 1 - 0.5 * 0.4)):
        method = methods.autolabel(mixup, step_size=step_size, total_step_size=2)
        assert method.adapt(context, sums)[0].tolist() == pytest.approx([expected])
    with pytest.raises(InputError, match="pass num_epochs="):
        methods.autolabel(mixup, step_size=None).adapt(context.replace(num_epochs=None), sums)


def simulated_tables(size, overconfidence=0.0, **changes):
    """200 tables after `finetune`, each measured on the same images in every epoch."""
    config, rng = calib_jax.get_config("custom/autolabel:finetune"), np.random.default_rng(0)
    method = build_method(config.method.to_dict() | changes)
    confidence = rng.uniform(0.5, 1, (200, size))
    correct = rng.random(confidence.shape) < confidence - overconfidence
    sums = jax.vmap(lambda *x: equal_width(*x, np.ones(size, bool), 15))(confidence, correct)
    table = np.ones(200)
    for _ in range(config.num_epochs):
        table = method.adapt(make_context(state=table, num_epochs=config.num_epochs), sums)[0]
    return table


def test_on_few_images_the_table_follows_overconfidence_and_not_noise():
    assert simulated_tables(50, noise_test_below=0).mean() < 0.9
    assert simulated_tables(50).mean() > 0.995
    assert simulated_tables(50, overconfidence=0.2).mean() < 0.8


def test_the_noise_test_leaves_the_papers_step_and_larger_validation_sets_alone():
    for size, changes in ((50, {"step_size": 0.02}), (1000, {})):
        expected = simulated_tables(size, noise_test_below=0, **changes)
        np.testing.assert_array_equal(simulated_tables(size, **changes), expected)


def test_one_update_on_few_images_by_hand():
    sums = equal_width(np.full(100, 0.9), np.arange(100) < 50, np.ones(100, bool), 15)
    method = methods.autolabel(augmentations.mixup(num_buckets=1), step_size=None)
    table, logged = method.adapt(make_context(state=np.ones(1), num_epochs=8), sums)
    assert table.tolist() == pytest.approx([1 - 4 / 8 * (0.4 - 2 * 0.03)])
    assert logged["autolabel/ece"] == pytest.approx(0.4)
    default = inspect.signature(methods.autolabel).parameters["noise_test_below"].default
    assert calib_jax.get_config("custom/autolabel:finetune").method.noise_test_below == default


@pytest.mark.slow
def test_a_run_that_began_without_the_noise_test_resumes_without_it(tmp_path, earlier_run):
    command = [*COMMAND, "--config.method.total_step_size=0.08", f"--output_dir={tmp_path}"]
    stopping = {"method.noise_test_below": 0, "on_epoch": f"{__name__}:stop_at_once"}
    assert main([*command, *as_flags(stopping)]) == 2
    stored = json.loads((tmp_path / "config.json").read_text())
    del stored["method"]["noise_test_below"]
    (tmp_path / "config.json").write_text(json.dumps(stored | {"format_version": 1}))
    assert main(command) == 0
    assert_same_run(tmp_path, earlier_run)


def test_only_short_recipes_use_it():
    for recipe, step_size in (("small", None), ("finetune", None), ("wrn", 0.02), ("resnet", 0.02)):
        assert calib_jax.get_config(f"cifar100/autolabel:{recipe}").method.step_size == step_size
    assert calib_jax.get_config("cifar100/autolabel:small").method.total_step_size == 4


@pytest.mark.parametrize("flags", [[], ["--config.method.step_size=0.02"]])
@pytest.mark.slow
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
    runs = plans.plan("quickstart", {}).with_the_runs_defaults(tmp_path).runs
    kept = [run for run in runs if "AutoLabel" in run.variant]
    assert [run.config["method"]["step_size"] for run in kept] == [0.02] * 3
    assert all("--config.method.step_size=0.02" in run.flags for run in kept)
