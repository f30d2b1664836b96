"""Computes what `evaluate` and `compare` report, as records that JSON can hold."""

import dataclasses
import warnings

import numpy as np

from calib_jax import calibrators
from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed, numbered
from calib_jax.audit.reports import verdicts
from calib_jax.audit.request import Settings
from calib_jax.calibrators import Calibrator, Identity, Temperature
from calib_jax.calibrators.selection import FITS
from calib_jax.errors import InputError
from calib_jax.metrics import ties
from calib_jax.metrics.statistics import significance
from calib_jax.metrics.statistics.assessment import Assessment, assess
from calib_jax.metrics.statistics.dependence import heaviest_class
from calib_jax.metrics.statistics.sample import Sample
from calib_jax.predictions.record import Predictions
from calib_jax.serving.answers import (
    Answers,
    decide,
    is_top_label,
    keeps_the_class,
    with_unfamiliar,
)

_VALUES_AT_ONCE = 2**21
_CURVES = ("histogram", "beta", "isotonic")


def assessment(
    predictions: Predictions, settings: Settings, whole: Predictions | None = None
) -> Assessment:
    """`whole` is all the raw rows, if these are one group of them or have been calibrated."""
    sample = sample_of(predictions, whole)
    return assess(sample, num_bins=settings.num_bins, level=settings.level, seed=settings.seed)


def sample_of(predictions: Predictions, whole: Predictions | None) -> Sample:
    """The rows' sample, which learns from `whole` how they were rounded and weighted."""
    if whole is None:
        return predictions.sample
    sample = predictions.sample._replace(rounding_step=whole.sample.resolution)
    if whole.weights is None:
        return sample
    scale = sample.design.weights.sum() / predictions.counts.sum()
    return sample._replace(class_weight=scale * heaviest_class(whole.labels, whole.weights))


def measure(
    predictions: Predictions,
    assessed: Assessment,
    settings: Settings,
    whole: Predictions | None = None,
) -> Json:
    """Each metric and its interval, the noise floor, and the verdict."""
    record: Json = {}
    intervals = significance.sample_intervals(
        sample_of(predictions, whole), None, **vars(settings), p_value=assessed.own_p_value
    )
    for name, x in intervals.items():
        record |= {name: x.estimate, f"{name}_interval": [x.low, x.high]}
    return verdict_record(predictions, assessed, settings) | record


def verdict_record(predictions: Predictions, assessed: Assessment, settings: Settings) -> Json:
    """The verdict and the numbers behind it, which need no resampling."""
    record: Json = {
        "accuracy": float(predictions.sample.top.accuracy()),
        "ece": assessed.top.ece,
        "noise_floor": assessed.top.floor,
        "noise_floor_high": assessed.top.high,
        "p_value": assessed.top.p_value,
        "miscalibrated": assessed.miscalibrated,
        "miscalibrated_p_value": assessed.p_value,
        "ece_upper_bound": assessed.ece_upper_bound,
        "verdict": verdicts.verdict(assessed, predictions, settings.level),
    }
    if assessed.positive:
        record["positive_class_ece"] = assessed.positive.ece
        record["positive_class_noise_floor"] = assessed.positive.floor
        record["positive_class_noise_floor_high"] = assessed.positive.high
    return record


def fit_calibrator(
    held_out: Predictions, kind: str | None, *, objective: str, top_label: bool, num_bins: int
) -> Calibrator:
    """Fits a calibrator: by default a temperature, or isotonic regression on confidence alone."""
    top_label = top_label or held_out.form == "confidence"
    kind = kind or ("isotonic" if top_label else "temperature")
    if kind not in ("none", *_CURVES) and top_label:
        raise InputError(
            f"A {kind} calibrator needs every class's logit or probability, not the top label's "
            f"alone. Use `calibrator` with one of {', '.join(_CURVES)}."
        )
    if kind == "vector" and (absent := held_out.absent_classes()):
        raise InputError(
            f"Vector scaling needs examples of every class, and {held_out.name} has none of "
            f"{listed(absent)}. Use more data, or another `calibrator`."
        )
    options: Json = {"objective": objective} if kind == "temperature" else {}
    if kind in ("temperature", "histogram"):
        options["num_bins"] = num_bins
    with without_library_warnings():
        fitted = FITS[kind](**_fitting_inputs(held_out, top_label), **options)
    return _with_class_names(fitted, held_out)


def choose_calibrator(held_out: Predictions, *, top_label: bool, seed: int) -> calibrators.Choice:
    inputs = _fitting_inputs(held_out, top_label or held_out.form == "confidence")
    with without_library_warnings():
        choice = calibrators.choose(**inputs, clusters=held_out.sample.clusters, seed=seed)
    return choice._replace(calibrator=_with_class_names(choice.calibrator, held_out))


def without_library_warnings() -> warnings.catch_warnings:
    """The audit has notes of its own, which name the classes."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def _fitting_inputs(held_out: Predictions, top_label: bool) -> Json:
    if top_label:
        top = held_out.sample.top
        return {"confidence": top.confidence, "correct": top.correct, "weights": held_out.weights}
    return {held_out.form: held_out.values, "labels": held_out.labels, "weights": held_out.weights}


def _with_class_names(calibrator: Calibrator, held_out: Predictions) -> Calibrator:
    if held_out.form == "confidence":
        return calibrator
    positive = held_out.positive if held_out.is_binary else 1
    return dataclasses.replace(
        calibrator, class_names=held_out.class_names, positive_class=positive
    )


def in_calibrators_order(predictions: Predictions, calibrator: Calibrator) -> Predictions:
    if not calibrator.class_names or is_top_label(calibrator):
        return predictions
    ordered = predictions.in_class_order(calibrator.class_names, "the calibrator")
    has_lost_its_names = set(ordered.class_names) != set(predictions.class_names)
    is_numbered = ordered.class_names == numbered(len(predictions.class_names))
    return predictions if has_lost_its_names and is_numbered else ordered


def calibrated(predictions: Predictions, calibrator: Calibrator) -> Predictions:
    if is_top_label(calibrator):
        confidence = calibrator.apply(confidence=predictions.sample.top.confidence)
        return predictions.replace(form="confidence", values=confidence)
    predictions, form = in_calibrators_order(predictions, calibrator), predictions.form
    if isinstance(calibrator, Identity) and not calibrator.prior:
        return predictions
    if isinstance(calibrator, Temperature) and not calibrator.prior and form == "logits":
        # Scaling the logits keeps the NLL exact.
        logits = np.divide(predictions.values, calibrator.temperature, dtype=float)
        return predictions.replace(values=logits)
    probs = calibrated_probs(predictions, calibrator)
    predicted = predictions.predicted if keeps_the_class(calibrator) else ties.most_probable(probs)
    return predictions.replace(form="probs", values=probs, predicted=predicted)


def calibrated_probs(predictions: Predictions, calibrator: Calibrator) -> np.ndarray:
    probs = np.empty(predictions.values.shape)
    step = max(1, _VALUES_AT_ONCE // len(predictions.class_names))
    for start in range(0, len(probs), step):
        rows = slice(start, start + step)
        probs[rows] = calibrator.apply_unchecked(predictions.form, predictions.values[rows])
    return probs


def answers(predictions: Predictions, calibrator: Calibrator) -> Answers:
    """The rule's answers. The predictions must be in the calibrator's order of classes."""
    form, values = predictions.form, predictions.values
    decided = decide(calibrator, form, values, predictions.predicted, predictions.row_ids)
    return with_unfamiliar(decided, calibrator, predictions.familiarity)
