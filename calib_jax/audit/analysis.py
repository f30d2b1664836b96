"""Works out what `evaluate` and `compare` report, as the records that `--json` prints."""

import dataclasses
from collections.abc import Callable

import numpy as np

from calib_jax import calibrators, metrics
from calib_jax._files import Json
from calib_jax.audit.saved import Saved, numbered
from calib_jax.calibrators import Calibrator, Cutoff, Temperature
from calib_jax.errors import InputError
from calib_jax.metrics import significance
from calib_jax.metrics.arrays import ratio, widen
from calib_jax.metrics.bins import bin_index
from calib_jax.metrics.classwise import class_gaps
from calib_jax.metrics.resampling import Sample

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


def measure(sample: Sample, settings: Settings, prefix: str = "") -> Json:
    """Each metric and its interval, the noise floor, and the verdict."""
    record: Json = {}
    for name, interval in significance.sample_intervals(sample, None, **vars(settings)).items():
        record |= {name: interval.estimate, f"{name}_interval": [interval.low, interval.high]}
    noise = metrics.noise_floor(sample.top, num_bins=settings.num_bins, seed=settings.seed)
    record |= {"noise_floor": noise.floor, "noise_floor_high": noise.high, "p_value": noise.p_value}
    record["verdict"] = _verdict(record, len(sample.top.correct), settings.level)
    return {prefix + name: value for name, value in record.items()}


def compare(a: Saved, b: Saved, settings: Settings, prefix: str = "") -> Json:
    found = significance.compare_samples(a.sample(), b.sample(), None, **vars(settings))
    return {prefix + name: comparison._asdict() for name, comparison in found.items()}


def fit_calibrator(
    held_out: Saved, kind: str | None, *, objective: str, top_label: bool, num_bins: int
) -> Calibrator:
    """By default a temperature, or isotonic regression where there is only a confidence."""
    inputs: Json = {held_out.form: held_out.values, "labels": held_out.labels}
    if held_out.form == "confidence":
        inputs = {"confidence": held_out.values, "correct": held_out.predicted == held_out.labels}
    kind = kind or ("isotonic" if top_label or held_out.form == "confidence" else "temperature")
    if kind in _CURVES:
        binning = {"num_bins": num_bins} if kind == "histogram" else {}
        fitted = _CURVES[kind](**inputs, **binning, top_label=top_label)
    elif held_out.form == "confidence" or top_label:
        raise InputError(
            f"A {kind} calibrator needs every class's logit or probability, not the top label's "
            f"alone. Use --calibrator with one of {', '.join(_CURVES)}."
        )
    elif kind == "vector":
        fitted = calibrators.fit_vector(**inputs)
    else:
        fitted = calibrators.fit_temperature(**inputs, objective=objective, num_bins=num_bins)
    is_named = held_out.form != "confidence" and held_out.class_names != numbered(
        len(held_out.class_names)
    )
    return dataclasses.replace(fitted, class_names=held_out.class_names if is_named else None)


def calibrated(saved: Saved, calibrator: Calibrator) -> Saved:
    if getattr(calibrator, "top_label", False):  # it rates the prediction, and never changes it
        confidence = saved.values if saved.form == "confidence" else saved.probs().max(axis=1)
        return saved.replace(form="confidence", values=calibrator.apply(confidence=confidence))
    if calibrator.class_names:
        saved = saved.in_class_order(calibrator.class_names, "the calibrator")
    if isinstance(calibrator, Temperature) and saved.form == "logits":  # keeps the NLL exact
        return saved.replace(values=widen(saved.values) / calibrator.temperature)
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


def by_class(saved: Saved, sample: Sample, num_bins: int, cutoff: Cutoff | None) -> list[Json]:
    """Confidence is judged by predicted class: by true class, even a calibrated model looks off."""
    top, size = sample.top, len(saved.class_names)

    def share(rows: np.ndarray, among: np.ndarray | bool, classes: np.ndarray) -> np.ndarray:
        among = np.broadcast_to(among, rows.shape)
        return ratio(np.bincount(classes, rows * among, size), np.bincount(classes, among, size))

    columns = {
        "num_examples": np.bincount(saved.labels, minlength=size),
        "accuracy": share(top.correct, True, saved.labels),
        "num_predicted": np.bincount(saved.predicted, minlength=size),
        "precision": share(top.correct, True, saved.predicted),
        "mean_confidence": share(widen(top.confidence), True, saved.predicted),
    }
    cells = saved.predicted * num_bins + bin_index(top.confidence, num_bins)
    gaps = np.bincount(cells, widen(top.confidence) - top.correct, size * num_bins).reshape(
        size, -1
    )
    columns["ece"] = ratio(abs(gaps).sum(axis=1), columns["num_predicted"])
    if sample.probs is not None:
        gaps = class_gaps(sample.probs, saved.labels, top.mask, num_bins)
        columns["classwise_ece"] = abs(gaps).sum(axis=1) / len(saved.labels)
    if cutoff:
        accepted = cutoff.accepts(top.confidence)
        columns["coverage"] = share(accepted, True, saved.labels)
        columns["accepted_error"] = share(~top.correct, accepted, saved.labels)
    return [
        {"class": name, **{key: values[index].item() for key, values in columns.items()}}
        for index, name in enumerate(saved.class_names)
    ]


def _verdict(found: Json, size: int, level: float) -> str:
    ece, floor, p_value = found["ece"], found["noise_floor"], found["p_value"]
    if p_value > 1 - level:
        return (
            f"No miscalibration shows in {size:,} rows: an ECE of {ece:.2%} is within what a "
            f"calibrated model would show by chance ({floor:.2%} on average, p = {p_value:.2f})."
        )
    lean = found["mean_confidence"] - found["accuracy"]
    word = "overconfident" if lean > 0 else "underconfident"
    word = word if abs(lean) > ece / 2 else "miscalibrated in both directions"
    odds = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    return (
        f"The model is {word}: its ECE is {ece:.2%}, where a calibrated model would show about "
        f"{floor:.2%} by chance ({odds})."
    )
