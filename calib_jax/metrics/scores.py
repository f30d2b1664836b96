"""Metrics that are a mean over rows."""

from calib_jax.metrics.arrays import Array, namespace, widen
from calib_jax.metrics.outcomes import top_label
from calib_jax.metrics.rows import pick, read


def accuracy(probs: Array, labels: Array, *, mask: Array | None = None) -> Array:
    """The share of rows whose most probable class is the label. The first class wins a tie."""
    return top_label(probs, labels, mask=mask).accuracy()


def mean_confidence(probs: Array, labels: Array, *, mask: Array | None = None) -> Array:
    """The mean top probability."""
    return top_label(probs, labels, mask=mask).mean_confidence()


def nll(probs: Array, labels: Array, *, mask: Array | None = None) -> Array:
    """The mean of `-log p[label]`: infinite if a label has probability 0."""
    rows = read(nll_of_rows, "probs", probs, labels, mask)
    return rows.mean(rows.values[0])


def nll_from_logits(logits: Array, labels: Array, *, mask: Array | None = None) -> Array:
    """`nll` of `softmax(logits)`, with no probability that could underflow."""
    rows = read(nll_of_logit_rows, "logits", logits, labels, mask)
    return rows.mean(rows.values[0])


def brier(probs: Array, labels: Array, *, mask: Array | None = None) -> Array:
    """The mean of `sum((p - one_hot(label)) ** 2)`, from 0 to 2."""
    rows = read(brier_of_rows, "probs", probs, labels, mask)
    return rows.mean(rows.values[0])


def nll_of_rows(probs: Array, labels: Array) -> tuple[Array]:
    return (-namespace(probs).log(widen(pick(probs, labels))),)


def nll_of_logit_rows(logits: Array, labels: Array) -> tuple[Array]:
    xp = namespace(logits)
    shifted = widen(logits) - widen(logits.max(axis=1, keepdims=True))
    return (xp.log(xp.exp(shifted).sum(axis=1)) - pick(shifted, labels),)


def brier_of_rows(probs: Array, labels: Array) -> tuple[Array]:
    probs = widen(probs)
    return (namespace(probs).einsum("nk,nk->n", probs, probs) - 2 * pick(probs, labels) + 1,)
