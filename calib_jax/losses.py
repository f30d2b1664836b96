"""Loss functions. Each reduces a batch of `[B, K]` logits to a scalar."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax._utils import checks
from calib_jax.errors import InputError

__all__ = ["brier", "cross_entropy", "dca", "focal", "jensen_shannon", "mmce", "smooth_labels"]

_MMCE_KERNEL_WIDTH = 0.4


def cross_entropy(logits: ArrayLike, targets: ArrayLike) -> jax.Array:
    """Computes the mean cross-entropy, `-sum(targets * log_softmax(logits))`.

    A class whose target is 0 contributes nothing, even if its logit is `-inf`.

    Args:
      logits: `[B, K]` logits.
      targets: `[B, K]` target distributions, such as one-hot labels.

    Returns:
      The scalar mean over the batch.

    Example:
      >>> round(float(cross_entropy([[0.0, 0.0]], [[1.0, 0.0]])), 4)
      0.6931
    """
    log_probs, targets = _log_probs_and_targets(logits, targets)
    return -_mean_of_sums(targets * jnp.where(targets == 0, 0, log_probs))


def smooth_labels(targets: ArrayLike, smoothing: ArrayLike) -> jax.Array:
    """Applies label smoothing: `(1 - smoothing) * targets + smoothing / K`.

    Args:
      targets: `[B, K]` target distributions, such as one-hot labels.
      smoothing: the weight of the uniform distribution, from 0 to 1.

    Returns:
      `[B, K]` smoothed targets.

    Example:
      >>> smooth_labels([[1.0, 0.0]], 0.5).tolist()
      [[0.75, 0.25]]
    """
    checks.number_or_array("smoothing", smoothing, at_least=0, at_most=1)
    targets = jnp.asarray(targets)
    return (1 - smoothing) * targets + smoothing / targets.shape[-1]


def focal(logits: ArrayLike, targets: ArrayLike, *, gamma: ArrayLike = 3.0) -> jax.Array:
    """Computes the focal loss, `-sum(targets * (1 - p) ** gamma * log(p))` (Lin et al., 2017).

    Args:
      logits: `[B, K]` logits.
      targets: `[B, K]` target distributions, such as one-hot labels.
      gamma: how strongly to down-weight well-classified examples. 0 gives cross-entropy.

    Returns:
      The scalar mean over the batch.
    """
    checks.number_or_array("gamma", gamma, at_least=0)
    log_probs, targets = _log_probs_and_targets(logits, targets)
    log_probs = jnp.where(targets == 0, 0, log_probs)
    return -_mean_of_sums(targets * _safe_power(-jnp.expm1(log_probs), gamma) * log_probs)


def brier(logits: ArrayLike, targets: ArrayLike) -> jax.Array:
    """Computes the Brier loss, `sum((softmax(logits) - targets) ** 2)`.

    Args:
      logits: `[B, K]` logits.
      targets: `[B, K]` target distributions, such as one-hot labels.

    Returns:
      The scalar mean over the batch.
    """
    log_probs, targets = _log_probs_and_targets(logits, targets)
    return _mean_of_sums((jnp.exp(log_probs) - targets) ** 2)


def dca(logits: ArrayLike, labels: ArrayLike, *, axis_name: str | None = None) -> jax.Array:
    """Computes the DCA penalty, `|mean confidence - accuracy|` (Liang et al., 2020).

    Args:
      logits: `[B, K]` logits.
      labels: `[B]` integer classes.
      axis_name: the name of the axis over devices. If given, the loss is computed over the global
        batch, gathered from all devices.

    Returns:
      A scalar, to add to cross-entropy.
    """
    confidence, correct = _confidence_and_correct(logits, labels, axis_name)
    return abs(jnp.mean(confidence - correct))


def mmce(logits: ArrayLike, labels: ArrayLike, *, axis_name: str | None = None) -> jax.Array:
    """Computes the weighted maximum mean calibration error, MMCE (Kumar et al., 2018).

    It is `sqrt(sum_ij u_i u_j exp(-|r_i - r_j| / 0.4))`, where r is the confidence and
    `u = (correct - r) / n`. For a correct prediction, n is the number of correct predictions, and
    for a wrong one it is the number of wrong ones.

    Args:
      logits: `[B, K]` logits.
      labels: `[B]` integer classes.
      axis_name: the name of the axis over devices. If given, the loss is computed over the global
        batch, gathered from all devices.

    Returns:
      A scalar, to add to cross-entropy.
    """
    confidence, correct = _confidence_and_correct(logits, labels, axis_name)
    weights = (correct - confidence) / jnp.where(correct, correct.sum(), (~correct).sum())
    kernel = jnp.exp(-abs(confidence[:, None] - confidence[None]) / _MMCE_KERNEL_WIDTH)
    return _safe_power(jnp.sum(weights[:, None] * kernel * weights[None]), 0.5)


def jensen_shannon(logits: ArrayLike) -> jax.Array:
    """Computes the Jensen-Shannon divergence between the predictions for several views.

    Args:
      logits: `[V, B, K]` logits for V views, such as augmentations, of each example.

    Returns:
      The scalar mean over the batch.
    """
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


def _safe_power(base: jax.Array, exponent: ArrayLike) -> jax.Array:
    """Computes `base ** exponent`. Where the base is 0, the value and gradient are 0, not NaN."""
    positive = base > 0
    return jnp.where(positive, jnp.where(positive, base, 1) ** exponent, 0)
