"""Explains surprising results of an audit, such as an infinite NLL."""

from collections.abc import Iterator

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.audit import analysis
from calib_jax.calibrators import Calibrator, Temperature, VectorScaling
from calib_jax.metrics import rounding
from calib_jax.predictions.record import Predictions


def of_raw(predictions: Predictions) -> Iterator[str]:
    if count := _count_impossible(predictions):
        yield (
            f"The raw NLL is infinite, because {count:,} of {len(predictions.labels):,} rows give "
            "the true class a probability of 0. Rounding or half precision can cause that: save "
            "the logits instead."
        )
    if predictions.form == "probs":
        furthest = abs(predictions.values.sum(axis=1, dtype=float) - 1).max()
        if furthest > rounding.SUM_TOLERANCE + 1e-6:
            yield (
                "The probabilities were rounded to steps of "
                f"{rounding.rounding_step(predictions.values):.2g}, which explains sums that are "
                f"up to {furthest:.2g} from 1. They are scored as they stand."
            )


def of_calibrated(
    raw: Predictions, after: Predictions, calibrator: Calibrator, fitted_on: Predictions | None
) -> Iterator[str]:
    if kept := getattr(calibrator, "uncalibrated_classes", ()):
        yield (
            f"The calibrator was fitted with no examples of the class "
            f"{listed([after.class_names[k] for k in kept])}. Such a class keeps its raw "
            "probability."
        )
    elif fitted_on and (absent := analysis.absent_classes(fitted_on)):
        yield f"The calibrator was fitted with no examples of the class {listed(absent)}."
    if count := _count_impossible(after):
        remedy = "`calibrator='beta'` never gives 0."
        if isinstance(calibrator, Temperature | VectorScaling):
            remedy = "Scaling can't move a probability off 0, but `calibrator='beta'` can."
        yield (
            f"The calibrated NLL is infinite, because {count:,} of {len(after.labels):,} rows give "
            f"the true class a probability of 0. {remedy}"
        )
    before, now = raw.sample.top, after.sample.top
    if np.any(before.correct != now.correct):
        yield (
            "This calibrator also changes some rows' predicted class. The accuracy is "
            f"{before.accuracy():.2%} raw and {now.accuracy():.2%} calibrated, and `per_class` "
            "shows each class's recall."
        )


def _count_impossible(predictions: Predictions) -> int:
    probs = predictions.sample.probs
    return int(np.isinf(probs.nll(predictions.labels)).sum()) if probs else 0
