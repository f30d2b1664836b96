"""Computes from saved predictions what a table needs and results.json lacks."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from calib_jax import calibrators, metrics
from calib_jax._utils.storage import Json
from calib_jax.audit import analysis
from calib_jax.config.evaluation_keys import EvaluationConfig
from calib_jax.metrics import TopLabel, ranking
from calib_jax.metrics.definitions import AUDIT_METRICS, RECALIBRATED_METRICS, RUN_METRICS, Metric
from calib_jax.metrics.outcomes import ranked_arrays
from calib_jax.predictions.record import Predictions
from calib_jax.runs.keys import describe
from calib_jax.runs.scoring import score_user_metric

RECALIBRATED = [metric.name for metric in RECALIBRATED_METRICS]
_UNSTORED = [*(metric.name for metric in AUDIT_METRICS), "nll"]  # runs have the NLL's long name
OF_THE_AUDIT = [prefix + name for name in _UNSTORED for prefix in ("", "calibrated_")]
DERIVED = [*RECALIBRATED, *OF_THE_AUDIT]
SCORABLE = [*(metric.name for metric in RUN_METRICS), *_UNSTORED]  # beside users' metrics
_BINNED = ("ece", "ace", "adaptive_ece", "thresholded_ece")
_TAKE_BINS = (*_BINNED, "maximum_calibration_error", "debiased_rms_calibration_error")
_NUM_SIMULATIONS = 40


def score(metric: Metric, predictions: Predictions, keys: EvaluationConfig) -> float:
    """It is NaN if the metric needs two classes, or every class's probability, and lacks them."""
    name, sample, labels = metric.name, predictions.sample, predictions.labels
    if name in ("auroc", "aurc", "augrc"):
        return value(name, sample.ranked_top(), keys)
    if name in SCORABLE and hasattr(TopLabel, name):
        return value(name, sample.top, keys)
    if sample.probs is None:
        return math.nan
    if name in ("negative_log_likelihood", "nll"):
        return float(np.mean(sample.probs.nll(labels)))
    if name not in SCORABLE:
        return score_user_metric(metric, predictions.probs(), labels)
    if name == "classwise_ece":
        return float(metrics.classwise_ece(predictions.probs(), labels, num_bins=keys.num_bins))
    if name in ("brier", "balanced_accuracy"):
        return float(getattr(metrics, name)(predictions.probs(), labels))
    if not (positive := sample.positive_class()):
        return math.nan
    if name == "positive_class_ece":
        return value("ece", positive, keys)
    if name == "roc_auc":
        return value("auroc", positive, keys)
    if name == "average_precision":
        return float(ranking.average_precision(*ranked_arrays(positive)))
    return float(getattr(metrics, name)(positive.confidence, positive.correct.astype(int)))


def derived(
    names: Sequence[str],
    test: Predictions,
    held_out: Predictions | None,
    keys: EvaluationConfig,
    calibrator: calibrators.Calibrator | None,
) -> dict[str, float]:
    """The value of each of these columns that runs don't store, if it can be computed."""
    recalibrated = [name for name in names if name in RECALIBRATED]
    found = views(recalibrated, test, held_out, keys, calibrator)
    values = {name: value(base, top, keys) for name, base, top in found}
    for key in (describe(name) for name in names if name in OF_THE_AUDIT):
        if not key.is_calibrated:
            values[key.column] = score(key.metric, test, keys)
        elif calibrator:
            values[key.column] = score(key.metric, analysis.calibrated(test, calibrator), keys)
    return {name: x for name, x in values.items() if not math.isnan(x)}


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
    options: Json = {"num_bins": keys.num_bins} if base in _TAKE_BINS else {}
    if base == "thresholded_ece":
        options["threshold"] = keys.threshold
    return float(getattr(top, base)(**options))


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
