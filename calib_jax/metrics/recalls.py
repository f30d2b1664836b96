"""Accuracy within each true class."""

from calib_jax.metrics.arrays import Array, max_and_argmax, namespace, ratio, segment_sum
from calib_jax.metrics.rows import as_array, read


def recall_by_class(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the fraction of each class's rows that are predicted as that class.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      `[K]` recalls, with NaN for a class that has no rows.

    Example:
      >>> recall_by_class([[0.9, 0.1], [0.6, 0.4], [0.3, 0.7]], [0, 1, 1]).tolist()
      [1.0, 0.5]
    """
    rows = read(_labels_and_correct, "probs", probs, labels, mask, weights=weights)
    (labels, correct), size = rows.values, as_array(probs).shape[1]
    found, total = (segment_sum(x, labels, size) for x in (rows.counts * correct, rows.counts))
    return rows.result(ratio(found, total))


def balanced_accuracy(
    probs: Array, labels: Array, *, mask: Array | None = None, weights: Array | None = None
) -> Array:
    """Computes the mean recall of the classes that occur, so that a rare class counts in full.

    Args:
      probs: `[N, K]` probabilities.
      labels: `[N]` integer classes.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      A scalar from 0 to 1.
    """
    recalls = recall_by_class(probs, labels, mask=mask, weights=weights)
    return namespace(recalls).nanmean(recalls)


def _labels_and_correct(probs: Array, labels: Array) -> tuple[Array, Array]:
    return labels, max_and_argmax(probs)[1] == labels
