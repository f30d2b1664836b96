"""Losses on a batch: `logits` and `targets` are `[B, K]`, and the result is a scalar."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax.errors import InputError

__all__ = ["cross_entropy"]


def cross_entropy(logits: ArrayLike, targets: ArrayLike) -> jax.Array:
    """The mean of `-sum(targets * log softmax(logits))`.

    A class with target 0 adds nothing, even where its logit is `-inf`.
    """
    log_probs, targets = _log_probs_and_targets(logits, targets)
    return -jnp.mean(jnp.sum(targets * jnp.where(targets == 0, 0, log_probs), axis=-1))


def _log_probs_and_targets(logits: ArrayLike, targets: ArrayLike) -> tuple[jax.Array, jax.Array]:
    logits, targets = jnp.asarray(logits), jnp.asarray(targets)
    if logits.shape != targets.shape:
        raise InputError(
            f"logits have shape {logits.shape} and targets {targets.shape}, but both must be "
            "[batch, classes]. Turn labels into targets with jax.nn.one_hot."
        )
    return jax.nn.log_softmax(logits.astype(jnp.promote_types(logits.dtype, jnp.float32))), targets
