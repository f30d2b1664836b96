"""L-infinity attacks on inputs in [0, 1].

`predict` maps inputs to logits, in evaluation mode. `eps` is a scalar or one per example.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax import _checks
from calib_jax._mixing import per_example

__all__ = ["ccat_attack", "ccat_weights", "pgd"]

Predict = Callable[[jax.Array], jax.Array]
OBJECTIVES = ("cross_entropy", "margin", "confidence")

_SMALL_NOISE = 0.01  # the deviation of CCAT's Gaussian start, as a share of eps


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
    """Projected gradient ascent from a uniform random start (Madry et al., 2018).

    Args:
      step_fraction: the size of a step, as a share of each example's eps.
      objective: "cross_entropy"; "margin", the top wrong logit minus the label's; or
        "confidence", the top wrong probability.
    """
    _checks.number_or_array("eps", eps, at_least=0)
    _checks.integer("num_steps", num_steps, at_least=1)
    _checks.number("step_fraction", step_fraction, above=0)
    _checks.choice("objective", objective, OBJECTIVES)

    def step(attacked: jax.Array) -> jax.Array:
        return pgd_step(predict, attacked, images, labels, eps, step_fraction, objective)[0]

    return _repeat(step, uniform_start(key, images, eps), num_steps)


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
    """Maximises the top wrong probability, and may stop inside the ball (Stutz et al., 2020).

    Each example starts at zero, at small Gaussian noise, or at a uniformly drawn norm. A step that
    doesn't improve it is undone, and its step size is divided by `backtrack`.
    """
    _checks.number_or_array("eps", eps, at_least=0)
    _checks.integer("num_steps", num_steps, at_least=1)
    _checks.number("step_size", step_size, above=0)
    _checks.number("momentum", momentum, at_least=0, below=1)
    _checks.number("backtrack", backtrack, at_least=1)

    def step(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        best, value, gradient, velocity, sizes = carry
        velocity = momentum * velocity + (1 - momentum) * jnp.sign(gradient)
        trial = _project(best + per_example(sizes, best) * velocity, images, eps)
        trial_value, trial_gradient, _ = _ascent(predict, trial, labels, "confidence")
        better = trial_value > value
        return (
            jnp.where(per_example(better, best), trial, best),
            jnp.where(better, trial_value, value),
            jnp.where(per_example(better, best), trial_gradient, gradient),
            velocity,
            jnp.where(better, sizes, sizes / backtrack),
        )

    start = _ccat_start(key, images, eps)
    value, gradient, _ = _ascent(predict, start, labels, "confidence")
    carry = (start, value, gradient, jnp.zeros_like(gradient), jnp.full_like(value, step_size))
    return _repeat(step, carry, num_steps)[0]


def ccat_weights(
    attacked: jax.Array, images: jax.Array, eps: ArrayLike, *, power: float = 10.0
) -> jax.Array:
    """The label's weight in the target: `(1 - min(1, max|attacked - images| / eps)) ** power`."""
    distance = _largest(attacked - images)
    return (1 - jnp.where(distance > 0, jnp.minimum(distance / eps, 1), 0)) ** power


def uniform_start(key: jax.Array, images: jax.Array, eps: ArrayLike) -> jax.Array:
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
    """The next iterate, and the logits of this one."""
    _, gradient, logits = _ascent(predict, attacked, labels, objective)
    moved = attacked + step_fraction * per_example(eps, images) * jnp.sign(gradient)
    return _project(moved, images, eps), logits


def objective_values(logits: jax.Array, labels: jax.Array, objective: str) -> jax.Array:
    """For each example, a value that rises with the objective, on a logarithmic scale."""
    is_label = jax.nn.one_hot(labels, logits.shape[-1], dtype=bool)
    true, wrong = jnp.where(is_label, logits, 0).sum(axis=-1), jnp.where(is_label, -jnp.inf, logits)
    if objective == "margin":
        return wrong.max(axis=-1) - true
    if objective == "confidence":
        return wrong.max(axis=-1) - jax.nn.logsumexp(logits, axis=-1)
    # Cross-entropy is the softplus of this, so the gradients have the same sign. Cross-entropy's
    # own rounds to zero in float32 on a confident example.
    return jax.nn.logsumexp(wrong, axis=-1) - true


def _ascent(
    predict: Predict, inputs: jax.Array, labels: jax.Array, objective: str
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each example's objective, its gradient and its logits."""

    def total(inputs: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        logits = predict(inputs)
        values = objective_values(logits, labels, objective)
        return values.sum(), (values, logits)

    gradient, (values, logits) = jax.grad(total, has_aux=True)(inputs)
    return values, gradient, logits


def _ccat_start(key: jax.Array, images: jax.Array, eps: ArrayLike) -> jax.Array:
    noise_key, kind_key, norm_key = jax.random.split(key, 3)
    noise = jax.random.normal(noise_key, images.shape, images.dtype)
    to_uniform_norm = jax.random.uniform(norm_key, (len(images),)) / _largest(noise)
    kind = jax.random.randint(kind_key, (len(images),), 0, 3)
    scale = eps * jnp.select([kind == 1, kind == 2], [_SMALL_NOISE, to_uniform_norm], 0)
    return _project(images + per_example(scale, images) * noise, images, eps)


def _largest(values: jax.Array) -> jax.Array:
    return abs(values).reshape(len(values), -1).max(axis=1)


def _project(attacked: jax.Array, images: jax.Array, eps: ArrayLike) -> jax.Array:
    eps = per_example(eps, images)
    return jnp.clip(jnp.clip(attacked, images - eps, images + eps), 0, 1).astype(images.dtype)


def _repeat(step: Callable[[Any], Any], carry: Any, times: int) -> Any:
    # On a CPU, convolutions' gradients run many times slower inside a compiled loop.
    unroll = jax.default_backend() == "cpu"
    return jax.lax.fori_loop(0, times, lambda _, carry: step(carry), carry, unroll=unroll)
