"""The maths of Mixup Inference in Training (MIT).

MIT mixes a pair of inputs at two different weights, then solves for the output of each unmixed
input. See Wang, Li, Zhao, Heng and Zhang, "On the Pitfall of Mixup for Uncertainty Calibration",
CVPR 2023.
"""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax._jax.mixing import mix, per_example
from calib_jax._utils import checks
from calib_jax.images.pixels import to_model_inputs

__all__ = ["decouple", "mixup_inference", "sample_lambdas"]


def sample_lambdas(
    key: jax.Array, concentration: ArrayLike = 1.0, margin: ArrayLike = 0.5
) -> tuple[jax.Array, jax.Array]:
    """Draws MIT's two mixing weights, conditioned on `lam1 - lam2 >= margin`.

    Both come from a Beta distribution, reflected so that `lam1` is in [0.5, 1] and `lam2` in
    [0, 0.5]. The result is distributed exactly as if they were redrawn until the margin is met, but
    it takes few attempts even when that is rare.

    Args:
      key: a random key.
      concentration: the weights are drawn from `Beta(concentration, concentration)`.
      margin: the minimum of `lam1 - lam2`, from 0 to below 1.

    Returns:
      The scalars `(lam1, lam2)`.
    """
    checks.number_or_array("concentration", concentration, above=0)
    checks.number_or_array("margin", margin, at_least=0, below=1)
    # This is rejection sampling. u = 1 - lam1 and v = lam2 have the density
    # (u v (1 - u) (1 - v)) ** (a - 1) on the triangle u + v <= max_sum. Proposals lie in that
    # triangle, with the density (u v) ** (a - 1) * (u + v) ** -tilt. The tilt puts the peak of the
    # densities' ratio at u = v = max_sum / 2 when a > 1. Otherwise the peak is at u = v = 1 / 2.
    a = jnp.asarray(concentration, float)
    max_sum = 1 - jnp.clip(jnp.asarray(margin, float), 0, 1)
    tilt = jnp.maximum(a - 1, 0) * max_sum / (1 - max_sum / 2)
    log_peak = 2 * jnp.log1p(-jnp.where(a > 1, max_sum / 2, 0.5))

    def propose(key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        split_key, uniform_key = jax.random.split(key)
        log_scale, log_uniform = jnp.log1p(-jax.random.uniform(uniform_key, (2,)))
        log_scale /= 2 * a - tilt
        total = max_sum * jnp.exp(log_scale)
        u = total * jax.random.beta(split_key, a, a)
        v = total - u
        log_ratio = (a - 1) * (jnp.log1p(-u) + jnp.log1p(-v) - log_peak) + tilt * log_scale
        return (jnp.maximum(u, v) > 0.5) | (log_uniform > log_ratio), 1 - u, v

    def attempt(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        key, proposal_key = jax.random.split(carry[0])
        return key, *propose(proposal_key)

    start: tuple[jax.Array, ...] = (key, jnp.array(True), max_sum, max_sum)
    _, _, lam1, lam2 = jax.lax.while_loop(lambda carry: carry[1], attempt, start)
    return lam1, lam2


def decouple(
    out1: ArrayLike, out2: ArrayLike, lam1: ArrayLike, lam2: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Recovers the outputs of two inputs, a and b, from the outputs of two mixtures of them.

    It solves `out_k = lam_k * out_a + (1 - lam_k) * out_b`, for k = 1 and 2.

    Args:
      out1: `[B, ...]` outputs for the mixture with weight `lam1`.
      out2: `[B, ...]` outputs for the mixture with weight `lam2`.
      lam1: the weight of a in the first mixture, as a scalar or `[B]`.
      lam2: the weight of a in the second mixture. It must differ from `lam1`.

    Returns:
      `(out_a, out_b)`, each `[B, ...]`. They are in float32 or wider, because solving amplifies
      rounding errors by `1 / (lam1 - lam2)`.

    Example:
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
    """Predicts with a mixup-trained model by mixing each input and decoupling the outputs.

    Each example draws its own partners and mixing weights.

    Args:
      key: a random key.
      predict: maps inputs to `[B, K]` logits. It should compute in float32.
      images: the `[B, ...]` inputs to classify. uint8 pixels are scaled to [0, 1].
      pool: `[P, ...]` inputs to draw partners from, usually training data. They may also be uint8.
      num_draws: the number of draws to average over.
      concentration: the Beta concentration that the model was trained with.
      margin: the minimum of `lam1 - lam2`. The paper uses none. It is ignored with `pool_logits`.
      pool_logits: the pool's `[P, K]` logits. If given, `lam2` is 0, and each draw costs one
        forward pass instead of two.

    Returns:
      `[B, K]` logits: the mean of the decoupled outputs over the draws.
    """
    checks.integer("num_draws", num_draws, at_least=1)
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
