"""A network's variables from NumPy, which is much quicker than compiling its initialisation."""

import jax
import numpy as np


def random_variables(model, input_shape):
    """Every variable is random, so that none hides an error by being 0 or 1."""
    rng = np.random.default_rng(0)

    def draw(path, shape):
        if path[-1].key in ("var", "scale", "factors"):
            return rng.uniform(0.5, 1.0, shape.shape).astype("f4")
        fan_in = np.prod(shape.shape[:-1]) if path[-1].key == "kernel" else 25
        return rng.standard_normal(shape.shape, "f4") / np.float32(np.sqrt(fan_in))

    inputs = np.zeros((1, *input_shape), "f4")
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), inputs, train=False))
    return jax.tree.map_with_path(draw, shapes)
