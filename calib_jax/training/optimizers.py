"""The optimisers and learning-rate schedules that a config can name."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from calib_jax._utils import checks
from calib_jax.config import user_modules
from calib_jax.config.factories import Registry
from calib_jax.config.sections import (
    AveragingConfig,
    OptimizerConfig,
    ScheduleConfig,
    TrainingConfig,
)
from calib_jax.models import Classifier, from_config
from calib_jax.models.classifier import head_path
from calib_jax.models.network import frozen_parts
from calib_jax.training import averaging


def sgd(
    learning_rate: optax.Schedule,
    *,
    momentum: float = 0.9,
    nesterov: bool = False,
    weight_decay: float = 0.0,
    decay_norm_layers: bool = True,
) -> optax.GradientTransformation:
    """SGD with coupled decay: `weight_decay * parameter` joins each parameter's gradient."""
    _check(momentum, nesterov, weight_decay, decay_norm_layers)
    mask = None if decay_norm_layers else _outside_norm_layers
    return optax.chain(
        optax.add_decayed_weights(weight_decay, mask), optax.sgd(learning_rate, momentum, nesterov)
    )


def adamw(
    learning_rate: optax.Schedule,
    *,
    momentum: float = 0.9,
    nesterov: bool = False,
    weight_decay: float = 0.0,
    decay_norm_layers: bool = True,
) -> optax.GradientTransformation:
    """AdamW with `momentum` as its first beta. `nesterov` belongs to SGD, and has no effect."""
    _check(momentum, nesterov, weight_decay, decay_norm_layers)
    mask = None if decay_norm_layers else _outside_norm_layers
    return optax.adamw(learning_rate, b1=momentum, weight_decay=weight_decay, mask=mask)


def muon(
    learning_rate: optax.Schedule, *, momentum: float = 0.9, weight_decay: float = 0.0
) -> optax.GradientTransformation:
    """Muon (Jordan et al., 2024) for convolutions' kernels, and Adam for the other parameters.

    Muon's updates are scaled to the size of Adam's, so one rate serves both. Only kernels decay.
    """
    _check(momentum, False, weight_decay, False)
    as_matrix = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)

    def matrices(params: Any) -> Any:
        return jax.tree.map(lambda x: as_matrix if x.ndim == 4 else None, params)

    return optax.chain(
        optax.contrib.muon(
            1.0, beta=momentum, muon_weight_dimension_numbers=matrices, consistent_rms=0.2
        ),
        optax.add_decayed_weights(-weight_decay, lambda p: jax.tree.map(lambda x: x.ndim > 1, p)),
        optax.scale_by_schedule(learning_rate),
    )


OPTIMIZERS = Registry(
    built_in={"sgd": sgd, "adamw": adamw, "muon": muon}, product=optax.GradientTransformation
)
_USER_SCHEDULES = Registry(built_in={}, product=Callable)  # type: ignore[arg-type]


def build_optimizer(
    section: OptimizerConfig, schedule: optax.Schedule
) -> optax.GradientTransformation:
    supplied = {"learning_rate": schedule}
    return OPTIMIZERS.build("optimizer", section.name, section.arguments, supplied=supplied)


def for_fine_tuning(
    optimizer: optax.GradientTransformation,
    backbone_rate_factor: float,
    model: nn.Module,
    input_shape: list[int],
) -> optax.GradientTransformation:
    """Makes an optimiser skip frozen stages, and move the backbone more slowly than the head."""
    frozen, factor = frozen_parts(model), backbone_rate_factor
    if not frozen and factor == 1:
        return optimizer
    shapes = from_config.variable_shapes(Classifier(model), input_shape)
    paths = {tuple(path) for path, _ in jax.tree.leaves_with_path(shapes["params"])}

    def mask(is_chosen: Callable[[tuple[str, ...]], bool]) -> Callable[[Any], Any]:
        """The optimiser is also given a method's own parameters, and none of those is chosen."""
        return lambda tree: jax.tree.map_with_path(
            lambda path, _: path in paths and is_chosen(tuple(x.key for x in path)), tree
        )

    if factor != 1:
        head = head_path(model, shapes, input_shape, "optimizer.backbone_rate_factor")
        in_backbone = mask(lambda path: path[: len(head)] != head)
        optimizer = optax.chain(optimizer, optax.masked(optax.scale(factor), in_backbone))
    if not frozen:
        return optimizer
    # Nothing reads a frozen stage's gradient, so the compiler never computes it.
    is_frozen = mask(lambda path: path[0] in frozen)
    return optax.partition(
        {"trained": optimizer, "frozen": optax.set_to_zero()},
        lambda tree: jax.tree.map(lambda x: "frozen" if x else "trained", is_frozen(tree)),
    )


def build_schedule(
    section: ScheduleConfig,
    config: TrainingConfig,
    swa: AveragingConfig,
    peak: float,
    steps_per_epoch: int,
) -> optax.Schedule:
    """`peak` is the optimiser's learning rate, before it is scaled to the batch."""
    if section.reference_batch_size:
        peak *= config.batch_size / section.reference_batch_size
    num_steps = config.num_epochs * steps_per_epoch
    warmup_steps = round(section.warmup_epochs * steps_per_epoch)

    def built_in(step: jax.Array) -> jax.Array:
        """A linear warm-up to the peak, then a cosine to 0, or drops at fractions of the run."""
        rate = peak * jnp.minimum((step + 1) / max(warmup_steps, 1), 1)
        if section.name == "cosine":
            progress = jnp.clip((step - warmup_steps) / max(num_steps - warmup_steps, 1), 0, 1)
            return rate * (1 + jnp.cos(jnp.pi * progress)) / 2
        if section.name == "step":
            num_drops = sum(step >= round(f * num_steps) for f in section.decay_fractions)
            return rate * section.decay_factor**num_drops
        return rate

    schedule: Callable[..., Any] = built_in
    if user_modules.is_reference(name := section.name):
        offered = {
            "learning_rate": peak,
            "num_steps": num_steps,
            "warmup_steps": warmup_steps,
            "decay_fractions": section.decay_fractions,
            "decay_factor": section.decay_factor,
            "steps_per_epoch": steps_per_epoch,
        }
        schedule = _USER_SCHEDULES.build("schedule", name, section.arguments, offered=offered)
    if swa.name != "swa" or swa.rate_factor is None:
        return schedule
    start = averaging.epochs_before_swa(swa, config.num_epochs) * steps_per_epoch
    swa_rate = swa.rate_factor * peak

    def with_swa_rate(step: jax.Array) -> jax.Array:
        """Follows the schedule down to SWA's rate, and holds that rate from the step `start`."""
        rate = schedule(step)
        before = jnp.where(step < warmup_steps, rate, jnp.maximum(rate, swa_rate))
        return jnp.where(step < start, before, swa_rate)

    return with_swa_rate


def _outside_norm_layers(params: Any, in_norm_layer: bool = False) -> Any:
    """Flax's normalisation layers are those with a `scale`."""
    if not isinstance(params, dict):
        return not in_norm_layer
    return {name: _outside_norm_layers(x, "scale" in params) for name, x in params.items()}


def _check(momentum: float, nesterov: bool, weight_decay: float, decay_norm_layers: bool) -> None:
    checks.number("momentum", momentum, at_least=0, below=1)
    checks.boolean("nesterov", nesterov)
    checks.number("weight_decay", weight_decay, at_least=0)
    checks.boolean("decay_norm_layers", decay_norm_layers)
