"""Adversarial attacks within an L-infinity ball, on inputs in [0, 1].

An input outside that range is refused. Under `jit`, its adversarial example is NaN instead.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax._jax import platforms
from calib_jax._jax.image_checks import check_unit_range
from calib_jax._jax.mixing import per_example
from calib_jax._utils import checks

__all__ = ["ccat_attack", "ccat_weights", "pgd"]

Predict = Callable[[jax.Array], jax.Array]
OBJECTIVES = ("cross_entropy", "margin", "confidence")

_CCAT_NOISE_SCALE = 0.01  # the standard deviation of CCAT's Gaussian start, relative to eps


def pgd(
    key: jax.Array,
    predict: Predict,
    images: jax.Array,
    labels: jax.Array,
    eps: ArrayLike,
    *,
    num_steps: int = 10,
    step_fraction: float = 0.25,
    objective: str = "cross_entropy",
) -> jax.Array:
    """Runs the projected gradient descent (PGD) attack from a random start (Madry et al., 2018).

    Args:
      key: a random key.
      predict: maps inputs to `[B, K]` logits, in evaluation mode.
      images: `[B, ...]` clean inputs in [0, 1].
      labels: `[B]` integer classes.
      eps: the radius of the L-infinity ball, as a scalar or `[B]`.
      num_steps: the number of attack steps.
      step_fraction: the size of a step, as a fraction of each example's eps.
      objective: what to maximise. It is "cross_entropy", "margin" (the highest wrong logit minus
        the label's logit) or "confidence" (the highest wrong probability).

    Returns:
      The adversarial inputs, shaped like `images`. They lie within `eps` of them, and in [0, 1].
    """
    checks.number_or_array("eps", eps, at_least=0)
    checks.integer("num_steps", num_steps, at_least=1)
    checks.number("step_fraction", step_fraction, above=0)
    checks.choice("objective", objective, OBJECTIVES)
    in_range = check_unit_range(images)

    def step(attacked: jax.Array) -> jax.Array:
        return pgd_step(predict, attacked, images, labels, eps, step_fraction, objective)[0]

    return jnp.where(in_range, _repeat(step, uniform_start(key, images, eps), num_steps), jnp.nan)


def ccat_attack(
    key: jax.Array,
    predict: Predict,
    images: jax.Array,
    labels: jax.Array,
    eps: ArrayLike,
    *,
    num_steps: int = 40,
    step_size: float = 0.005,
    momentum: float = 0.9,
    backtrack: float = 1.5,
) -> jax.Array:
    """Runs the attack of confidence-calibrated adversarial training (Stutz et al., 2020).

    It maximises the highest wrong probability, and may stop inside the ball. Each example's
    perturbation starts at zero, at small Gaussian noise, or at noise with a uniformly drawn norm.

    Args:
      key: a random key.
      predict: maps inputs to `[B, K]` logits, in evaluation mode.
      images: `[B, ...]` clean inputs in [0, 1].
      labels: `[B]` integer classes.
      eps: the radius of the L-infinity ball, as a scalar or `[B]`.
      num_steps: the number of attack steps.
      step_size: the initial size of a step.
      momentum: the momentum applied to the sign of the gradient.
      backtrack: when a step doesn't improve an example, it is undone and that example's step size
        is divided by this factor.

    Returns:
      The adversarial inputs, shaped like `images`. They lie within `eps` of them, and in [0, 1].
    """
    checks.number_or_array("eps", eps, at_least=0)
    checks.integer("num_steps", num_steps, at_least=1)
    checks.number("step_size", step_size, above=0)
    checks.number("momentum", momentum, at_least=0, below=1)
    checks.number("backtrack", backtrack, at_least=1)
    in_range = check_unit_range(images)

    def step(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        best, value, gradient, velocity, sizes = carry
        velocity = momentum * velocity + (1 - momentum) * jnp.sign(gradient)
        trial = _project(best + per_example(sizes, best) * velocity, images, eps)
        trial_value, trial_gradient, _ = _objective_and_gradient(
            predict, trial, labels, "confidence"
        )
        better = trial_value > value
        return (
            jnp.where(per_example(better, best), trial, best),
            jnp.where(better, trial_value, value),
            jnp.where(per_example(better, best), trial_gradient, gradient),
            velocity,
            jnp.where(better, sizes, sizes / backtrack),
        )

    start = _ccat_start(key, images, eps)
    value, gradient, _ = _objective_and_gradient(predict, start, labels, "confidence")
    carry = (start, value, gradient, jnp.zeros_like(gradient), jnp.full_like(value, step_size))
    return jnp.where(in_range, _repeat(step, carry, num_steps)[0], jnp.nan)


def ccat_weights(
    attacked: jax.Array, images: jax.Array, eps: ArrayLike, *, power: float = 10.0
) -> jax.Array:
    """Computes the weight of the true label in CCAT's targets.

    The weight is `(1 - min(1, max|attacked - images| / eps)) ** power`.

    Args:
      attacked: `[B, ...]` adversarial inputs.
      images: `[B, ...]` clean inputs in [0, 1].
      eps: the radius of the L-infinity ball, as a scalar or `[B]`.
      power: how quickly the weight falls as the perturbation grows.

    Returns:
      `[B]` weights: 1 for an unperturbed input, and 0 on the surface of the ball.

    Example:
      >>> ccat_weights(jnp.array([[0.25]]), jnp.zeros((1, 1)), eps=0.5, power=2).tolist()
      [0.25]
    """
    distance = _max_abs(attacked - images)
    return (1 - jnp.where(distance > 0, jnp.minimum(distance / eps, 1), 0)) ** power


def uniform_start(key: jax.Array, images: jax.Array, eps: ArrayLike) -> jax.Array:
    """Draws a point uniformly from the ball around each image, and clips it to [0, 1]."""
    noise = jax.random.uniform(key, images.shape, images.dtype, -1, 1)
    return _project(images + per_example(eps, images) * noise, images, eps)


def pgd_step(
    predict: Predict,
    attacked: jax.Array,
    images: jax.Array,
    labels: jax.Array,
    eps: ArrayLike,
    step_fraction: float,
    objective: str,
) -> tuple[jax.Array, jax.Array]:
    """Takes one PGD step. Returns the next iterate, and the logits of the current one."""
    _, gradient, logits = _objective_and_gradient(predict, attacked, labels, objective)
    moved = attacked + step_fraction * per_example(eps, images) * jnp.sign(gradient)
    return _project(moved, images, eps), logits


def objective_values(logits: jax.Array, labels: jax.Array, objective: str) -> jax.Array:
    """Returns `[B]` values that increase with the objective, on a logarithmic scale."""
    is_label = jax.nn.one_hot(labels, logits.shape[-1], dtype=bool)
    true, wrong = jnp.where(is_label, logits, 0).sum(axis=-1), jnp.where(is_label, -jnp.inf, logits)
    if objective == "margin":
        return wrong.max(axis=-1) - true
    if objective == "confidence":
        return wrong.max(axis=-1) - jax.nn.logsumexp(logits, axis=-1)
    # Cross-entropy is the softplus of this, so their gradients have the same sign. We avoid
    # cross-entropy itself because its float32 gradient rounds to zero on a confident example.
    return jax.nn.logsumexp(wrong, axis=-1) - true


def _objective_and_gradient(
    predict: Predict, inputs: jax.Array, labels: jax.Array, objective: str
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns each example's objective, its gradient with respect to the input, and its logits."""

    def total(inputs: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        logits = predict(inputs)
        values = objective_values(logits, labels, objective)
        return values.sum(), (values, logits)

    gradient, (values, logits) = jax.grad(total, has_aux=True)(inputs)
    return values, gradient, logits


def _ccat_start(key: jax.Array, images: jax.Array, eps: ArrayLike) -> jax.Array:
    noise_key, kind_key, norm_key = jax.random.split(key, 3)
    noise = jax.random.normal(noise_key, images.shape, images.dtype)
    to_uniform_norm = jax.random.uniform(norm_key, (len(images),)) / _max_abs(noise)
    kind = jax.random.randint(kind_key, (len(images),), 0, 3)
    scale = eps * jnp.select([kind == 1, kind == 2], [_CCAT_NOISE_SCALE, to_uniform_norm], 0)
    return _project(images + per_example(scale, images) * noise, images, eps)


def _max_abs(values: jax.Array) -> jax.Array:
    return abs(values).reshape(len(values), -1).max(axis=1)


def _project(attacked: jax.Array, images: jax.Array, eps: ArrayLike) -> jax.Array:
    eps = per_example(eps, images)
    return jnp.clip(jnp.clip(attacked, images - eps, images + eps), 0, 1).astype(images.dtype)


def _repeat(step: Callable[[Any], Any], carry: Any, times: int) -> Any:
    # On a CPU, convolutions' gradients run many times slower inside a compiled loop.
    unroll = not platforms.is_accelerator()
    return jax.lax.fori_loop(0, times, lambda _, carry: step(carry), carry, unroll=unroll)
