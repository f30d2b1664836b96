"""Metrics that are the mean of a score for each row."""

import numpy as np

from calib_jax.metrics.arrays import Array, namespace, widen
from calib_jax.metrics.outcomes import top_label
from calib_jax.metrics.rows import pick, read


def accuracy(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the fraction of rows whose most probable class is the label.

    If several classes tie, the first of them is the prediction.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A scalar from 0 to 1.

    Example:
      >>> float(accuracy([[0.75, 0.25], [0.875, 0.125]], [0, 1]))
      0.5
    """
    return top_label(probs, labels, mask=mask, weights=weights).accuracy()


def mean_confidence(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the mean of each row's highest probability.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes. They are validated, but don't affect the result.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A scalar from 0 to 1. For a calibrated model it is close to the accuracy.
    """
    return top_label(probs, labels, mask=mask, weights=weights).mean_confidence()


def nll(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the negative log-likelihood (log loss): the mean of `-log p[label]`.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A scalar, in nats. It is infinite if any label has probability 0.
    """
    rows = read(nll_of_rows, "probs", probs, labels, mask, weights=weights)
    return rows.mean(rows.values[0])


def nll_from_logits(
    logits: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the `nll` of `softmax(logits)` in log space, so that nothing underflows.

    Args:
      logits: `[N, K]` logits.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A scalar, in nats.
    """
    rows = read(nll_of_logit_rows, "logits", logits, labels, mask, weights=weights)
    return rows.mean(rows.values[0])


def brier(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the Brier score: the mean of `sum((p - one_hot(label)) ** 2)`.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A scalar from 0 to 2. Lower is better.

    Example:
      >>> float(brier([[0.75, 0.25]], [0]))
      0.125
    """
    rows = read(brier_of_rows, "probs", probs, labels, mask, weights=weights)
    return rows.mean(rows.values[0])


def nll_of_rows(probs: Array, labels: Array) -> tuple[Array]:
    return (-namespace(probs).log(widen(pick(probs, labels))),)


def nll_of_logit_rows(logits: Array, labels: Array) -> tuple[Array]:
    xp = namespace(logits)
    shifted = widen(logits) - widen(logits.max(axis=1, keepdims=True))
    return (xp.log(xp.exp(shifted).sum(axis=1)) - pick(shifted, labels),)


def brier_of_rows(probs: Array, labels: Array) -> tuple[Array]:
    probs = widen(probs)
    # On an accelerator, JAX's einsum is a matrix product, which rounds to bfloat16 or TF32.
    squares = np.einsum("nk,nk->n", probs, probs) if namespace(probs) is np else (probs**2).sum(1)
    return (squares - 2 * pick(probs, labels) + 1,)
