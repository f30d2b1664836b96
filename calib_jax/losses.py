"""Losses on a batch: `logits` and `targets` are `[B, K]`, and the result is a scalar."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax import _checks
from calib_jax.errors import InputError

__all__ = ["brier", "cross_entropy", "dca", "focal", "jensen_shannon", "mmce", "smooth_labels"]

_MMCE_KERNEL_WIDTH = 0.4


def cross_entropy(logits: ArrayLike, targets: ArrayLike) -> jax.Array:
    """The mean of `-sum(targets * log softmax(logits))`.

    A class with target 0 adds nothing, even where its logit is `-inf`.
    """
    log_probs, targets = _log_probs_and_targets(logits, targets)
    return -_mean_of_sums(targets * jnp.where(targets == 0, 0, log_probs))


def smooth_labels(targets: ArrayLike, smoothing: ArrayLike) -> jax.Array:
    """`(1 - smoothing) * targets + smoothing / K`."""
    _checks.number_or_array("smoothing", smoothing, at_least=0, at_most=1)
    targets = jnp.asarray(targets)
    return (1 - smoothing) * targets + smoothing / targets.shape[-1]


def focal(logits: ArrayLike, targets: ArrayLike, *, gamma: ArrayLike = 3.0) -> jax.Array:
    """The mean of `-sum(targets * (1 - p) ** gamma * log p)` (Lin et al., 2017)."""
    _checks.number_or_array("gamma", gamma, at_least=0)
    log_probs, targets = _log_probs_and_targets(logits, targets)
    log_probs = jnp.where(targets == 0, 0, log_probs)
    return -_mean_of_sums(targets * _power(-jnp.expm1(log_probs), gamma) * log_probs)


def brier(logits: ArrayLike, targets: ArrayLike) -> jax.Array:
    """The mean of `sum((softmax(logits) - targets) ** 2)`."""
    log_probs, targets = _log_probs_and_targets(logits, targets)
    return _mean_of_sums((jnp.exp(log_probs) - targets) ** 2)


def dca(logits: ArrayLike, labels: ArrayLike, *, axis_name: str | None = None) -> jax.Array:
    """`|mean confidence - accuracy|`, a penalty to add to cross-entropy (Liang et al., 2020).

    With an `axis_name`, it is computed over the batch of all devices.
    """
    confidence, correct = _confidence_and_correct(logits, labels, axis_name)
    return abs(jnp.mean(confidence - correct))


def mmce(logits: ArrayLike, labels: ArrayLike, *, axis_name: str | None = None) -> jax.Array:
    """Weighted MMCE, a penalty to add to cross-entropy (Kumar et al., 2018).

    It is `sqrt(sum_ij u_i u_j exp(-|r_i - r_j| / 0.4))`, where r is the confidence and
    `u = (correct - r) / n`, with n the number of right, or of wrong, examples. With an
    `axis_name`, it is computed over the batch of all devices.
    """
    confidence, correct = _confidence_and_correct(logits, labels, axis_name)
    weights = (correct - confidence) / jnp.where(correct, correct.sum(), (~correct).sum())
    kernel = jnp.exp(-abs(confidence[:, None] - confidence[None]) / _MMCE_KERNEL_WIDTH)
    return _power(jnp.sum(weights[:, None] * kernel * weights[None]), 0.5)


def jensen_shannon(logits: ArrayLike) -> jax.Array:
    """The mean Jensen-Shannon divergence between the V views in `[V, B, K]` logits."""
    log_probs = _log_softmax(logits)
    probs = jnp.exp(log_probs)
    mixture = probs.mean(axis=0, keepdims=True)
    log_mixture = jnp.log(jnp.maximum(mixture, jnp.finfo(probs.dtype).tiny ** 0.25))
    return _mean_of_sums(probs * (jnp.where(probs > 0, log_probs, 0) - log_mixture))


def _log_softmax(logits: ArrayLike) -> jax.Array:
    logits = jnp.asarray(logits)
    return jax.nn.log_softmax(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)))


def _log_probs_and_targets(logits: ArrayLike, targets: ArrayLike) -> tuple[jax.Array, jax.Array]:
    log_probs, targets = _log_softmax(logits), jnp.asarray(targets)
    if log_probs.shape != targets.shape:
        raise InputError(
            f"logits have shape {log_probs.shape} and targets {targets.shape}, but both must be "
            "[batch, classes]. Turn labels into targets with jax.nn.one_hot."
        )
    return log_probs, targets


def _confidence_and_correct(
    logits: ArrayLike, labels: ArrayLike, axis_name: str | None
) -> tuple[jax.Array, jax.Array]:
    log_probs, labels = _log_softmax(logits), jnp.asarray(labels)
    if labels.shape != log_probs.shape[:1]:
        raise InputError(f"labels must be one integer for each example, got shape {labels.shape}.")
    pair = jnp.exp(log_probs.max(axis=-1)), log_probs.argmax(axis=-1) == labels
    return pair if axis_name is None else jax.lax.all_gather(pair, axis_name, tiled=True)


def _mean_of_sums(values: jax.Array) -> jax.Array:
    return values.sum(axis=-1).mean()


def _power(base: jax.Array, exponent: ArrayLike) -> jax.Array:
    """0 where the base is, with a gradient of 0 there instead of NaN."""
    positive = base > 0
    return jnp.where(positive, jnp.where(positive, base, 1) ** exponent, 0)
