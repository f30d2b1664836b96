"""Sharpness-aware minimisation."""

import jax
import numpy as np
import optax
import pytest
from helpers import assert_trees_close, image_batch, mesh_of
from jax.sharding import PartitionSpec
from user_code import Perceptron, Staged

from calib_jax import DataInfo, Method, losses
from calib_jax.training import init_state, make_train_step

INFO, SGD = DataInfo(num_classes=10, input_shape=(28, 28, 1)), optax.sgd(0.1)


@pytest.mark.parametrize("rho", [0.0, 0.5])
def test_sam_steps_by_the_gradient_uphill_and_at_zero_is_erm(rho):
    model, batch = Perceptron(10), image_batch()
    state = init_state(model, Method(), SGD, INFO, num_steps=1)

    def loss(params):
        return losses.cross_entropy(
            model.apply({"params": params}, batch.inputs, True), batch.targets
        )

    gradient = jax.jit(jax.grad(loss))
    first = gradient(state.params)
    length = np.sqrt(sum(np.sum(np.square(x)) for x in jax.tree.leaves(first)))
    second = gradient(jax.tree.map(lambda w, g: w + rho * g / length, state.params, first))
    stepped, info = jax.jit(make_train_step(model, Method(), SGD, sam_rho=rho))(state, batch)
    assert_trees_close(
        stepped.params, jax.tree.map(lambda w, g: w - 0.1 * g, state.params, second), 1e-6
    )
    assert info["loss"] == pytest.approx(float(loss(state.params)), rel=1e-5)


@pytest.mark.slow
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
