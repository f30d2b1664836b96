"""The code that accelerators run, forced on a CPU and compared with the CPU's own."""

import collections
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import (
    assert_same_run,
    assert_trees_close,
    flat,
    image_batch,
    mesh_of,
    small_config,
)
from user_code import Perceptron, Staged, breaks_at

import calib_jax
from calib_jax import Batch, DataInfo, methods, models
from calib_jax._jax import placement, platforms
from calib_jax.cli import main
from calib_jax.config.method_factories import build_method
from calib_jax.config.sections import TrainingConfig
from calib_jax.data import from_arrays
from calib_jax.data.order import TrainingOrder
from calib_jax.data.sources import DeviceEvaluationSource, DeviceTrainingSource, TrainingView
from calib_jax.errors import DivergenceError
from calib_jax.experiment import environment
from calib_jax.training import init_state, make_train_step
from calib_jax.training.loop import Loop
from calib_jax.training.progress import Progress

FAMILIES = ("deterministic:mmce", "mixup:sc", "mit", "augmix", "adversarial", "autolabel")


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setenv("CALIB_JAX_CODE_PATH", "accelerator")


def method_of(family):
    return calib_jax.get_config(f"quickstart/{family}").method.to_dict()


def family_config(family, **changes):
    """Epochs of 5 steps, each of 2 slices on each of 4 devices."""
    sizes = {"data.train_size": 320, "micro_batch_size": 8, "data.flip": True}
    return small_config(method=method_of(family), **sizes, **changes)


@pytest.mark.parametrize("family", [*FAMILIES[:-1], "autolabel:mixup", "autolabel"])
@pytest.mark.slow
def test_a_family_takes_the_same_steps(family, tmp_path, monkeypatch, compilations):
    calib_jax.train(family_config(family, num_epochs=3), tmp_path / "cpu")
    monkeypatch.setenv("CALIB_JAX_CODE_PATH", "accelerator")
    counts = []
    monkeypatch.setattr(Progress, "write", lambda self, line: counts.append(len(compilations)))
    calib_jax.train(family_config(family, num_epochs=3, steps_per_dispatch=3), tmp_path / "forced")
    assert compilations.count("jit(_several_steps)") == 2  # of 3 steps, and of the other 2
    assert counts[-1] == counts[-3]
    # An attack takes a gradient's sign, so rounding can move a pixel by a whole step.
    assert_same_run(
        tmp_path / "forced", tmp_path / "cpu", atol=1e-3 if family == "adversarial" else 2e-5
    )


@pytest.mark.slow
def test_evaluations_give_the_same_results(tmp_path, monkeypatch):
    keys = {"attack_eps": 0.01, "attack_steps": 3, "attack_restarts": 1, "mixup_draws": 2}
    keys |= {"mixup_inference": "general", "batch_size": 16}
    config = small_config(**{f"evaluation.{key}": value for key, value in keys.items()})
    config["model"]["name"], config["inference"] = "user_code:Dropping", {"samples": 10}
    expected = flat(calib_jax.train(config, tmp_path))
    monkeypatch.setenv("CALIB_JAX_CODE_PATH", "accelerator")
    config["steps_per_dispatch"] = 3  # which leaves the last group of batches padded
    results = flat(calib_jax.experiment.evaluate_run(tmp_path, config))
    assert results.keys() == expected.keys()
    for key, value in expected.items():
        assert results[key] == pytest.approx(value, abs=1e-4, nan_ok=True), key


@pytest.mark.parametrize("at_once", [2, 4])
@pytest.mark.slow
def test_slices_side_by_side_match_slices_in_turn(at_once):
    model, optimizer, batch = Staged(10), optax.sgd(0.1), image_batch(32)
    info = DataInfo(num_classes=10, input_shape=(28, 28, 1))
    state = init_state(model, methods.mit(), optimizer, info, num_steps=1)

    def stepped(count):
        options = {"micro_batch_size": 8, "slices_at_once": count}
        return jax.jit(make_train_step(model, methods.mit(), optimizer, **options))(state, batch)

    assert_trees_close(stepped(at_once), stepped(1), atol=1e-6)


def test_the_defaults_suit_each_device(monkeypatch):
    def choices():
        steps = [platforms.steps_per_dispatch(None, size) for size in (39, 350, 351, 353)]
        return steps, [platforms.slices_at_once(None, 32, 64, (x, x, 3)) for x in (32, 224)]

    assert choices() == ([1, 1, 1, 1], [1, 1])
    monkeypatch.setenv("CALIB_JAX_CODE_PATH", "accelerator")
    assert choices() == ([39, 50, 39, 50], [8, 1])
    assert platforms.slices_at_once(5, 8, 64, (32, 32, 3)) == 4


def test_an_epoch_of_350_steps_makes_few_dispatches_and_transfers(monkeypatch):
    calls = collections.Counter()

    def counted(kind, function):
        return lambda *args, **options: calls.update([kind]) or function(*args, **options)

    jit, mesh, optimizer = placement.jit, mesh_of(4), optax.sgd(0.1)
    monkeypatch.setattr(
        placement, "jit", lambda *args, **options: counted("dispatches", jit(*args, **options))
    )
    train = from_arrays(np.random.default_rng(0).random((1400, 3)), np.arange(1400) % 2).train
    info, method = DataInfo(num_classes=2, input_shape=(3,)), methods.erm()
    order = TrainingOrder(train.labels, batch_size=4, seed=0)
    loop = Loop(
        Perceptron(2),
        method,
        optimizer,
        init_state(Perceptron(2), method, optimizer, info, num_steps=700),
        mesh=mesh,
        source=DeviceTrainingSource(train, 2, mesh, order, TrainingView()),
        validation=DeviceEvaluationSource(train, 2, mesh),
        config=TrainingConfig(steps_per_dispatch=50),
    )
    loop.train_epoch(), loop.adapt(), calls.clear()
    monkeypatch.setattr(jax, "device_get", counted("transfers", jax.device_get))
    with jax.transfer_guard("disallow"):  # so that there is no transfer but those counted
        assert loop.train_epoch()["step"] == 700
    assert calls["dispatches"] == 7 and 7 <= calls["transfers"] <= 10


def test_a_nan_inside_a_dispatch_names_its_step(tmp_path):
    config = small_config(steps_per_dispatch=4)
    with pytest.raises(DivergenceError, match="nan at step 6,"):
        calib_jax.train(config, tmp_path, method=breaks_at(step=6))


@pytest.mark.parametrize("family", [*FAMILIES, "autolabel:mixup", "augmix:jsd"])
def test_a_step_lowers_for_gpus_and_tpus(family, accelerator):
    model, optimizer = models.small(10, width=4, dtype=jnp.bfloat16), optax.sgd(0.1)
    method, images = build_method(method_of(family)), jnp.zeros((8, 8, 8, 3))
    info = DataInfo(num_classes=10, input_shape=(8, 8, 3))
    state = jax.eval_shape(lambda: init_state(model, method, optimizer, info, num_steps=1))
    batch = Batch.create(images, jnp.zeros(8, int), 10).with_extras(partner=images)
    step = make_train_step(model, method, optimizer, micro_batch_size=4, slices_at_once=None)
    text = jax.export.export(jax.jit(step), platforms=["cuda", "tpu"])(state, batch).mlir_module()
    assert "callback" not in "".join(re.findall(r"custom_call @\w+", text))
    convolutions = re.findall(r"stablehlo\.convolution.* : (\(.*\) -> \S+)", text)
    assert convolutions and not [types for types in convolutions if "f32" in types]
    assert family != "augmix" or "stablehlo.scatter" not in text


def test_deterministic_reaches_the_compiler(tmp_path, monkeypatch):
    options, jit = [], jax.jit
    monkeypatch.setattr(
        jax, "jit", lambda f, **x: options.append(x.get("compiler_options")) or jit(f, **x)
    )
    calib_jax.train(small_config(deterministic=True, num_epochs=1), tmp_path)
    assert sum("xla_gpu_deterministic_ops" in (x or {}) for x in options) >= 6
    assert json.loads((tmp_path / "config.json").read_text())["deterministic"]


def test_running_out_of_memory_names_the_keys(tmp_path, monkeypatch, capsys):
    def exhaust(*arguments, **options):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 GB.\nMore")

    monkeypatch.setattr("calib_jax.experiment.assembly.build_loop", exhaust)
    assert main(["train", "--config=quickstart/mixup", f"--output_dir={tmp_path}/run"]) == 1
    shown = capsys.readouterr().err
    assert "9 GB" in shown and "slices_at_once=1" in shown and "Traceback" not in shown


def test_a_gpu_that_jax_cant_see_gives_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "_NVIDIA_DEVICES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "nvidia0").touch()
    assert not list(environment.unused_gpu_warnings())  # these tests ask for the CPU
    monkeypatch.delenv("JAX_PLATFORMS")
    assert "cuda12" in next(environment.unused_gpu_warnings())
