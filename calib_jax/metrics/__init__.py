"""Calibration metrics as pure functions, `f(probs, labels, *, mask=None, weights=None)`.

`probs` holds `[N, K]` probabilities and `labels` holds `[N]` integer classes. Rows where `mask` is
false are ignored, whatever they contain. A row with a weight of 2 counts twice. Rates are returned
as fractions, not percentages.

Outside `jit`, sums are computed in float64 and invalid input raises a `ValueError`. Under `jit` or
`vmap`, where values can't be inspected, invalid input gives NaN.
"""

from calib_jax.metrics.binary import (
    DecisionRates,
    average_precision,
    calibration_intercept,
    calibration_slope,
    decision_rates,
    roc_auc,
)
from calib_jax.metrics.calibration import (
    ace,
    adaptive_ece,
    augrc,
    aurc,
    auroc,
    debiased_rms_calibration_error,
    ece,
    maximum_calibration_error,
    smooth_ece,
    thresholded_ece,
    thresholded_ece_curve,
    top_label_ece,
)
from calib_jax.metrics.classwise import (
    balanced_accuracy,
    classwise_ece,
    confusion_matrix,
    positive_class_ece,
    recall_by_class,
)
from calib_jax.metrics.diversity import disagreement, mutual_information
from calib_jax.metrics.outcomes import TopLabel, from_confidence, top_label
from calib_jax.metrics.scores import accuracy, brier, mean_confidence, nll, nll_from_logits
from calib_jax.metrics.set_scores import SetMetrics, set_metrics
from calib_jax.metrics.statistics.dependence import effective_size
from calib_jax.metrics.statistics.noise import NoiseFloor
from calib_jax.metrics.statistics.significance import (
    Comparison,
    intervals,
    noise_floor,
    paired_test,
)
from calib_jax.metrics.statistics.standard_errors import Interval
from calib_jax.metrics.streaming import Streaming

__all__ = [
    "Comparison",
    "DecisionRates",
    "Interval",
    "NoiseFloor",
    "SetMetrics",
    "Streaming",
    "TopLabel",
    "accuracy",
    "ace",
    "adaptive_ece",
    "augrc",
    "aurc",
    "auroc",
    "average_precision",
    "balanced_accuracy",
    "brier",
    "calibration_intercept",
    "calibration_slope",
    "classwise_ece",
    "confusion_matrix",
    "debiased_rms_calibration_error",
    "decision_rates",
    "disagreement",
    "ece",
    "effective_size",
    "from_confidence",
    "intervals",
    "maximum_calibration_error",
    "mean_confidence",
    "mutual_information",
    "nll",
    "nll_from_logits",
    "noise_floor",
    "paired_test",
    "positive_class_ece",
    "recall_by_class",
    "roc_auc",
    "set_metrics",
    "smooth_ece",
    "thresholded_ece",
    "thresholded_ece_curve",
    "top_label",
    "top_label_ece",
]
