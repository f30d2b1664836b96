"""Fits a finished run's cut-off and prediction sets, on its saved predictions."""

import warnings

import numpy as np

from calib_jax import conformal
from calib_jax._utils.text import listed
from calib_jax.calibrators import BiasedTemperature, Calibrator, Cutoff, fit_cutoff
from calib_jax.calibrators.cutoff import rows_needed
from calib_jax.conformal import PredictionSets
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import softmax
from calib_jax.predictions.independence import independent_rows
from calib_jax.predictions.record import Predictions
from calib_jax.runs.stored_run import StoredRun


def cutoff_confidence(logits: np.ndarray, calibrator: Calibrator) -> np.ndarray:
    """What a cut-off applies to: the raw confidence, or the calibrated one if there are biases.

    Biases change the predicted class, and the guarantee must be about the class that is shown.
    """
    is_biased = isinstance(calibrator, BiasedTemperature)
    return (calibrator.apply(logits) if is_biased else softmax(logits)).max(axis=1)


def cutoff_of(
    run: StoredRun, calibrator: Calibrator, target_risk: float, level: float
) -> tuple[Cutoff | None, str]:
    """Returns the cut-off and a sentence on it. It avoids validation, which training saw."""
    # Biases that were fitted on the calibration split would void a guarantee from the same rows.
    usable = ("test",) if isinstance(calibrator, BiasedTemperature) else ("calibration", "test")
    split = next((name for name in usable if name in run.saved_splits()), None)
    if split is None:
        raise InputError(
            "`target_risk` needs data that training never saw, and this run has no "
            f"{' or '.join(usable)} split. Train with `config.data.{usable[0]}_size=N`."
        )
    predictions, sampling = _independent_rows(run, split)
    correct = calibrator.apply(predictions.logits).argmax(axis=1) == predictions.labels
    confidence = cutoff_confidence(predictions.logits, calibrator)
    cutoff = fit_cutoff(confidence, correct, target_risk=target_risk, level=level)
    risk, basis = f"{100 * target_risk:g}%", f"{len(correct):,} {split} images{sampling}"
    if cutoff:
        return cutoff, (
            f"With {100 * level:g}% confidence, at most {risk} of the images that aren't flagged "
            f"are misclassified, if they are like the run's {basis}."
        )
    return None, (
        f"All images are flagged for review: the run's {basis} can't guarantee an error below "
        f"{risk}. That takes at least {rows_needed(target_risk, level):,} confident ones with no "
        "error."
    )


def sets_of(
    run: StoredRun,
    calibrator: Calibrator,
    *,
    coverage: float,
    per_class: bool,
    score: str,
    randomized: bool = True,
) -> tuple[PredictionSets, str]:
    """Returns the sets and a sentence on them. Only the test split is new to the calibrator."""
    if "test" not in run.saved_splits():
        raise InputError(
            "`coverage` needs images that neither training nor the calibrator saw, and this run "
            "has no test split. Train with `config.data.test_size=N`."
        )
    test, sampling = _independent_rows(run, "test", within_classes=per_class)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        probs = calibrator.apply(test.logits)
        rule = conformal.fit(
            probs,
            test.labels,
            coverage=coverage,
            score=score,
            per_class=per_class,
            randomized=randomized,
        )
    rate, needed = f"{100 * coverage:g}%", conformal.rows_needed(coverage)
    if rule.thresholds == (None,):
        return rule, (
            f"Every set holds every class: a coverage of {rate} takes {needed:,} test images, and "
            f"the run has {len(probs):,}{sampling}."
        )
    sentence = (
        f"On average, at least {rate} of the sets hold the true class, "
        f"{'for each class' if per_class else 'over all classes together'}, if the images are like "
        f"the run's {len(probs):,} test images{sampling}."
    )
    if lacking := [test.class_names[k] for k, x in enumerate(rule.thresholds) if x is None]:
        sentence += (
            f" These classes have under {needed:,} of those, so they are in every set: "
            f"{listed(lacking)}."
        )
    return rule, sentence


def _independent_rows(
    run: StoredRun, split: str, within_classes: bool = False
) -> tuple[Predictions, str]:
    """The rows that a guarantee rests on, and a remark if they are a sample."""
    predictions = run.read_predictions(split)
    remark = " (a sample with at most one from each group)" if predictions.clusters else ""
    return independent_rows(predictions, seed=0, within_classes=within_classes), remark
