"""Audits many draws of a design, and counts the wrong answers."""

import collections
import math
import zlib
from collections.abc import Iterator

import numpy as np
from scipy import special

from benchmarks.error_rates.designs import Design, predictions
from calib_jax import metrics
from calib_jax._utils.storage import Json
from calib_jax.audit import analysis, decisions, groups
from calib_jax.audit.request import Settings
from calib_jax.metrics.outcomes import reaches
from calib_jax.metrics.statistics import significance
from calib_jax.metrics.statistics.assessment import Assessment
from calib_jax.predictions.record import Predictions

CALIBRATION_ERRORS = (
    *("ece", "ace", "adaptive_ece", "thresholded_ece", "maximum_calibration_error"),
    *("debiased_rms_calibration_error", "smooth_ece", "classwise_ece", "positive_class_ece"),
)
_PAIRED = ("accuracy", "negative_log_likelihood", "ece", "auroc")
_SETTINGS = Settings(num_bins=15, threshold=0.6, level=0.95, seed=0)
_THRESHOLD = 0.05
_POPULATION_ROWS = 500_000


def draws(design: Design, title: str, repeats: int, seed: int) -> Iterator[Predictions]:
    """Each design has a stream of its own, so that one can be run without the others."""
    rng = np.random.default_rng([seed, zlib.crc32(title.encode())])
    return (design(rng) for _ in range(repeats))


def verdict_rates(design: Design, title: str, repeats: int, seed: int) -> Json:
    """The shares of draws that are called miscalibrated, and that get "too few rows"."""
    verdicts = [
        analysis.assessment(saved, _SETTINGS).miscalibrated
        for saved in draws(design, title, repeats, seed)
    ]
    return _shares(verdicts)


def all_rates(design: Design, title: str, repeats: int, seed: int, is_calibrated: bool) -> Json:
    """`verdict_rates`, each interval's coverage, and each paired test's false alarms."""
    truth, rng = _truth(design, seed, is_calibrated), np.random.default_rng(seed)
    verdicts, covered, paired = [], collections.defaultdict(list), collections.defaultdict(list)
    for saved in draws(design, title, repeats, seed + 1):
        overall, by_group = analysis.assessment(saved, _SETTINGS), dict[str, Assessment]()
        if saved.groups:
            overall, by_group = groups.assess_each(saved, overall, _SETTINGS, saved)
        verdicts.append(any(x.miscalibrated for x in by_group.values()) or overall.miscalibrated)
        parts = [("", saved, overall)]
        if saved.groups:
            parts += [("group/", saved.take(x), by_group[k]) for k, x in groups.rows_of_each(saved)]
        for prefix, part, assessed in parts:
            for name, is_covered in _coverage(part, saved, assessed, truth).items():
                covered[prefix + name].append(is_covered)
        a, b = (_blurred(rng, saved).sample for _ in range(2))
        for name, x in significance.compare_samples(a, b, _PAIRED, **vars(_SETTINGS)).items():
            paired[name].append(x.p_value <= 0.05)
    return _shares(verdicts) | {
        "coverage": {name: round(float(np.mean(x)), 4) for name, x in covered.items()},
        "paired_false_alarms": {name: round(float(np.mean(x)), 4) for name, x in paired.items()},
    }


def _shares(verdicts: list[bool | None]) -> Json:
    shares = {"miscalibrated": verdicts.count(True), "too_few_rows": verdicts.count(None)}
    return {"repeats": len(verdicts)} | {name: x / len(verdicts) for name, x in shares.items()}


def _coverage(
    part: Predictions, whole: Predictions, assessed: Assessment, truth: dict[str, float]
) -> dict[str, bool]:
    """Whether each of the audit's intervals holds the truth, unless the metric is undefined."""
    # Where the tests find nothing, a calibration error's interval starts at 0 and so holds a truth
    # of 0. Not resampling those saves two thirds of the time.
    is_clear = assessed.own_p_value > 1 - _SETTINGS.level
    certain = [x for x in CALIBRATION_ERRORS if is_clear and truth.get(x) == 0]
    names = [x for x in truth if x not in (*certain, *decisions.RATES)]
    found = significance.sample_intervals(
        analysis.sample_of(part, whole), names, **vars(_SETTINGS), p_value=assessed.own_p_value
    )
    ends = {name: [x.low, x.high] for name, x in found.items()}
    if part.is_binary:
        is_called = reaches(part.values[:, 1], _THRESHOLD)
        record = decisions.measure(part, is_called, _SETTINGS.level, whole)
        ends |= {name: record[f"{name}_interval"] for name in decisions.RATES}
    return dict.fromkeys(certain, True) | {
        name: low <= truth[name] <= high
        for name, (low, high) in ends.items()
        if not math.isnan(low)
    }


def _truth(design: Design, seed: int, is_calibrated: bool) -> dict[str, float]:
    """Each metric on many pooled draws. A calibrated model's calibration errors are exactly 0."""
    rng, parts = np.random.default_rng(seed), list[Predictions]()
    while len(parts) < 100 or sum(len(x.labels) for x in parts) < _POPULATION_ROWS:
        parts.append(design(rng))
    probs, labels, weights = (
        np.concatenate([getattr(x, field) for x in parts])
        for field in ("values", "labels", "counts")
    )
    truth = {}
    for name in metrics.intervals(parts[0].values, parts[0].labels):
        metric = getattr(metrics, name.replace("negative_log_likelihood", "nll"))
        is_zero = is_calibrated and name in CALIBRATION_ERRORS
        with np.errstate(divide="ignore"):
            truth[name] = 0.0 if is_zero else float(metric(probs, labels, weights=weights))
    if parts[0].is_binary:
        rates = metrics.decision_rates(probs, labels, weights=weights, threshold=_THRESHOLD)
        truth |= rates._asdict()
    return {name: x for name, x in truth.items() if math.isfinite(x)}


def _blurred(rng: np.random.Generator, saved: Predictions) -> Predictions:
    """A model with noise on its logits. Any two such models are equally good."""
    units = np.arange(len(saved.labels)) if saved.clusters is None else saved.clusters.codes
    noise = rng.standard_normal((units.max() + 1, saved.values.shape[1]))[units]
    probs = special.softmax(np.log(saved.values + 1e-6) + noise / 2, axis=1)
    return predictions(probs, saved.labels, weights=saved.weights, clusters=saved.clusters)
