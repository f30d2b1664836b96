"""Training on clean data: cross-entropy, and the losses that the MIT paper compares with."""

from collections.abc import Callable, Sequence

import jax

from calib_jax import _checks, losses
from calib_jax.types import Batch, Context, Info, Method, Stage, forward


def erm() -> Method:
    """Cross-entropy on the data as it comes."""
    return Method()


def label_smoothing(*, smoothing: float = 0.05) -> Method:
    """Moves a share `smoothing` of each target to the uniform distribution."""
    _checks.number("smoothing", smoothing, at_least=0, below=1)

    def prepare(context: Context, batch: Batch) -> Batch:
        return batch.replace(targets=losses.smooth_labels(batch.targets, smoothing))

    return Method(prepare=prepare)


def focal(*, gamma: float = 3.0) -> Method:
    """Trains with `calib_jax.losses.focal`."""
    _checks.number("gamma", gamma, at_least=0)
    return _instead_of_cross_entropy(
        lambda logits, targets: losses.focal(logits, targets, gamma=gamma)
    )


def brier() -> Method:
    """Trains with `calib_jax.losses.brier`."""
    return _instead_of_cross_entropy(losses.brier)


def mmce(*, weight: float = 0.1) -> Method:
    """Cross-entropy plus `weight` times `calib_jax.losses.mmce` of the global batch."""
    return _beside_cross_entropy(losses.mmce, weight)


def dca(*, weight: float = 0.5) -> Method:
    """Cross-entropy plus `weight` times `calib_jax.losses.dca` of the global batch."""
    return _beside_cross_entropy(losses.dca, weight)


def _instead_of_cross_entropy(function: Callable[[jax.Array, jax.Array], jax.Array]) -> Method:
    def loss(context: Context, stages: Sequence[Stage], batch: Batch) -> tuple[jax.Array, Info]:
        return function(forward(stages, batch.inputs), batch.targets), {}

    return Method(loss=loss)


def _beside_cross_entropy(function: Callable[..., jax.Array], weight: float) -> Method:
    _checks.number("weight", weight, at_least=0)

    def loss(context: Context, stages: Sequence[Stage], batch: Batch) -> tuple[jax.Array, Info]:
        logits = forward(stages, batch.inputs)
        penalty = function(logits, batch.labels, axis_name=context.axis_name)
        return losses.cross_entropy(logits, batch.targets) + weight * penalty, {"penalty": penalty}

    return Method(loss=loss)
