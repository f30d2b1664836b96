"""The examples of docs/extending.md, as written, and the `Method` contract that they rest on."""

import importlib
import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import (
    assert_same_run,
    assert_trees_close,
    examples,
    history,
    image_batch,
    make_context,
    mesh_of,
    replicate,
    shard,
    small_config,
)
from jax.sharding import PartitionSpec
from scipy import special
from user_code import Perceptron

import calib_jax
from calib_jax import DataInfo, Method, forward, methods
from calib_jax._jax import placement
from calib_jax.cli import main
from calib_jax.errors import InputError
from calib_jax.training import init_state, make_adapt_step, make_measure_step, make_train_step

*MODULES, USAGE = examples("docs/extending.md")
FILES = dict(zip(("learned_temperature", "self_adaptive", "occlusion"), MODULES, strict=False))
INFO = DataInfo(num_classes=10, input_shape=(28, 28, 1), num_examples=64)


@pytest.fixture(autouse=True)
def example_files(tmp_path, monkeypatch):
    for name, code in {**FILES, "my_parts": "".join(MODULES[3:])}.items():
        (tmp_path / f"{name}.py").write_text(code)
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)


def example(name, **keys):
    return getattr(importlib.import_module(name), name)(**keys)


def one_step(method, batch, optimizer=None, **options):
    optimizer = optimizer or optax.sgd(0.1)
    state = init_state(Perceptron(10), method, optimizer, INFO, num_steps=1)
    step = make_train_step(Perceptron(10), method, optimizer, **options)
    return state, *jax.jit(step)(state, batch)


def test_the_three_examples_are_short():
    assert max(len(code.splitlines()) for code in FILES.values()) < 40


@pytest.mark.parametrize("name", ["learned_temperature", "self_adaptive"])
@pytest.mark.slow
def test_slices_match_devices_and_a_stopped_run_resumes_exactly(
    name, tmp_path, monkeypatch, capsys
):
    config = small_config(num_epochs=5, micro_batch_size=16, method={"name": f"{name}:{name}"})
    calib_jax.train(config, "devices")
    assert history(tmp_path / "devices")[-1]["step"] == 20

    def stop_after_two(record):
        if record["epoch"] == 2:
            raise RuntimeError("enough")

    with pytest.raises(RuntimeError, match="enough"):
        calib_jax.train(config, "resumed", on_epoch=stop_after_two)
    calib_jax.train(config, "resumed")
    assert "Resuming from step 8\n" in capsys.readouterr().out
    assert_same_run(tmp_path / "resumed", tmp_path / "devices")

    monkeypatch.setattr(placement, "all_devices", lambda: mesh_of(1))
    calib_jax.train(config, "slices")
    assert_trees_close(*(calib_jax.load(x).variables for x in ("slices", "devices")), atol=1e-5)


@pytest.mark.slow
def test_everything_at_once_then_an_evaluation_of_ones_own(tmp_path, capsys):
    names = {}
    exec(USAGE, names)
    results, run = names["results"], tmp_path / "runs/mine"
    for record, line in zip(names["epochs"], history(run), strict=True):
        assert record.keys() == line.keys() - {"format_version"}
        assert record["validation/top_2"] == line["validation/top_2"]
    assert names["epochs"][-1]["train/temperature"] != 1
    assert results["test/top_2"] >= results["test/accuracy"] > 0.7
    assert len(results["autolabel/table"]) == 4

    command = ["train", "--eval_only", f"--output_dir={run}"]
    entries = [{"name": "occlusion:occlusion", "size": size} for size in (0, 8)]
    assert main([*command, f"--config.evaluation.custom={entries}"]) == 0
    assert "Importing my_parts:Perceptron, which the run names" in capsys.readouterr().err
    stored = json.loads((run / "results.json").read_text())
    assert stored["occluded_0/calibrated_ece"] == pytest.approx(results["test/calibrated_ece"])
    assert stored["occluded_8/accuracy"] < 0.4  # the images are then all black
    assert stored["scored_with"]["evaluations"]["occluded_8"]["settings"]["arguments"] == {
        "size": 8
    }
    with pytest.raises(ValueError, match="larger than the images"):
        main([*command, "--config.evaluation.custom=[{'name': 'occlusion:occlusion', 'size': 9}]"])


def test_a_methods_parameter_follows_its_gradient_and_is_not_decayed():
    batch = image_batch()
    optimizer = optax.chain(optax.add_decayed_weights(0.5), optax.sgd(0.1))
    before, after, _ = one_step(example("learned_temperature", initial=2.0), batch, optimizer)
    scaled = np.asarray(Perceptron(10).apply(before.variables, batch.inputs, True)) / 2
    gradient = (
        -((special.softmax(scaled, axis=1) - np.asarray(batch.targets)) * scaled).sum(1).mean()
    )
    assert after.method_params["log_temperature"] == pytest.approx(np.log(2) - 0.1 * gradient)


@pytest.mark.parametrize("mapping", ["slices", "pmap", "shard_map"])
def test_update_writes_the_rows_of_the_whole_batch(mapping):
    rows = np.random.default_rng(0).permutation(64)[:16]
    batch = image_batch().replace(indices=jnp.asarray(rows))
    model, method, optimizer = Perceptron(10), example("self_adaptive"), optax.sgd(0.1)
    state = init_state(model, method, optimizer, INFO, num_steps=1)
    axis_name = None if mapping == "slices" else "batch"
    step = make_train_step(model, method, optimizer, axis_name=axis_name, micro_batch_size=2)
    if mapping == "pmap":
        table = jax.pmap(step, "batch")(replicate(state), shard(batch))[0].method_state[3]
    else:
        specs = {
            "in_specs": (PartitionSpec(), PartitionSpec("batch")),
            "out_specs": PartitionSpec(),
        }
        step = jax.shard_map(step, mesh=mesh_of(4), **specs) if axis_name else step
        table = jax.jit(step)(state, batch)[0].method_state
    expected = np.zeros((64, 10))
    probs = special.softmax(model.apply(state.variables, batch.inputs, True), axis=1)
    expected[rows] = 0.9 * batch.targets + 0.1 * probs
    np.testing.assert_allclose(table, expected, atol=1e-6)


@pytest.mark.parametrize("streaming", [False, True])
def test_indices_and_counts_describe_the_training_split(streaming):
    def update(context, batch, outputs):
        return context.state | {
            "labels": context.state["labels"].at[batch.indices].set(batch.labels)
        }

    method = Method(
        init=lambda info: {"labels": jnp.full(info.num_examples, -1), "counts": info.class_counts},
        update=update,
        adapt=lambda context, sums: (context.state, context.state),
    )
    config = small_config(num_epochs=1, **{"data.streaming": streaming})
    results = calib_jax.train(config, "run", method=method)
    assert len(results["labels"]) == 256
    assert np.bincount(results["labels"]).tolist() == results["counts"]


def counter(amount, num_probes):
    """Adds `amount` a step. Its probes count the validation rows, and its parameter is unused."""
    return Method(
        init=lambda info: jnp.float32(0),
        init_params=lambda key, info: jnp.float32(amount),
        update=lambda context, batch, outputs: context.state + context.params,
        measure=lambda context, batch, probe: (probe + 1) * batch.mask.sum(),
        adapt=lambda context, sums: (context.state + sums.sum(), {"sums": sums}),
        num_probes=num_probes,
    )


def test_combined_methods_keep_their_own_state_parameters_and_probes():
    method = methods.combine(counter(1, 1), example("self_adaptive"), counter(10, 3))
    _, state, _ = one_step(method, batch := image_batch())
    measure = jax.jit(make_measure_step(Perceptron(10), method))
    sums = jax.tree.map(lambda *x: jnp.stack(x), *(measure(state, batch, p, 0) for p in range(3)))
    state, info = make_adapt_step(Perceptron(10), method, 10)(state, sums)
    first, table, last = state.method_state
    assert (first, last) == (1 + 16, 10 + 16 + 32 + 48)
    assert {name: x.tolist() for name, x in info.items()} == {"sums": [16], "sums_3": [16, 32, 48]}
    np.testing.assert_array_equal(table, one_step(example("self_adaptive"), batch)[1].method_state)


def test_a_method_without_state_reads_that_of_the_one_it_is_combined_with():
    reader = Method(prepare=lambda context, batch: batch.with_extras(seen=context.state))
    prepared = methods.combine(counter(1, 1), reader).prepare(make_context(state=7), image_batch())
    assert prepared.extras["seen"] == 7


def with_outputs(outputs):
    return lambda context, stages, batch: (forward(stages, batch.inputs).mean(), {}, outputs)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Method(loss=with_outputs(jnp.zeros(3))), "a row for each of the 16 examples"),
        (Method(update=lambda *_: jnp.zeros(3)), "update must return a state like"),
        (Method(init=lambda _: jnp.zeros(2), update=lambda *_: jnp.zeros(3)), r"\(2,\).*\(3,\)"),
    ],
)
def test_a_mistake_in_a_method_is_named(method, message):
    with pytest.raises(InputError, match=message):
        one_step(method, image_batch())
