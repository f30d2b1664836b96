"""Mixup, the MIT paper's four ablations of it, and RegMixup."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from calib_jax import augmentations, losses
from calib_jax._jax.mixing import mix
from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.types import Batch, Context, DataInfo, Info, Method, Stage, forward


def mixup(*, concentration: float = 1.0, ablation: str | None = None) -> Method:
    """Creates mixup training, with one mixing weight for each batch, reflected into [0.5, 1].

    Args:
      concentration: the weight is drawn from `Beta(concentration, concentration)`.
      ablation: None for standard mixup, or one of the MIT paper's ablations. "to" mixes only the
        targets, and "io" only the inputs. "sc" mixes each input with another of the same class.
        "dt" uses no partner: it mixes inputs and targets with their training-set means, at the mean
        weight.

    Returns:
      A `Method`.
    """
    apply = augmentations.mixup(concentration=concentration).apply
    if ablation is None:
        return Method(prepare=apply)

    def targets_only(context: Context, batch: Batch) -> Batch:
        return batch.replace(targets=apply(context, batch).targets)

    def inputs_only(context: Context, batch: Batch) -> Batch:
        return batch.replace(inputs=apply(context, batch).inputs)

    def same_class(context: Context, batch: Batch) -> Batch:
        if "partner" not in batch.extras:
            raise InputError("SC needs batch.extras['partner']: an input of each example's class.")
        partner_weights = apply(context, batch).extras["minor_weights"]
        return batch.replace(inputs=mix(batch.extras["partner"], batch.inputs, partner_weights))

    ablations = {
        "dt": _towards_the_means(concentration),
        "to": Method(prepare=targets_only),
        "sc": Method(prepare=same_class, needs=("partner",)),
        "io": Method(prepare=inputs_only),
    }
    checks.choice("ablation", ablation, ablations)
    return ablations[ablation]


def regmixup(*, concentration: float = 10.0) -> Method:
    """Creates RegMixup (Pinto et al., 2022), which trains on each batch and on its mixup.

    Both go through the network in one forward pass, and the loss is their mean cross-entropy.

    Args:
      concentration: the mixing weight is drawn from `Beta(concentration, concentration)`.

    Returns:
      A `Method`. Combined with an augmentation, it mixes the augmented batch.
    """
    apply = augmentations.mixup(concentration=concentration).apply

    def loss(context: Context, stages: Sequence[Stage], batch: Batch) -> tuple[jax.Array, Info]:
        mixed = apply(context, batch)
        logits = forward(stages, jnp.concatenate([batch.inputs, mixed.inputs]))
        return losses.cross_entropy(logits, jnp.concatenate([batch.targets, mixed.targets])), {}

    return Method(loss=loss)


def _towards_the_means(concentration: float) -> Method:
    # The mean of max(lambda, 1 - lambda).
    gamma_ratio = math.exp(math.lgamma(concentration + 0.5) - math.lgamma(concentration + 1))
    mean_lambda = 0.5 + gamma_ratio / (2 * math.sqrt(math.pi))

    def init(data_info: DataInfo) -> tuple[jax.Array, jax.Array]:
        if data_info.mean_image is None or data_info.mean_label is None:
            raise InputError("DT needs the mean_image and mean_label of its DataInfo.")
        return jnp.asarray(data_info.mean_image)[None], jnp.asarray(data_info.mean_label)[None]

    def prepare(context: Context, batch: Batch) -> Batch:
        mean_image, mean_label = context.state
        return batch.replace(
            inputs=mix(batch.inputs, mean_image, mean_lambda),
            targets=mix(batch.targets, mean_label, mean_lambda),
        )

    return Method(init=init, prepare=prepare, needs=("mean_image", "mean_label"))
