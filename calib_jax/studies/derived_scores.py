"""Computes from saved predictions what a table needs and results.json lacks."""

from collections.abc import Iterator, Sequence

import numpy as np

from calib_jax import calibrators, metrics
from calib_jax.audit import analysis
from calib_jax.config.evaluation_keys import EvaluationConfig
from calib_jax.metrics import TopLabel
from calib_jax.metrics.definitions import RECALIBRATED_METRICS
from calib_jax.predictions.record import Predictions

RECALIBRATED = [metric.name for metric in RECALIBRATED_METRICS]
_BINNED = ("ece", "ace", "adaptive_ece", "thresholded_ece")
_NUM_SIMULATIONS = 40


def views(
    names: Sequence[str],
    test: Predictions,
    held_out: Predictions | None,
    keys: EvaluationConfig,
    calibrator: calibrators.Calibrator | None,
) -> Iterator[tuple[str, str, TopLabel]]:
    """For each binned metric among `names`: its plain form, and the confidences that it scores."""
    bins = keys.num_bins
    for name in names:
        base = name.removeprefix("calibrated_")
        if name in _BINNED:
            yield name, name, test.sample.top
        elif base in _BINNED and calibrator:
            yield name, base, _top(test, calibrator)
        elif name == "optimal_ece" and test.form != "confidence":
            yield name, "ece", _top(test, _fit(test, "temperature", False, bins))
        elif name in RECALIBRATED and name != "optimal_ece" and held_out:
            kind = name.removeprefix("top_label_").removesuffix("_ece")
            yield name, "ece", _top(test, _fit(held_out, kind, name.startswith("top_label"), bins))


def value(base: str, top: TopLabel, keys: EvaluationConfig) -> float:
    options = {"threshold": keys.threshold} if base == "thresholded_ece" else {}
    return float(getattr(top, base)(num_bins=keys.num_bins, **options))


def noise_floor(base: str, top: TopLabel, keys: EvaluationConfig) -> float:
    """The metric's mean for a model that is right with exactly these confidences."""
    if base == "ece":
        return metrics.noise_floor(top, num_bins=keys.num_bins).floor
    draws = np.random.default_rng(0).random((_NUM_SIMULATIONS, len(top.confidence)))
    ideal = (metrics.from_confidence(top.confidence, draw < top.confidence) for draw in draws)
    return float(np.mean([value(base, outcomes, keys) for outcomes in ideal]))


def _fit(data: Predictions, kind: str, top_label: bool, bins: int) -> calibrators.Calibrator:
    return analysis.fit_calibrator(data, kind, objective="ece", top_label=top_label, num_bins=bins)


def _top(predictions: Predictions, calibrator: calibrators.Calibrator) -> TopLabel:
    return analysis.calibrated(predictions, calibrator).sample.top
