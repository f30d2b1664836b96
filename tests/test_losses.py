import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_trees_close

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


LOGITS = jnp.log(jnp.array([[0.8, 0.2], [0.4, 0.6], [0.9, 0.1]]))
LABELS, TARGETS = jnp.zeros(3, int), jnp.array([[1.0, 0.0]] * 3)


def test_worked_values():
    focal = -(0.2**2 * np.log(0.8) + 0.6**2 * np.log(0.4) + 0.1**2 * np.log(0.9)) / 3
    assert losses.focal(LOGITS, TARGETS, gamma=2) == pytest.approx(focal, rel=1e-5)
    assert losses.brier(LOGITS, TARGETS) == pytest.approx((0.08 + 0.72 + 0.02) / 3, rel=1e-5)
    assert losses.dca(LOGITS, LABELS) == pytest.approx((2.3 - 2) / 3, rel=1e-5)
    np.testing.assert_allclose(
        losses.smooth_labels([[1.0, 0, 0, 0]], 0.2), [[0.85, 0.05, 0.05, 0.05]]
    )


def test_mmce_worked_value():
    terms = [(0.8, 0.2 / 2), (0.6, -0.6 / 1), (0.9, 0.1 / 2)]
    square = sum(u * v * np.exp(-abs(r - s) / 0.4) for r, u in terms for s, v in terms)
    assert losses.mmce(LOGITS, LABELS) == pytest.approx(np.sqrt(square), rel=1e-5)


def test_focal_at_gamma_zero_is_cross_entropy():
    targets = jnp.array([[0.7, 0.3], [1.0, 0.0], [0.0, 1.0]])
    focal = jax.value_and_grad(losses.focal)(LOGITS, targets, gamma=0.0)
    assert_trees_close(focal, jax.value_and_grad(losses.cross_entropy)(LOGITS, targets), atol=1e-7)


@pytest.mark.parametrize("gamma", [0, 0.5])
def test_focal_on_a_certain_example(gamma):
    loss, gradient = jax.value_and_grad(losses.focal)(
        jnp.array([[100.0, -100.0]]), TARGETS[:1], gamma=gamma
    )
    assert (loss, *gradient[0]) == (0, 0, 0)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("size", [1.0, 100.0])
def test_mmce_when_all_are_right_or_all_wrong(label, size):
    gradient = jax.grad(losses.mmce)(jnp.array([[size, -size]] * 4), jnp.full(4, label))
    assert np.isfinite(gradient).all()


def test_jensen_shannon_of_three_certain_views():
    loss, gradient = jax.value_and_grad(losses.jensen_shannon)(jnp.log(jnp.eye(3, 4))[:, None])
    assert loss == pytest.approx(np.log(3))
    assert np.isfinite(gradient).all()
