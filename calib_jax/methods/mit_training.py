"""Mixup Inference in Training as a `Method`."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import jax

from calib_jax import _checks
from calib_jax._mixing import mix, random_partners
from calib_jax.errors import InputError
from calib_jax.losses import cross_entropy
from calib_jax.mit import decouple, sample_lambdas
from calib_jax.types import Batch, Context, Info, Method, Stage

# Decoupling multiplies rounding by up to 1 / margin. Below this, it is unstable in bfloat16.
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
    """Passes two mixtures of each pair through the network, and scores the decoupled outputs.

    Args:
      concentration: of the Beta distribution that the lambdas come from.
      margin: the least `lam1 - lam2`. Below 0.25 the network runs at full matmul precision, and
        a config refuses bfloat16.
      every_stage: mix and decouple around each stage, with fresh lambdas (MIT-A), instead of once
        around the network (MIT-L).
      pairing: "permutation" pairs the batch with a shuffle of itself, as the paper does. "halves"
        is ours: it pairs the batch's two halves, so a step costs one pass instead of two.
    """
    _checks.number("concentration", concentration, above=0)
    _checks.number("margin", margin, at_least=0, below=1)
    _checks.boolean("every_stage", every_stage)
    _checks.choice("pairing", pairing, ("permutation", "halves"))
    needs_float32 = margin < _LOW_PRECISION_MARGIN
    sample = jax.vmap(functools.partial(sample_lambdas, concentration=concentration, margin=margin))

    def loss(context: Context, stages: Sequence[Stage], batch: Batch) -> tuple[jax.Array, Info]:
        partner_key, dropout_key = jax.random.split(context.key)
        first, second = _pairs(partner_key, batch, pairing)
        out1, out2 = first.inputs, second.inputs
        held: Sequence[Any] = (1.0, 0.0)  # the lambdas at which the two are mixed
        # Both passes get the same key for a stage, and so the same dropout mask.
        keyed = list(zip(stages, jax.random.split(dropout_key, len(stages)), strict=True))
        spans = [[stage] for stage in keyed] if every_stage else [keyed]
        lambdas = sample(jax.random.split(context.shared_key, len(spans)))
        with jax.default_matmul_precision("highest") if needs_float32 else contextlib.nullcontext():
            for span, *fresh in zip(spans, *lambdas, strict=True):
                (out1, out2), held = _remix(out1, out2, held, fresh), fresh
                for stage, key in span:
                    out1, out2 = stage(out1, key), stage(out2, key)
        a, b = decouple(out1, out2, *held)
        return (cross_entropy(a, first.targets) + cross_entropy(b, second.targets)) / 2, {}

    batch_multiple = 2 if pairing == "halves" else 1
    return Method(
        loss=loss,
        batch_multiple=batch_multiple,
        needs_float32=needs_float32,
        warning_without_stages=_WITHOUT_STAGES if every_stage else "",
    )


def _remix(
    out1: jax.Array, out2: jax.Array, held: Sequence[Any], fresh: Sequence[Any]
) -> list[jax.Array]:
    """Decouples and mixes again as one linear map, so that the features are read once."""
    lam1, lam2 = held
    return [mix(out1, out2, (lam - lam2) / (lam1 - lam2)) for lam in fresh]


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
