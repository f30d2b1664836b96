"""Calibration metrics as pure functions, `f(probs, labels, *, mask=None)`.

`probs` is `[N, K]`, `labels` is `[N]` integers, and rows where `mask` is false are ignored
whatever they hold. Results are fractions. Outside `jit` they are computed in float64 and bad
input raises a `ValueError`; under `jit` or `vmap` bad input gives NaN.
"""

from calib_jax.metrics.calibration import ace, adaptive_ece, ece, thresholded_ece
from calib_jax.metrics.scores import accuracy, brier, mean_confidence, nll, nll_from_logits

__all__ = [
    "accuracy",
    "ace",
    "adaptive_ece",
    "brier",
    "ece",
    "mean_confidence",
    "nll",
    "nll_from_logits",
    "thresholded_ece",
]
