"""SAM, SWA and Muon."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_trees_close, image_batch, mesh_of, small_config
from jax.sharding import PartitionSpec
from user_code import Perceptron, Staged

import calib_jax
from calib_jax import DataInfo, Method, losses
from calib_jax.config.validation import freeze
from calib_jax.data import from_arrays
from calib_jax.experiment.assembly import build_schedule
from calib_jax.training import init_state, make_train_step, optimizers

INFO, SGD = DataInfo(num_classes=10, input_shape=(28, 28, 1)), optax.sgd(0.1)


@pytest.mark.parametrize("rho", [0.0, 0.5])
def test_sam_steps_by_the_gradient_uphill_and_at_zero_is_erm(rho):
    model, batch = Perceptron(10), image_batch()
    state = init_state(model, Method(), SGD, INFO, num_steps=1)

    def loss(params):
        return losses.cross_entropy(
            model.apply({"params": params}, batch.inputs, True), batch.targets
        )

    first = jax.grad(loss)(state.params)
    length = np.sqrt(sum(np.sum(np.square(x)) for x in jax.tree.leaves(first)))
    second = jax.grad(loss)(jax.tree.map(lambda w, g: w + rho * g / length, state.params, first))
    stepped, info = jax.jit(make_train_step(model, Method(), SGD, sam_rho=rho))(state, batch)
    assert_trees_close(
        stepped.params, jax.tree.map(lambda w, g: w - 0.1 * g, state.params, second), 1e-6
    )
    assert info["loss"] == pytest.approx(float(loss(state.params)), rel=1e-5)


def test_sam_climbs_on_each_device_alone_and_keeps_the_first_passs_statistics():
    model, batch = Staged(10), image_batch()
    state = init_state(model, Method(), SGD, INFO, num_steps=1)

    def in_slices(rho):
        step = make_train_step(
            model, Method(), SGD, micro_batch_size=4, slices_at_once=4, sam_rho=rho
        )
        return jax.jit(step)(state, batch)[0]

    step = make_train_step(model, Method(), SGD, axis_name="batch", sam_rho=0.5)
    specs = {"in_specs": (PartitionSpec(), PartitionSpec("batch")), "out_specs": PartitionSpec()}
    mapped, _ = jax.jit(jax.shard_map(step, mesh=mesh_of(4), **specs))(state, batch)
    assert_trees_close(mapped.params, in_slices(0.5).params, atol=1e-5)
    assert_trees_close(mapped.model_state, in_slices(0.0).model_state, atol=1e-6)


class Normalized(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.BatchNorm(not train, momentum=0.99)(nn.Dense(2)(x))


def test_swa_is_the_mean_of_its_snapshots_with_statistics_of_its_own(tmp_path):
    inputs = np.random.default_rng(0).normal(3, 1, (256, 3)).astype(np.float32)
    data = from_arrays(inputs, inputs[:, 0] > 3, test=(inputs + 1, inputs[:, 0] > 2))
    config = small_config(schedule={"name": "constant"}, batch_size=128, sam_rho=0.05)
    config["data"] |= {"validation_size": 0, "train_size": None}

    def run(name, on_epoch=None, **keys):
        calib_jax.train(
            config | keys, tmp_path / name, model=Normalized(), data=data, on_epoch=on_epoch
        )
        return calib_jax.load(tmp_path / name, model=Normalized()).variables

    snapshots = [run(str(epochs), num_epochs=epochs)["params"] for epochs in (3, 4)]
    swa = {"num_epochs": 4, "averaging": {"name": "swa", "start_fraction": 0.5, "rate_factor": 1.0}}
    averaged = run("swa", **swa)
    assert_trees_close(averaged["params"], jax.tree.map(lambda a, b: (a + b) / 2, *snapshots), 1e-6)
    dense, statistics = averaged["params"]["Dense_0"], averaged["batch_stats"]["BatchNorm_0"]
    outputs = inputs @ np.asarray(dense["kernel"]) + np.asarray(dense["bias"])
    np.testing.assert_allclose(statistics["mean"], outputs.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(statistics["var"], outputs.var(axis=0), rtol=0.1)  # within shards
    with pytest.raises(ZeroDivisionError):
        run("resumed", lambda record: 1 / (3 - record["epoch"]), **swa)
    assert_trees_close(run("resumed", **swa), averaged)


def test_swas_rate_follows_the_schedule_down_and_is_then_held():
    config = small_config(num_epochs=10, averaging={"name": "swa", "start_fraction": 0.8})
    rates = jax.vmap(build_schedule(freeze(config), 10))(jnp.arange(100))
    np.testing.assert_allclose(rates[:10], np.linspace(0.005, 0.05, 10), rtol=1e-6)
    np.testing.assert_allclose(rates[55:], 0.025, rtol=1e-5)
    assert (np.diff(rates[10:55]) < 0).all()


def test_muon_evens_out_a_kernels_singular_values_and_decays_only_kernels():
    params = {"kernel": jnp.ones((3, 3, 2, 4)), "bias": jnp.ones(4)}
    scales = np.reshape([1, 2, 4, 8], (1, 1, 1, 4))
    grads = {
        "kernel": np.random.default_rng(0).normal(size=(3, 3, 2, 4)) * scales,
        "bias": np.ones(4),
    }

    def update(weight_decay):
        optimizer = optimizers.muon(lambda step: 0.1, weight_decay=weight_decay)
        return optimizer.update(grads, optimizer.init(params), params)[0]

    plain, decayed = update(0.0), update(0.5)
    values = np.linalg.svd(np.reshape(plain["kernel"], (18, 4)), compute_uv=False)
    assert values.max() < 2 * values.min() and np.sum(plain["kernel"] * grads["kernel"]) < 0
    np.testing.assert_allclose(decayed["kernel"] - plain["kernel"], -0.05, atol=1e-6)
    np.testing.assert_array_equal(decayed["bias"], plain["bias"])
