"""Computes a run's metrics from logits, before and after temperature scaling."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from calib_jax import calibrators
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import softmax
from calib_jax.results import definitions
from calib_jax.results.definitions import RUN_METRICS, BuiltInMetric, Metric
from calib_jax.results.predictions import Predictions


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scorer:
    """The metrics of a run, with the config's settings for them."""

    num_bins: int
    threshold: float
    temperature_objective: str
    user_metrics: tuple[Metric, ...] = ()

    def score(
        self, logits: np.ndarray, labels: np.ndarray, temperature: float | None = None
    ) -> dict[str, float]:
        """Each metric by name. With a temperature, `calibrated_NAME` is its value after scaling."""
        logits, metrics = logits.astype(np.float64), [*RUN_METRICS, *self.user_metrics]
        scores = {"num_examples": len(labels), **self._compute(metrics, logits, labels)}
        if temperature is not None:
            affected = list(filter(definitions.changes_with_temperature, metrics))
            scaled = self._compute(affected, logits / temperature, labels)
            scores |= {f"calibrated_{name}": value for name, value in scaled.items()}
        return scores

    def score_splits(self, predictions: Mapping[str, Predictions]) -> dict[str, float]:
        """Fits a temperature on the calibration or else the validation split, and scores each."""
        results: dict[str, float] = {}
        if held_out := predictions.get("calibration") or predictions.get("validation"):
            fit = calibrators.fit_temperature(
                held_out.logits,
                held_out.labels,
                objective=self.temperature_objective,
                num_bins=self.num_bins,
            )
            results = {"temperature": fit.temperature, "temperature_converged": fit.converged}
        for split, predicted in predictions.items():
            scores = self.score(predicted.logits, predicted.labels, results.get("temperature"))
            results |= prefixed(split, scores)
        return results

    def _compute(
        self, metrics: list[Metric], logits: np.ndarray, labels: np.ndarray
    ) -> dict[str, float]:
        probs, scores = softmax(logits), {}
        for metric in metrics:
            if isinstance(metric, BuiltInMetric):
                options = {name: getattr(self, name) for name in metric.options}
                values = logits if metric.takes_logits else probs
                scores[metric.name] = float(
                    definitions.function_of(metric)(values, labels, **options)
                )
            else:
                scores[metric.name] = score_user_metric(metric, probs, labels)
        return scores


def score_user_metric(metric: Metric, probs: np.ndarray, labels: np.ndarray) -> float:
    # Copies, because the function may sort or overwrite its arguments.
    value = definitions.function_of(metric)(probs.copy(), labels.copy())
    if (
        isinstance(value, tuple | list)
        or np.ndim(value)
        or np.asarray(value).dtype.kind not in "biuf"
    ):
        raise InputError(
            f"The metric {metric.name} must return one number, but it returned {value!r:.80}."
        )
    return float(value)


def prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}
