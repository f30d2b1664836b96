"""Training on augmented data with fixed labels."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from calib_jax import _checks, losses
from calib_jax.methods.combination import combine
from calib_jax.methods.objectives import label_smoothing
from calib_jax.types import Augmentation, Batch, Context, Info, Method, Stage, forward


def augmented(augmentation: Augmentation, *, smoothing: float = 0.0) -> Method:
    """Cross-entropy on augmented data, with the targets it leaves, optionally smoothed."""
    plain = Method(prepare=augmentation.apply, needs=augmentation.needs)
    return combine(plain, label_smoothing(smoothing=smoothing))


def jsd(augmentation: Augmentation, *, weight: float = 12.0) -> Method:
    """AugMix's consistency loss, over the clean view and two augmented ones in one pass.

    It is cross-entropy on the clean view plus `weight` times their Jensen-Shannon divergence.
    """
    _checks.number("weight", weight, at_least=0)

    def prepare(context: Context, batch: Batch) -> Batch:
        first, second = (augmentation.apply(context.fold_in(i), batch).inputs for i in range(2))
        return batch.with_extras(first_view=first, second_view=second)

    def loss(context: Context, stages: Sequence[Stage], batch: Batch) -> tuple[jax.Array, Info]:
        views = [batch.inputs, batch.extras["first_view"], batch.extras["second_view"]]
        logits = forward(stages, jnp.concatenate(views)).reshape(len(views), *batch.targets.shape)
        penalty = losses.jensen_shannon(logits)
        return losses.cross_entropy(logits[0], batch.targets) + weight * penalty, {
            "penalty": penalty
        }

    return Method(prepare=prepare, loss=loss, needs=augmentation.needs)
