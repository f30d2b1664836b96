"""The optimisers."""

import jax.numpy as jnp
import numpy as np

from calib_jax.training import optimizers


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
