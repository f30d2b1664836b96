"""Confidence-calibrated adversarial training. Plain PGD training is `augmented(pgd(...))`."""

import jax.numpy as jnp

from calib_jax import attacks
from calib_jax._jax.mixing import mix
from calib_jax._utils import checks
from calib_jax.types import Batch, Context, Method


def ccat(
    *, eps: float = 0.1, num_steps: int = 40, attack_step_size: float = 0.005, power: float = 10.0
) -> Method:
    """Creates confidence-calibrated adversarial training, CCAT (Stutz et al., 2020).

    It attacks half of each batch, and moves those examples' targets towards the uniform
    distribution: `w * target + (1 - w) / K`. The weights w come from
    `calib_jax.attacks.ccat_weights`, and are stored in `batch.extras["label_weights"]`.

    Args:
      eps: the radius of the attack's L-infinity ball.
      num_steps: the number of attack steps.
      attack_step_size: the attack's initial step size.
      power: how quickly w falls as the perturbation grows.

    Returns:
      A `Method`. It needs inputs in [0, 1], and an even batch size on each device.
    """
    checks.number("eps", eps, at_least=0, at_most=1)
    checks.integer("num_steps", num_steps, at_least=1)
    checks.number("attack_step_size", attack_step_size, above=0)
    checks.number("power", power, above=0)

    def prepare(context: Context, batch: Batch) -> Batch:
        num_clean = len(batch.labels) // 2
        attacked = attacks.ccat_attack(
            context.key,
            context.predict,
            batch.inputs[num_clean:],
            batch.labels[num_clean:],
            eps,
            num_steps=num_steps,
            step_size=attack_step_size,
        )
        inputs = jnp.concatenate([batch.inputs[:num_clean], attacked])
        weights = attacks.ccat_weights(inputs, batch.inputs, eps, power=power)
        targets = mix(batch.targets, 1 / context.num_classes, weights)
        return batch.replace(inputs=inputs, targets=targets).with_extras(label_weights=weights)

    return Method(prepare=prepare, needs=("unit_range",), batch_multiple=2)
