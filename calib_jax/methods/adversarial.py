"""Confidence-calibrated adversarial training. Plain PGD training is `augmented(pgd(...))`."""

import jax.numpy as jnp

from calib_jax import _checks, attacks
from calib_jax._mixing import mix
from calib_jax.types import Batch, Context, Method


def ccat(
    *, eps: float = 0.1, num_steps: int = 40, attack_step_size: float = 0.005, power: float = 10.0
) -> Method:
    """CCAT (Stutz et al., 2020): attacks half of each batch, and makes those targets more uniform.

    A target is `w * target + (1 - w) / K`, with w from `calib_jax.attacks.ccat_weights`, which
    `extras["label_weights"]` keeps. `num_steps` is the attack's too.
    """
    _checks.number("eps", eps, at_least=0, at_most=1)
    _checks.integer("num_steps", num_steps, at_least=1)
    _checks.number("attack_step_size", attack_step_size, above=0)
    _checks.number("power", power, above=0)

    def prepare(context: Context, batch: Batch) -> Batch:
        clean = len(batch.labels) // 2
        attacked = attacks.ccat_attack(
            context.key,
            context.predict,
            batch.inputs[clean:],
            batch.labels[clean:],
            eps,
            num_steps=num_steps,
            step_size=attack_step_size,
        )
        inputs = jnp.concatenate([batch.inputs[:clean], attacked])
        weights = attacks.ccat_weights(inputs, batch.inputs, eps, power=power)
        targets = mix(batch.targets, 1 / context.num_classes, weights)
        return batch.replace(inputs=inputs, targets=targets).with_extras(label_weights=weights)

    return Method(prepare=prepare, needs=("unit_range",), batch_multiple=2)
