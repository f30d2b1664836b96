"""Computes what `evaluate` and `compare` report, as the records that `--json` prints."""

import dataclasses
import warnings
from collections.abc import Callable

import numpy as np

from calib_jax import calibrators
from calib_jax._files import Json
from calib_jax._text import listed
from calib_jax.audit import verdicts
from calib_jax.calibrators import Calibrator, Cutoff, Temperature
from calib_jax.errors import InputError
from calib_jax.metrics import significance
from calib_jax.metrics.arrays import ratio, widen
from calib_jax.metrics.assessment import Assessment, assess
from calib_jax.metrics.bins import bin_index
from calib_jax.metrics.class_tests import ClassCounts
from calib_jax.metrics.classwise import class_gaps
from calib_jax.metrics.rounding import rounding_step
from calib_jax.metrics.sample import Sample
from calib_jax.results.predictions import Predictions, numbered

_CURVES: dict[str, Callable[..., Calibrator]] = {
    "histogram": calibrators.fit_histogram,
    "beta": calibrators.fit_beta,
    "isotonic": calibrators.fit_isotonic,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    num_bins: int
    threshold: float
    level: float
    seed: int


def assessment(saved: Predictions, settings: Settings) -> Assessment:
    return assess(
        saved.sample,
        num_bins=settings.num_bins,
        level=settings.level,
        seed=settings.seed,
        rounding_step=rounding_step(saved.values) if saved.form == "probs" else 0.0,
    )


def measure(saved: Predictions, assessed: Assessment, settings: Settings, prefix: str = "") -> Json:
    """Each metric and its interval, the noise floor, and the verdict."""
    record: Json = {}
    for name, x in significance.sample_intervals(saved.sample, None, **vars(settings)).items():
        record |= {name: x.estimate, f"{name}_interval": [x.low, x.high]}
    record |= {
        "noise_floor": assessed.top.floor,
        "noise_floor_high": assessed.top.high,
        "p_value": assessed.top.p_value,
        "miscalibrated": assessed.miscalibrated,
        "miscalibrated_p_value": assessed.p_value,
        "ece_upper_bound": assessed.ece_upper_bound,
        "verdict": verdicts.verdict(assessed, saved.sample, saved.class_names, settings.level),
    }
    return {prefix + name: value for name, value in record.items()}


def bias_advice(
    after: Predictions, assessed: Assessment, fitted_on: Predictions | None, settings: Settings
) -> str | None:
    """What to do if a temperature leaves a class's mean probability off its frequency.

    `after` and `fitted_on` are both scaled by that temperature.
    """
    mismatch = assessed.overall
    if not (assessed.miscalibrated and mismatch and mismatch.p_value <= 1 - settings.level):
        return None
    was_in_the_fit = True
    if fitted_on and fitted_on.sample.probs:
        counts, index = ClassCounts(fitted_on.sample.probs, fitted_on.labels), mismatch.class_index
        in_fit = counts.worst_overall(np.array([index]))
        gaps = [x.mean_probability - x.frequency for x in (mismatch, in_fit)]
        was_in_the_fit = gaps[1] / gaps[0] > 0.5
    return verdicts.bias_advice(mismatch, after.class_names, was_in_the_fit)


def compare(a: Predictions, b: Predictions, settings: Settings, prefix: str = "") -> Json:
    comparisons = significance.compare_samples(a.sample, b.sample, None, **vars(settings))
    return {prefix + name: comparison._asdict() for name, comparison in comparisons.items()}


def absent_classes(held_out: Predictions) -> list[str]:
    counts = np.bincount(held_out.labels, minlength=len(held_out.class_names))
    return [held_out.class_names[k] for k in np.flatnonzero(counts == 0)]


def fit_calibrator(
    held_out: Predictions, kind: str | None, *, objective: str, top_label: bool, num_bins: int
) -> Calibrator:
    """Fits a calibrator: by default a temperature, or isotonic regression on confidence alone."""
    inputs: Json = {held_out.form: held_out.values, "labels": held_out.labels}
    if held_out.form == "confidence":
        inputs = {"confidence": held_out.values, "correct": held_out.predicted == held_out.labels}
    kind = kind or ("isotonic" if top_label or held_out.form == "confidence" else "temperature")
    if kind not in _CURVES and (held_out.form == "confidence" or top_label):
        raise InputError(
            f"A {kind} calibrator needs every class's logit or probability, not the top label's "
            f"alone. Use --calibrator with one of {', '.join(_CURVES)}."
        )
    if kind == "vector" and (absent := absent_classes(held_out)):
        raise InputError(
            f"Vector scaling needs examples of every class, and {held_out.name} has none of "
            f"{listed(absent)}. Use more data, or another --calibrator."
        )
    with warnings.catch_warnings(
        action="ignore", category=UserWarning
    ):  # the audit has its own notes
        if kind in _CURVES:
            binning = {"num_bins": num_bins} if kind == "histogram" else {}
            fitted = _CURVES[kind](**inputs, **binning, top_label=top_label)
        elif kind == "vector":
            fitted = calibrators.fit_vector(**inputs)
        else:
            fitted = calibrators.fit_temperature(**inputs, objective=objective, num_bins=num_bins)
    is_named = held_out.form != "confidence" and held_out.class_names != numbered(
        len(held_out.class_names)
    )
    return dataclasses.replace(fitted, class_names=held_out.class_names if is_named else None)


def calibrated(saved: Predictions, calibrator: Calibrator) -> Predictions:
    if getattr(calibrator, "top_label", False):  # it changes only the confidence
        confidence = saved.sample.top.confidence
        return saved.replace(form="confidence", values=calibrator.apply(confidence=confidence))
    if calibrator.class_names:
        saved = saved.in_class_order(calibrator.class_names, "the calibrator")
    if isinstance(calibrator, Temperature) and saved.form == "logits":  # keeps the NLL exact
        return saved.replace(values=widen(saved.values) / calibrator.temperature)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        probs = calibrator.apply(**{saved.form: saved.values})
    return saved.replace(form="probs", values=probs, predicted=probs.argmax(axis=1))


def describe(calibrator: Calibrator) -> Json:
    fields = {name: getattr(calibrator, name, None) for name in ("temperature", "converged")}
    return {"calibrator": calibrator.kind, **{k: x for k, x in fields.items() if x is not None}}


def selection(sample: Sample, cutoff: Cutoff) -> Json:
    accepted = cutoff.accepts(sample.top.confidence)
    return {
        "cutoff": cutoff.raw_confidence,
        "target_risk": cutoff.target_risk,
        "cutoff_level": cutoff.level,
        "coverage": float(accepted.mean()),
        "accepted_error": float(ratio((accepted & ~sample.top.correct).sum(), accepted.sum())),
    }


def per_class(
    raw: Predictions, after: Predictions | None, num_bins: int, cutoff: Cutoff | None
) -> list[Json]:
    """Returns a record for each class, with its raw and calibrated results."""
    records = _by_class(raw, num_bins, cutoff)
    calibrated = {x.pop("class"): x for x in _by_class(after, num_bins, None)} if after else {}
    if calibrated.keys() != set(raw.class_names):  # the calibrator gave numbered columns its names
        calibrated = dict(zip(raw.class_names, calibrated.values(), strict=False))
    for record in records:
        for name, value in calibrated.get(record["class"], {}).items():
            if name != "num_examples":
                record[f"calibrated_{name}"] = value
    return records


def _by_class(saved: Predictions, num_bins: int, cutoff: Cutoff | None) -> list[Json]:
    """Groups confidence by predicted class. By true class, even a calibrated model looks wrong."""
    sample, size = saved.sample, len(saved.class_names)
    top = sample.top

    def mean_by_class(
        rows: np.ndarray, among: np.ndarray | bool, classes: np.ndarray
    ) -> np.ndarray:
        among = np.broadcast_to(among, rows.shape)
        return ratio(np.bincount(classes, rows * among, size), np.bincount(classes, among, size))

    columns = {
        "num_examples": np.bincount(saved.labels, minlength=size),
        **dict.fromkeys(("recall", "accuracy"), mean_by_class(top.correct, True, saved.labels)),
        "num_predicted": np.bincount(saved.predicted, minlength=size),
        "precision": mean_by_class(top.correct, True, saved.predicted),
        "mean_confidence": mean_by_class(widen(top.confidence), True, saved.predicted),
    }
    cells = saved.predicted * num_bins + bin_index(top.confidence, num_bins)
    gaps = np.bincount(cells, widen(top.confidence) - top.correct, size * num_bins).reshape(
        size, -1
    )
    columns["ece"] = ratio(abs(gaps).sum(axis=1), columns["num_predicted"])
    if sample.probs is not None:
        blocks = sample.probs.column_blocks(size)
        gaps = np.vstack([class_gaps(x, saved.labels - k, top.mask, num_bins) for k, x in blocks])
        columns["classwise_ece"] = abs(gaps).sum(axis=1) / len(saved.labels)
    if cutoff:
        accepted = cutoff.accepts(top.confidence)
        columns["coverage"] = mean_by_class(accepted, True, saved.labels)
        columns["accepted_error"] = mean_by_class(~top.correct, accepted, saved.labels)
    return [
        {"class": name, **{key: values[index].item() for key, values in columns.items()}}
        for index, name in enumerate(saved.class_names)
    ]
