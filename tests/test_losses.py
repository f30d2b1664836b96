import jax
import jax.numpy as jnp
import numpy as np
import pytest

from calib_jax import losses


def test_cross_entropy_worked_value():
    logits = jnp.log(jnp.array([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]))
    expected = (1.5 * np.log(2) - np.log(0.8)) / 2
    assert losses.cross_entropy(logits, [[0.5, 0.5, 0], [0, 0, 1]]) == pytest.approx(expected)


def test_cross_entropy_ignores_an_impossible_class():
    loss, gradient = jax.value_and_grad(losses.cross_entropy)(
        jnp.array([[-jnp.inf, 0.0]]), jnp.array([[0.0, 1.0]])
    )
    assert loss == 0
    assert np.isfinite(gradient).all()


def test_labels_are_not_taken_for_targets():
    with pytest.raises(ValueError, match="one_hot"):
        losses.cross_entropy(jnp.zeros((3, 3)), jnp.array([0, 1, 2]))
