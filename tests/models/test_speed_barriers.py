"""The barriers that speed up a CPU's convolutions change no result."""

import jax
import jax.numpy as jnp
import numpy as np

from calib_jax import models
from calib_jax._jax import placement, platforms


def test_barriers_reach_the_compiled_step_and_change_no_gradient():
    model, images = models.small(3, width=4), jax.random.uniform(jax.random.key(0), (4, 8, 8, 3))
    variables = model.init(jax.random.key(1), images)

    def compiled():
        def loss(variables):
            return jnp.sum(model.apply(variables, images, True, mutable=["batch_stats"])[0] ** 2)

        return placement.jit(jax.grad(loss)).lower(variables).compile()

    fast = compiled()
    with platforms.portable_forms():
        plain = compiled()
    assert "opt-barrier" in fast.as_text() and "opt-barrier" not in plain.as_text()
    for got, expected in zip(*(jax.tree.leaves(x(variables)) for x in (fast, plain)), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)
