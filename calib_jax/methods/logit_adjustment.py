"""Logit adjustment (Menon et al., 2021), around any method."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from calib_jax.types import Batch, Context, LossResult, Method, Stage, defines


def log_prior(class_counts: Any) -> np.ndarray:
    """A class with no examples counts as half of one, so that its logit stays finite."""
    counts = np.maximum(np.asarray(class_counts, np.float32), 0.5)
    return np.log(counts / counts.sum())


def with_logit_adjustment(method: Method, log_frequencies: np.ndarray) -> Method:
    """Shows the method a network whose logits have the log of the class frequencies added.

    The network's own logits then learn the probabilities that balanced classes would have.
    """
    offsets = log_frequencies[None]

    def adjusted(context: Context) -> Context:
        return context.replace(predict=lambda inputs: context.predict(inputs) + offsets)

    def loss(context: Context, stages: Sequence[Stage], batch: Batch) -> LossResult:
        def last_stage(x: Any, key: jax.Array | None = None) -> Any:
            return stages[-1](x, key) + offsets

        return method.loss(adjusted(context), [*stages[:-1], last_stage], batch)

    def wrapped(name: str) -> Any:
        return lambda context, *others: getattr(method, name)(adjusted(context), *others)

    names = [x for x in ("prepare", "update", "measure", "adapt") if defines(method, x)]
    return method.replace(loss=loss, **{name: wrapped(name) for name in names})
