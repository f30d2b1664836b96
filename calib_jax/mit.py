"""Mixup Inference in Training: mix the inputs twice, then decouple the two outputs.

Wang, Li, Zhao, Heng and Zhang, "On the Pitfall of Mixup for Uncertainty Calibration", CVPR 2023.
"""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax import _checks
from calib_jax._mixing import mix, per_example
from calib_jax.images.pixels import to_model_inputs

__all__ = ["decouple", "mixup_inference", "sample_lambdas"]


def sample_lambdas(
    key: jax.Array, concentration: ArrayLike = 1.0, margin: ArrayLike = 0.5
) -> tuple[jax.Array, jax.Array]:
    """Two Beta draws, folded into [0.5, 1] and [0, 0.5], given that `lam1 - lam2 >= margin`.

    The distribution is exactly that of drawing again until the margin is met, but it takes few
    tries however rarely that would happen.
    """
    _checks.number_or_array("concentration", concentration, above=0)
    _checks.number_or_array("margin", margin, at_least=0, below=1)
    # u = 1 - lam1 and v = lam2 have density (u v (1 - u) (1 - v)) ** (a - 1) on u + v <= room.
    # Proposals lie in that triangle, with density (u v) ** (a - 1) * (u + v) ** -tilt. The tilt
    # puts the ratio's peak at u = v = room / 2 when a > 1; otherwise it is at u = v = 1 / 2.
    a = jnp.asarray(concentration, float)
    room = 1 - jnp.clip(jnp.asarray(margin, float), 0, 1)
    tilt = jnp.maximum(a - 1, 0) * room / (1 - room / 2)
    log_peak = 2 * jnp.log1p(-jnp.where(a > 1, room / 2, 0.5))

    def propose(key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        split_key, uniform_key = jax.random.split(key)
        log_reach, log_chance = jnp.log1p(-jax.random.uniform(uniform_key, (2,)))
        log_reach /= 2 * a - tilt
        total = room * jnp.exp(log_reach)
        u = total * jax.random.beta(split_key, a, a)
        v = total - u
        log_ratio = (a - 1) * (jnp.log1p(-u) + jnp.log1p(-v) - log_peak) + tilt * log_reach
        return (jnp.maximum(u, v) > 0.5) | (log_chance > log_ratio), 1 - u, v

    def attempt(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        key, fresh = jax.random.split(carry[0])
        return key, *propose(fresh)

    start: tuple[jax.Array, ...] = (key, jnp.array(True), room, room)
    _, _, lam1, lam2 = jax.lax.while_loop(lambda carry: carry[1], attempt, start)
    return lam1, lam2


def decouple(
    out1: ArrayLike, out2: ArrayLike, lam1: ArrayLike, lam2: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Solves `out_k = lam_k * out_a + (1 - lam_k) * out_b` for `out_a` and `out_b`.

    The lambdas are scalars, or one per example. Rounding in the outputs grows by
    `1 / (lam1 - lam2)`, so the result is in float32 or wider.

    >>> [round(float(out), 5) for out in decouple(0.6, -2.9, 0.8, 0.3)]
    [2.0, -5.0]
    """
    dtype = jnp.result_type(out1, out2, jnp.float32)
    out1, out2 = jnp.asarray(out1, dtype), jnp.asarray(out2, dtype)
    lam1, lam2 = per_example(lam1, out1), per_example(lam2, out1)
    a_minus_b = (out1 - out2) / (lam1 - lam2)
    return out1 + (1 - lam1) * a_minus_b, out2 - lam2 * a_minus_b


def mixup_inference(
    key: jax.Array,
    predict: Callable[[jax.Array], jax.Array],
    images: ArrayLike,
    pool: ArrayLike,
    *,
    num_draws: int = 15,
    concentration: float = 1.0,
    margin: float = 0.0,
    pool_logits: ArrayLike | None = None,
) -> jax.Array:
    """Logits for a mixup-trained model: the mean of `out_a` over draws of partners and lambdas.

    Every example draws its own. `predict` should compute in float32.

    Args:
      pool: the inputs to mix with, usually training data. It may stay uint8.
      concentration: the one that the model trained with.
      margin: the least `lam1 - lam2`; the paper has none.
      pool_logits: `predict(pool)`. Given these, `lam2` is 0 and a draw costs one pass, not two.
    """
    _checks.integer("num_draws", num_draws, at_least=1)
    images, pool = to_model_inputs(jnp.asarray(images)), jnp.asarray(pool)
    # With lam2 = 0 the gap is lam1, which is at least 0.5, so rounding does no harm.
    one_pass = pool_logits is not None
    if one_pass:
        margin = 0.0

    def draw(key: jax.Array) -> jax.Array:
        partner_key, lambda_key = jax.random.split(key)
        rows = jax.random.randint(partner_key, (len(images),), 0, len(pool))
        partners = to_model_inputs(pool[rows])
        keys = jax.random.split(lambda_key, len(images))
        lam1, lam2 = jax.vmap(lambda key: sample_lambdas(key, concentration, margin))(keys)
        out1 = predict(mix(images, partners, lam1))
        if one_pass:
            return decouple(out1, jnp.asarray(pool_logits)[rows], lam1, 0.0)[0]
        return decouple(out1, predict(mix(images, partners, lam2)), lam1, lam2)[0]

    with contextlib.nullcontext() if one_pass else jax.default_matmul_precision("highest"):
        return jax.lax.map(draw, jax.random.split(key, num_draws)).mean(axis=0)
