"""Fits an audit's prediction sets, and measures them."""

import numpy as np

from calib_jax import conformal, metrics
from calib_jax._utils.storage import Json
from calib_jax.audit import analysis
from calib_jax.audit.request import Request
from calib_jax.calibrators import Calibrator
from calib_jax.conformal import PredictionSets
from calib_jax.metrics.rows import pick
from calib_jax.metrics.statistics.standard_errors import proportion
from calib_jax.predictions.independence import independent_rows
from calib_jax.predictions.record import Predictions

_VALUES_AT_ONCE = 2**21


def fit(rows: Predictions, calibrator: Calibrator, request: Request, seed: int) -> PredictionSets:
    """`rows` must be ones that neither training nor the calibrator has seen."""
    assert request.set_coverage
    per_class = bool(request.per_class_coverage)
    rows = independent_rows(rows, seed, within_classes=per_class)
    with analysis.without_library_warnings():
        return conformal.fit(
            analysis.calibrated_probs(rows, calibrator),
            rows.labels,
            coverage=request.set_coverage,
            score=request.set_score or "lac",
            per_class=per_class,
            seed=seed,
        )


def members(predictions: Predictions, calibrator: Calibrator) -> np.ndarray:
    """The `[N, K]` sets, computed a few rows at a time to save memory."""
    rule = calibrator.prediction_sets
    assert rule
    size, step = len(predictions.labels), max(1, _VALUES_AT_ONCE // len(predictions.class_names))
    parts = (predictions.take(slice(start, start + step)) for start in range(0, size, step))
    return np.concatenate([rule.sets(analysis.calibrated_probs(x, calibrator)) for x in parts])


def measure(
    predictions: Predictions, sets: np.ndarray, coverage: float, level: float, whole: Predictions
) -> Json:
    """`whole` is all the rows, if these are one group of them."""
    labels, design = predictions.labels, analysis.sample_of(predictions, whole).design
    scores = metrics.set_metrics(sets, labels, coverage=coverage, weights=predictions.weights)
    interval = proportion(pick(sets, labels), design, level)
    return {
        **{f"set_{name}": np.asarray(value).tolist() for name, value in scores._asdict().items()},
        "set_coverage_interval": [interval.low, interval.high],
        "set_num_examples": len(predictions.labels),
    }
