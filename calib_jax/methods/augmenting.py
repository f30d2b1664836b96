"""Training on augmented data with fixed labels."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from calib_jax import losses
from calib_jax._utils import checks
from calib_jax.methods.combination import combine
from calib_jax.methods.objectives import label_smoothing
from calib_jax.types import Augmentation, Batch, Context, Info, Method, Stage, forward


def augmented(augmentation: Augmentation, *, smoothing: float = 0.0) -> Method:
    """Creates cross-entropy training on augmented data.

    Args:
      augmentation: the augmentation to apply to every batch. It may change the targets too.
      smoothing: the amount of label smoothing to apply afterwards.

    Returns:
      A `Method`.

    Example:
      >>> from calib_jax import augmentations
      >>> method = augmented(augmentations.augmix(), smoothing=0.02)
    """
    plain = Method(prepare=augmentation.apply, needs=augmentation.needs)
    return combine(plain, label_smoothing(smoothing=smoothing))


def jsd(augmentation: Augmentation, *, weight: float = 12.0) -> Method:
    """Creates training with AugMix's Jensen-Shannon consistency loss.

    The clean batch and two augmented views of it go through the network in one forward pass. The
    loss is the clean batch's cross-entropy plus `weight` times the Jensen-Shannon divergence
    between the three predictions.

    Args:
      augmentation: the augmentation that makes the two views.
      weight: the weight of the divergence.

    Returns:
      A `Method`, which logs the divergence as "penalty".
    """
    checks.number("weight", weight, at_least=0)

    def prepare(context: Context, batch: Batch) -> Batch:
        first, second = (augmentation.apply(context.fold_in(i), batch).inputs for i in range(2))
        return batch.with_extras(first_view=first, second_view=second)

    def loss(context: Context, stages: Sequence[Stage], batch: Batch) -> tuple[jax.Array, Info]:
        views = [batch.inputs, batch.extras["first_view"], batch.extras["second_view"]]
        logits = forward(stages, jnp.concatenate(views)).reshape(len(views), *batch.targets.shape)
        penalty = losses.jensen_shannon(logits)
        total = losses.cross_entropy(logits[0], batch.targets) + weight * penalty
        return total, {"penalty": penalty}

    return Method(prepare=prepare, loss=loss, needs=augmentation.needs)
