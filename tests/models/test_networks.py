import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_trees_close, image_batch
from random_weights import random_variables

from calib_jax import models
from calib_jax.models.compact import Projection
from calib_jax.models.forward_pass import TrainingPass
from calib_jax.models.network import Layers
from calib_jax.types import forward


def shapes(model, shape=(2, 32, 32, 3)):
    return jax.eval_shape(lambda: model.init_with_output(jax.random.key(0), jnp.zeros(shape)))


@pytest.mark.parametrize(
    ("name", "parameters", "num_stages"),
    [
        # Its convolutions, its BatchNorm layers and its head.
        ("compact", 147 * 64 + 576 * 64 + 256 * 128 + 1152 * 128 + 128 * 512 + 2 * 896 + 5130, 5),
        ("wide_resnet", 36_479_194, 5),
        ("resnet18", 11_173_962, 6),
        ("resnet50", 23_520_842, 6),
        ("resnet110", 45_864_522, 6),
        ("resnet152", 58_156_618, 6),
        ("densenet121", 6_956_298, 6),
    ],
)
def test_parameter_and_stage_counts(name, parameters, num_stages):
    model = getattr(models, name)(10)
    _, variables = shapes(model)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == parameters
    assert len(TrainingPass(model, variables["params"], {}, None).stages) == num_stages


@pytest.mark.parametrize("name", ["small", "compact", "wide_resnet", "resnet18"])
def test_bfloat16_keeps_parameters_and_logits_in_float32_at_any_size(name):
    logits, variables = shapes(getattr(models, name)(7, dtype=jnp.bfloat16), (2, 21, 45, 1))
    assert logits.shape == (2, 7)
    assert {leaf.dtype for leaf in jax.tree.leaves((logits, variables))} == {np.dtype("float32")}


def test_the_compact_networks_max_pool_is_flaxs_on_odd_sides_too():
    layers, inputs = Layers(jnp.float32, None), -image_batch(2).inputs[:, :9, :13]
    pooled, plain = (Projection(layers, 4, 5, 2, pools=pools) for pools in (True, False))
    variables = plain.init(jax.random.key(0), inputs, False)
    # A new BatchNorm and ReLU keep the order of values, so they can come before the pool.
    expected = nn.max_pool(plain.apply(variables, inputs, False), (2, 2), (2, 2), "SAME")
    assert expected.shape == (2, 3, 4, 4) and expected.any()
    assert_trees_close(pooled.apply(variables, inputs, False), expected, atol=1e-6)


def test_the_stages_compose_to_the_network():
    model, inputs = models.wide_resnet(10, depth=10, width=1), image_batch(4).inputs
    variables = random_variables(model, inputs.shape[1:])

    @jax.jit
    def both(variables):
        state = {"batch_stats": variables["batch_stats"]}
        network = TrainingPass(model, variables["params"], state, jax.random.key(0))
        by_stage = forward(network.stages, inputs), network.model_state
        return by_stage, model.apply(variables, inputs, True, mutable=["batch_stats"])

    assert_trees_close(*both(variables), atol=1e-6)


def test_a_stage_for_each_block_keeps_the_parameters():
    model = models.resnet18(10, stage_per_block=True)
    _, variables = shapes(model)
    assert variables == shapes(models.resnet18(10))[1]
    assert len(TrainingPass(model, variables["params"], {}, None).stages) == 1 + 8 + 1


def test_normalisation_is_inside_the_model():
    plain, inputs = models.small(10, width=2), image_batch(4).inputs
    variables = random_variables(plain, inputs.shape[1:])
    normalizing = models.small(10, width=2, mean=(0.3,), std=(0.5,))
    expected = jax.jit(plain.apply)(variables, (inputs - 0.3) / 0.5)
    np.testing.assert_allclose(jax.jit(normalizing.apply)(variables, inputs), expected, atol=1e-6)


def test_an_impossible_depth_is_refused():
    with pytest.raises(ValueError, match=r"6n \+ 4"):
        models.wide_resnet(10, depth=27)


def test_recomputing_blocks_changes_neither_parameters_nor_gradients():
    inputs = image_batch(4).inputs
    plain, frugal = (models.small(10, width=2, remat=remat) for remat in (False, True))
    variables = jax.jit(plain.init)(jax.random.key(0), inputs)
    assert_trees_close(jax.jit(frugal.init)(jax.random.key(0), inputs), variables)

    def gradients(model):
        def loss(params):
            state = {"batch_stats": variables["batch_stats"]}
            network = TrainingPass(model, params, state, jax.random.key(0))
            return jnp.sum(forward(network.stages, inputs) ** 2), network.model_state

        return jax.jit(jax.grad(loss, has_aux=True))

    assert_trees_close(*(gradients(x)(variables["params"]) for x in (plain, frugal)), atol=1e-6)
    assert "remat" in str(gradients(frugal).trace(variables["params"]).jaxpr).replace(
        "checkpoint", "remat"
    )
