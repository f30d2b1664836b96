"""The public train step on one device and on four."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_trees_close, image_batch, replicate, shard, slow
from jax.sharding import PartitionSpec
from user_code import Perceptron

from calib_jax import DataInfo, Method, augmentations, methods, models
from calib_jax._jax import placement
from calib_jax.training import init_state, make_train_step

OPTIMIZER = optax.sgd(0.02, momentum=0.9)
INFO = DataInfo(num_classes=10, input_shape=(28, 28, 1))


def train(model, method, mapping, num_steps=20, **options):
    state = init_state(model, method, OPTIMIZER, INFO, num_steps=num_steps)
    axis_name = None if mapping == "one device" else "batch"
    step = make_train_step(model, method, OPTIMIZER, axis_name=axis_name, **options)
    whole, split, mesh = PartitionSpec(), PartitionSpec("batch"), placement.all_devices()
    if mapping == "pmap":
        step, state = jax.pmap(step, "batch"), replicate(state)
    elif mapping == "shard_map":
        step = jax.jit(jax.shard_map(step, mesh=mesh, in_specs=(whole, split), out_specs=whole))
    elif mapping == "the loop's":
        step = placement.jit(placement.over_shards(step, mesh, (whole, split)))
    else:
        step = jax.jit(step)
    if mapping in ("shard_map", "the loop's"):
        state = placement.replicate(state, mesh)
    for index in range(num_steps):
        batch = image_batch(32, start=32 * index)
        state, _ = jax.block_until_ready(step(state, shard(batch) if mapping == "pmap" else batch))
    variables = jax.device_get(state.variables)
    return jax.tree.map(lambda x: x[0], variables) if mapping == "pmap" else variables


@pytest.mark.parametrize(
    "method",
    [methods.erm(), methods.mit(), methods.autolabel(augmentations.augmix())],
    ids=["erm", "mit", "autolabel"],
)
@pytest.mark.slow
def test_pmap_and_shard_map_give_the_same_weights(method):
    model = models.small(10, width=4)
    assert_trees_close(train(model, method, "shard_map"), train(model, method, "pmap"), atol=1e-5)


@pytest.mark.slow
def test_synchronised_batch_norm_matches_one_device():
    alone = train(models.small(10, width=4), Method(), "one device")
    synchronised = models.small(10, width=4, axis_name="batch")
    for mapping in ("pmap", "shard_map", "the loop's"):
        assert_trees_close(train(synchronised, Method(), mapping), alone, atol=1e-5)


@pytest.mark.parametrize(
    "method",
    [methods.erm(), slow(methods.mit())],
    ids=["erm", "mit"],
)
def test_four_micro_batches_on_one_device_match_four_devices(method):
    model = models.small(10, width=4)
    sliced = train(model, method, "one device", micro_batch_size=8)
    assert_trees_close(sliced, train(model, method, "the loop's"), atol=1e-5)


@pytest.mark.parametrize("mapping", ["pmap", "shard_map"])
def test_micro_batches_work_under_a_users_own_mapping(mapping):
    sliced = train(Perceptron(10), methods.erm(), mapping, micro_batch_size=4)
    assert_trees_close(sliced, train(Perceptron(10), methods.erm(), "one device"), atol=1e-5)


def test_one_step_is_plain_gradient_descent():
    model, batch, optimizer = Perceptron(10), image_batch(), optax.sgd(0.5)
    state = init_state(model, Method(), optimizer, INFO, num_steps=1)

    def loss(params):
        logits = model.apply({"params": params}, batch.inputs, True)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean()

    stepped, info = jax.jit(make_train_step(model, Method(), optimizer))(state, batch)
    expected = jax.tree.map(lambda p, g: p - 0.5 * g, state.params, jax.grad(loss)(state.params))
    assert_trees_close(stepped.params, expected, atol=1e-6)
    assert info["loss"] == pytest.approx(float(loss(state.params)))
    assert stepped.step == 1


def test_each_device_has_its_own_key_and_all_have_the_shared_one():
    def loss(context, stages, batch):
        spreads = {
            name: jnp.ptp(jax.lax.all_gather(jax.random.uniform(key), context.axis_name))
            for name, key in (("own", context.key), ("shared", context.shared_key))
        }
        return Method().loss(context, stages, batch)[0], spreads

    model, method = Perceptron(10), Method(loss=loss)
    state = replicate(init_state(model, method, OPTIMIZER, INFO, num_steps=1))
    step = jax.pmap(make_train_step(model, method, OPTIMIZER, axis_name="i"), "i")
    _, info = step(state, shard(image_batch()))
    assert np.all(np.asarray(info["own"]) > 0)
    assert np.all(np.asarray(info["shared"]) == 0)


def test_a_loss_without_its_info_is_explained():
    model, method = Perceptron(10), Method(loss=lambda context, stages, batch: jnp.float32(0))
    state = init_state(model, method, OPTIMIZER, INFO, num_steps=1)
    with pytest.raises(ValueError, match=r"return loss, \{\}"):
        make_train_step(model, method, OPTIMIZER)(state, image_batch())
