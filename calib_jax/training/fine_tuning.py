"""Makes any optimiser skip frozen stages, and move the backbone more slowly than the head."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import optax

from calib_jax.models import Classifier, from_config
from calib_jax.models.classifier import head_path
from calib_jax.models.network import frozen_parts


def for_fine_tuning(
    optimizer: optax.GradientTransformation,
    backbone_rate_factor: float,
    model: nn.Module,
    input_shape: list[int],
) -> optax.GradientTransformation:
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
