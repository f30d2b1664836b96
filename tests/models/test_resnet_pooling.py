"""The ImageNet stem's max-pool under `deterministic=True`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from calib_jax._jax import placement
from calib_jax.export import onnx_format, stablehlo_format
from calib_jax.models.network import Layers
from calib_jax.models.resnet import ImageNetStem, max_pool_by_slices


def max_pool(x):
    return nn.max_pool(x, (3, 3), (2, 2), [(1, 1), (1, 1)])


@pytest.mark.parametrize("size", [(8, 7), (1, 2)])
def test_values_and_gradients_equal_max_pools_even_with_ties(size):
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 1, (2, *size, 3)).astype(np.float32)
    weights = rng.integers(1, 9, max_pool(x).shape).astype(np.float32)

    def value_and_gradient(pool):
        value, backward = jax.vjp(pool, x)
        return value, *backward(weights)

    got, expected = (
        jax.jit(value_and_gradient, static_argnums=0)(pool)
        for pool in (max_pool_by_slices, max_pool)
    )
    jax.tree.map(np.testing.assert_array_equal, got, expected)


def test_only_a_deterministic_run_avoids_the_scatter():
    stem, x = ImageNetStem(Layers(jnp.float32, None)), jnp.ones((1, 8, 8, 3))
    variables = jax.eval_shape(lambda: stem.init(jax.random.key(0), x, False))
    for is_on in (False, True):
        gradient = jax.grad(lambda variables: stem.apply(variables, x, False).sum())
        with placement.deterministic(is_on):
            assert ("select_and_scatter" in jax.jit(gradient).lower(variables).as_text()) != is_on


@pytest.mark.parametrize("backend", [onnx_format, stablehlo_format])
def test_it_exports(backend):
    x = np.random.default_rng(0).normal(size=(3, 8, 7, 2)).astype(np.float32)
    inputs = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("N"), *x.shape[1:]), x.dtype)
    content = backend.convert(lambda x: {"logits": max_pool_by_slices(x)}, "inputs", inputs)
    np.testing.assert_array_equal(backend.load(content, "inputs")(x)["logits"], max_pool(x))
