"""Training on clean data: cross-entropy, and the losses that the MIT paper compares with."""

from collections.abc import Callable, Sequence

import jax

from calib_jax import losses
from calib_jax._utils import checks
from calib_jax.types import Batch, Context, Info, Method, Stage, forward


def erm() -> Method:
    """Creates plain cross-entropy training (empirical risk minimisation).

    Returns:
      A `Method`.
    """
    return Method()


def label_smoothing(*, smoothing: float = 0.05) -> Method:
    """Creates cross-entropy training with label smoothing.

    Args:
      smoothing: the fraction of each target that is replaced by the uniform distribution.

    Returns:
      A `Method`.
    """
    checks.number("smoothing", smoothing, at_least=0, below=1)

    def prepare(context: Context, batch: Batch) -> Batch:
        return batch.replace(targets=losses.smooth_labels(batch.targets, smoothing))

    return Method(prepare=prepare)


def focal(*, gamma: float = 3.0) -> Method:
    """Creates training with the focal loss, `calib_jax.losses.focal`.

    Args:
      gamma: how strongly to down-weight well-classified examples. 0 gives cross-entropy.

    Returns:
      A `Method`.
    """
    checks.number("gamma", gamma, at_least=0)
    return _with_loss(lambda logits, targets: losses.focal(logits, targets, gamma=gamma))


def brier() -> Method:
    """Creates training with the Brier loss, `calib_jax.losses.brier`.

    Returns:
      A `Method`.
    """
    return _with_loss(losses.brier)


def mmce(*, weight: float = 0.1) -> Method:
    """Creates training with cross-entropy plus `calib_jax.losses.mmce` of the global batch.

    Args:
      weight: the weight of the MMCE penalty.

    Returns:
      A `Method`, which logs the unweighted MMCE as "penalty".
    """
    return _with_penalty(losses.mmce, weight)


def dca(*, weight: float = 0.5) -> Method:
    """Creates training with cross-entropy plus `calib_jax.losses.dca` of the global batch.

    Args:
      weight: the weight of the DCA penalty.

    Returns:
      A `Method`, which logs the unweighted DCA as "penalty".
    """
    return _with_penalty(losses.dca, weight)


def _with_loss(function: Callable[[jax.Array, jax.Array], jax.Array]) -> Method:
    def loss(context: Context, stages: Sequence[Stage], batch: Batch) -> tuple[jax.Array, Info]:
        return function(forward(stages, batch.inputs), batch.targets), {}

    return Method(loss=loss)


def _with_penalty(function: Callable[..., jax.Array], weight: float) -> Method:
    checks.number("weight", weight, at_least=0)

    def loss(context: Context, stages: Sequence[Stage], batch: Batch) -> tuple[jax.Array, Info]:
        logits = forward(stages, batch.inputs)
        penalty = function(logits, batch.labels, axis_name=context.axis_name)
        return losses.cross_entropy(logits, batch.targets) + weight * penalty, {"penalty": penalty}

    return Method(loss=loss)
