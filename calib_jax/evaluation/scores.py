"""The metrics that a run reports, under the keys of its results."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from calib_jax import calibrators, metrics
from calib_jax.metrics.arrays import softmax
from calib_jax.runs.predictions import Predictions

METRIC_TITLES = {
    "accuracy": "Accuracy",
    "negative_log_likelihood": "NLL",
    "brier": "Brier",
    "ece": "ECE",
    "ace": "ACE",
    "adaptive_ece": "AdaECE",
    "thresholded_ece": "TECE",
}


def score(
    logits: np.ndarray,
    labels: np.ndarray,
    temperature: float | None = None,
    *,
    num_bins: int,
    threshold: float,
) -> dict[str, float]:
    """Each metric and, given a temperature, the calibrated form of all but accuracy."""
    logits = logits.astype(np.float64)
    probs = softmax(logits)
    top = metrics.top_label(probs, labels)
    scores = {
        "accuracy": top.accuracy(),
        "negative_log_likelihood": metrics.nll_from_logits(logits, labels),
        "brier": metrics.brier(probs, labels),
        "ece": top.ece(num_bins=num_bins),
        "ace": top.ace(num_bins=num_bins),
        "adaptive_ece": top.adaptive_ece(num_bins=num_bins),
        "thresholded_ece": top.thresholded_ece(num_bins=num_bins, threshold=threshold),
    }
    if temperature is not None:
        scaled = score(logits / temperature, labels, num_bins=num_bins, threshold=threshold)
        scores |= {f"calibrated_{name}": scaled[name] for name in scores if name != "accuracy"}
    return {"num_examples": len(labels), **{name: float(x) for name, x in scores.items()}}


def score_splits(
    predictions: Mapping[str, Predictions],
    *,
    num_bins: int,
    threshold: float,
    temperature_objective: str,
) -> dict[str, float]:
    """Fits a temperature on the calibration split, or else on validation, and scores each split."""
    results: dict[str, float] = {}
    if held_out := predictions.get("calibration") or predictions.get("validation"):
        fit = calibrators.fit_temperature(
            held_out.logits, held_out.labels, objective=temperature_objective, num_bins=num_bins
        )
        results = {"temperature": fit.temperature, "temperature_converged": fit.converged}
    scorer = functools.partial(score, num_bins=num_bins, threshold=threshold)
    for split, predicted in predictions.items():
        scores = scorer(predicted.logits, predicted.labels, results.get("temperature"))
        results |= prefixed(split, scores)
    return results


def prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}
