"""Computes a run's metrics from logits, before and after temperature scaling."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from calib_jax import calibrators
from calib_jax.calibrators import BiasedTemperature, Temperature
from calib_jax.errors import InputError
from calib_jax.metrics import definitions, recall_by_class
from calib_jax.metrics.arrays import softmax
from calib_jax.metrics.definitions import RUN_METRICS, BuiltInMetric, Metric
from calib_jax.predictions.record import Predictions

RunCalibrator = Temperature | BiasedTemperature
BIASES = "temperature_biases"  # a key of the results


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scorer:
    """The metrics of a run, with the config's settings for them.

    Attributes:
      has_biases: whether the temperature comes with a bias for each class, which undoes the shift
        of training on balanced classes.
    """

    num_bins: int
    threshold: float
    temperature_objective: str
    user_metrics: tuple[Metric, ...] = ()
    has_biases: bool = False

    def score(
        self, logits: np.ndarray, labels: np.ndarray, calibrator: RunCalibrator | None = None
    ) -> dict[str, float]:
        """Each metric by name. With a calibrator, `calibrated_NAME` is its value after scaling."""
        logits, metrics = logits.astype(np.float64), [*RUN_METRICS, *self.user_metrics]
        scores = {"num_examples": len(labels), **self._compute(metrics, logits, labels)}
        if calibrator:
            if isinstance(calibrator, Temperature):  # which never changes the predicted class
                metrics = list(filter(definitions.changes_with_temperature, metrics))
            scaled = self._compute(metrics, scaled_logits(logits, calibrator), labels)
            scores |= {f"calibrated_{name}": value for name, value in scaled.items()}
        return scores

    def score_splits(self, predictions: Mapping[str, Predictions]) -> dict[str, Any]:
        """Fits a calibrator on the calibration or else the validation split, and scores each."""
        held_out = predictions.get("calibration") or predictions.get("validation")
        results = self._calibration(held_out) if held_out else {}
        calibrator = calibrator_of(results)
        for split, predicted in predictions.items():
            logits, labels = predicted.logits, predicted.labels
            scores: dict[str, Any] = self.score(logits, labels, calibrator)
            scores["recall_by_class"] = recall_by_class(softmax(logits), labels).tolist()
            if isinstance(calibrator, BiasedTemperature):
                recalls = recall_by_class(calibrator.apply(logits), labels)
                scores["calibrated_recall_by_class"] = recalls.tolist()
            results |= prefixed(split, scores)
        return results

    def _calibration(self, held_out: Predictions) -> dict[str, Any]:
        arrays = held_out.logits, held_out.labels
        fit: RunCalibrator
        if self.has_biases:
            fit = calibrators.fit_biased_temperature(*arrays)
        else:
            fit = calibrators.fit_temperature(
                *arrays, objective=self.temperature_objective, num_bins=self.num_bins
            )
        results = {"temperature": fit.temperature, "temperature_converged": fit.converged}
        return results | ({BIASES: list(fit.biases)} if isinstance(fit, BiasedTemperature) else {})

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


def calibrator_of(results: Mapping[str, Any], epochs_back: int = 0) -> RunCalibrator | None:
    """The calibrator that a run's results describe, or that of one of its last epochs."""
    if epochs_back:
        names = [name for name in ("temperature", BIASES) if name in results]
        results = {name: results[f"{name}_last_epochs"][-1 - epochs_back] for name in names}
    if BIASES in results:
        return BiasedTemperature(results["temperature"], tuple(results[BIASES]))
    return Temperature(results["temperature"]) if "temperature" in results else None


def scaled_logits(logits: np.ndarray, calibrator: RunCalibrator) -> np.ndarray:
    return logits.astype(np.float64) / calibrator.temperature + getattr(calibrator, "biases", 0.0)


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
