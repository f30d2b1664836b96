"""The maths of AutoLabel, which learns soft labels for augmented data.

AutoLabel keeps a table with one confidence for each bucket of augmentation strength. The table
starts as `jnp.ones(num_buckets)`, and is updated from the calibration on validation data. See Qin,
Wang, Lakshminarayanan, Chi and Beutel, "What Are Effective Labels for Augmented Data?"
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.types import require_class_indices

__all__ = ["soft_labels", "update_table"]


def soft_labels(
    table: ArrayLike,
    buckets: ArrayLike,
    labels: ArrayLike,
    num_classes: int,
    *,
    minor_labels: ArrayLike | None = None,
    minor_weights: ArrayLike | None = None,
) -> jax.Array:
    """Makes soft targets: the label gets `c = table[bucket]`, and the other classes split `1 - c`.

    For mixup, also pass the partner's label and its weight g. The partner's class then gets
    `min(1 - c, c * g / (1 - g))`, or `1 - c` if there are two classes, and the other classes split
    the remainder equally.

    Args:
      table: `[num_buckets]` confidences.
      buckets: `[B]` bucket indices, or a scalar. An index outside the table gives NaN.
      labels: `[B]` integer classes.
      num_classes: the number of classes, K.
      minor_labels: for mixup, the partners' `[B]` classes.
      minor_weights: for mixup, the partners' weights, as `[B]` or a scalar. Each is at most 0.5.

    Returns:
      `[B, K]` target distributions.

    Example:
      >>> soft_labels([1.0, 0.5], buckets=[0, 1], labels=[2, 0], num_classes=3).tolist()
      [[0.0, 0.0, 1.0], [0.5, 0.25, 0.25]]
    """
    checks.integer("num_classes", num_classes, at_least=2)
    if (minor_labels is None) != (minor_weights is None):
        raise InputError("Pass both minor_labels and minor_weights, or neither.")
    require_class_indices(labels, num_classes)
    labels = jnp.asarray(labels)
    entries = jnp.asarray(table, float).at[jnp.broadcast_to(jnp.asarray(buckets), labels.shape)]
    confidence = entries.get(mode="fill", wrap_negative_indices=False)[..., None]
    is_label = jax.nn.one_hot(labels, num_classes)
    targets, rest, others = confidence * is_label, 1 - confidence, 1 - is_label
    if minor_labels is not None:
        weight = jnp.broadcast_to(jnp.asarray(minor_weights), labels.shape)[..., None]
        minor = rest if num_classes == 2 else jnp.minimum(rest, confidence * weight / (1 - weight))
        is_minor = jax.nn.one_hot(jnp.asarray(minor_labels), num_classes)
        targets, rest, others = targets + minor * is_minor, rest - minor, others * (1 - is_minor)
    return targets + rest * others / jnp.maximum(others.sum(axis=-1, keepdims=True), 1)


def update_table(
    table: ArrayLike,
    *,
    accuracy: ArrayLike,
    confidence: ArrayLike,
    ece: ArrayLike,
    step_size: ArrayLike,
) -> jax.Array:
    """Lowers the entries where the model is overconfident, and raises them where underconfident.

    The update is `clip(table - step_size * ece * sign(confidence - accuracy), accuracy, 1)`. Each
    bucket is measured on validation data that is augmented at that bucket's strengths.

    Args:
      table: `[num_buckets]` confidences.
      accuracy: `[num_buckets]` accuracies, as fractions.
      confidence: `[num_buckets]` mean confidences.
      ece: `[num_buckets]` expected calibration errors, as fractions.
      step_size: the size of the update, which the paper calls alpha.

    Returns:
      The new `[num_buckets]` table. A bucket whose measurements are NaN, as they are if it was
      empty, keeps its entry.

    Example:
      >>> new = update_table(1.0, accuracy=0.8, confidence=0.9, ece=0.1, step_size=0.5)
      >>> round(float(new), 6)
      0.95
    """
    checks.number_or_array("step_size", step_size, at_least=0)
    table, accuracy, confidence, ece = map(jnp.asarray, (table, accuracy, confidence, ece))
    updated = jnp.clip(table - step_size * ece * jnp.sign(confidence - accuracy), accuracy, 1)
    return jnp.where(jnp.isnan(updated), table, updated)
