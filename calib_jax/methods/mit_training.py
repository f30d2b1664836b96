"""Mixup Inference in Training as a `Method`."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import jax

from calib_jax._jax.mixing import mix, random_partners
from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.losses import cross_entropy
from calib_jax.mit import decouple, sample_lambdas
from calib_jax.types import Batch, Context, Info, Method, Stage

# Decoupling amplifies rounding errors by up to 1 / margin. Below this, bfloat16 is unstable.
_LOW_PRECISION_MARGIN = 0.25
_WITHOUT_STAGES = (
    "MIT-A mixes around each stage of the network, but this network has no stages, so the run "
    "trains MIT-L. Give the module a `stages` list, or set method.every_stage to False."
)


def mit(
    *,
    concentration: float = 1.0,
    margin: float = 0.5,
    every_stage: bool = True,
    pairing: str = "permutation",
) -> Method:
    """Creates Mixup Inference in Training (MIT).

    Two mixtures of each pair of examples go through the network. Their outputs are decoupled into
    an output for each example, which is trained against that example's own, unmixed target.

    Args:
      concentration: the mixing weights are drawn from `Beta(concentration, concentration)`.
      margin: the minimum difference between the two mixing weights. Below 0.25, the network runs at
        full matmul precision, and a config that asks for bfloat16 is refused.
      every_stage: whether to mix and decouple around each stage of the network with new weights
        (MIT-A), instead of once around the whole network (MIT-L).
      pairing: "permutation", as in the paper, pairs the batch with a shuffled copy of itself.
        "halves", our variant, pairs the batch's two halves, so a step costs one pass instead of
        two. It needs an even batch size on each device.

    Returns:
      A `Method`.
    """
    checks.number("concentration", concentration, above=0)
    checks.number("margin", margin, at_least=0, below=1)
    checks.boolean("every_stage", every_stage)
    checks.choice("pairing", pairing, ("permutation", "halves"))
    needs_float32 = margin < _LOW_PRECISION_MARGIN
    sample = jax.vmap(functools.partial(sample_lambdas, concentration=concentration, margin=margin))

    def loss(context: Context, stages: Sequence[Stage], batch: Batch) -> tuple[jax.Array, Info]:
        partner_key, dropout_key = jax.random.split(context.key)
        first, second = _pairs(partner_key, batch, pairing)
        out1, out2 = first.inputs, second.inputs
        current_lambdas: Sequence[Any] = (1.0, 0.0)  # at first, the two are unmixed
        # Both passes get the same key for a stage, and so the same dropout mask.
        keyed = list(zip(stages, jax.random.split(dropout_key, len(stages)), strict=True))
        spans = [[stage] for stage in keyed] if every_stage else [keyed]
        lambdas = sample(jax.random.split(context.shared_key, len(spans)))
        with jax.default_matmul_precision("highest") if needs_float32 else contextlib.nullcontext():
            for span, *new_lambdas in zip(spans, *lambdas, strict=True):
                out1, out2 = _remix(out1, out2, current_lambdas, new_lambdas)
                current_lambdas = new_lambdas
                for stage, key in span:
                    out1, out2 = stage(out1, key), stage(out2, key)
        a, b = decouple(out1, out2, *current_lambdas)
        return (cross_entropy(a, first.targets) + cross_entropy(b, second.targets)) / 2, {}

    return Method(
        loss=loss,
        batch_multiple=2 if pairing == "halves" else 1,
        needs_float32=needs_float32,
        warning_without_stages=_WITHOUT_STAGES if every_stage else "",
    )


def _remix(
    out1: jax.Array, out2: jax.Array, current_lambdas: Sequence[Any], new_lambdas: Sequence[Any]
) -> list[jax.Array]:
    """Decouples and mixes again in a single linear map, so that the features are read only once."""
    lam1, lam2 = current_lambdas
    return [mix(out1, out2, (lam - lam2) / (lam1 - lam2)) for lam in new_lambdas]


def _pairs(key: jax.Array, batch: Batch, pairing: str) -> tuple[Batch, Batch]:
    def rows(index: slice | jax.Array) -> Batch:
        return batch.replace(inputs=batch.inputs[index], targets=batch.targets[index])

    if pairing == "permutation":
        return batch, rows(random_partners(key, batch.mask))
    half, odd = divmod(len(batch.labels), 2)
    if odd:
        raise InputError(
            f'pairing="halves" needs an even batch on each device, got {2 * half + 1}.'
        )
    return rows(slice(half)), rows(slice(half, None))
