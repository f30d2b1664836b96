"""The audit's conclusions, and its notes on surprising results, in sentences."""

from collections.abc import Iterator, Sequence

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.calibrators import Calibrator, Temperature, VectorScaling
from calib_jax.metrics import rounding
from calib_jax.metrics.statistics.assessment import LARGE_ECE, Assessment
from calib_jax.metrics.statistics.class_tests import ClassCounts, Mismatch
from calib_jax.metrics.statistics.dependence import effective_size
from calib_jax.metrics.statistics.noise import NoiseFloor
from calib_jax.metrics.statistics.sample import Sample
from calib_jax.predictions.record import Predictions

_FEW_EXAMPLES = 30


def verdict(result: Assessment, predictions: Predictions, level: float) -> str:
    sample, class_names = predictions.sample, predictions.class_names
    if result.miscalibrated:
        findings = " ".join(_findings(result, sample, class_names, level))
        return f"{findings} Over all the tests, {_p_text(result.p_value)}."
    size = f"{len(sample.top.correct):,} rows"
    if sample.top.weights is not None:
        size += f" (effectively {effective_size(sample.top.weights):,.0f})"
    if sample.clusters is not None:
        size += f" from {sample.clusters.max() + 1:,} clusters"
    measured = f"the ECE is {_ece_vs_chance(result.top)}"
    if result.positive:
        measured = (
            f"the ECE of the positive class, {class_names[sample.positive]!r}, is "
            f"{_ece_vs_chance(result.positive)}, and the top label's is {result.top.ece:.2%}"
        )
    if result.miscalibrated is None:
        return (
            f"Too few rows to tell: {size} can't rule out an ECE of {LARGE_ECE:.0%}, and it "
            f"could be as large as {result.ece_upper_bound:.1%}. Here {measured} "
            f"({_p_text(result.p_value)})."
        )
    sentences = [
        f"No miscalibration shows in {size}: {measured} ({_p_text(result.p_value)}).",
        f"This many rows could have hidden an ECE of up to {result.ece_upper_bound:.1%}.",
    ]
    if sample.labels is None:
        sentences.append("Only the top label was tested, not each class's probability.")
    elif (counts := np.bincount(sample.labels, minlength=len(class_names))).min() < _FEW_EXAMPLES:
        rarest = class_names[int(counts.argmin())]
        sentences.append(
            f"The class {rarest!r} has only {counts.min()} examples, so its own probability could "
            "be far off."
        )
    return " ".join(sentences)


def bias_advice(
    result: Assessment, class_names: Sequence[str], fitted_on: Predictions | None, level: float
) -> str | None:
    """What to do if a temperature leaves a class's mean probability off its frequency.

    The rows behind `result`, and `fitted_on`, are both scaled by that temperature.
    """
    mismatch = result.overall
    if not (result.miscalibrated and mismatch and mismatch.p_value <= 1 - level):
        return None
    was_in_the_fit = True
    if fitted_on and fitted_on.sample.probs:
        counts = ClassCounts(fitted_on.sample.probs, fitted_on.labels, fitted_on.sample.design)
        in_fit = counts.worst_overall(np.array([mismatch.class_index]))
        gaps = [x.mean_probability - x.frequency for x in (mismatch, in_fit)]
        was_in_the_fit = gaps[1] / gaps[0] > 0.5
    name = repr(class_names[mismatch.class_index])
    if was_in_the_fit:
        kind = "beta" if len(class_names) == 2 else "biased_temperature"
        return (
            f"A temperature can't change how much a model favours {name} overall, but a bias can: "
            f"use `calibrator='{kind}'`, or `calibrator='auto'`."
        )
    return (
        f"The rows that the temperature was fitted on don't show this error, so {name} may be more "
        "or less common among them. Fit a bias, with `calibrator='biased_temperature'`, on rows "
        "like the scored ones, or give their class frequencies as `prior`."
    )


def of_groups(column: str, names: list[str], assessments: dict[str, Assessment], worst: str) -> str:
    failing = [name for name, result in assessments.items() if result.miscalibrated]
    unclear = [x for x in names if x not in assessments or assessments[x].miscalibrated is None]
    of_all = f"of the {len(names):,} groups of {column!r}"
    sentences = []
    if failing:
        sentences.append(
            f"Miscalibration shows in {len(failing):,} {of_all}, allowing for how many there are: "
            f"{listed(failing)}."
        )
    elif len(unclear) < len(names):
        sentences.append(
            f"None {of_all} shows miscalibration of its own, allowing for how many there are."
        )
    if unclear:
        sentences.append(
            f"There are too few rows to tell in {len(unclear):,} {of_all}: {listed(unclear)}."
        )
    if len(unclear) < len(names):
        sentences.append(f"The worst is {worst!r}.")
    return " ".join(sentences)


def notes_on_raw(predictions: Predictions) -> Iterator[str]:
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


def notes_on_calibrated(
    raw: Predictions, after: Predictions, calibrator: Calibrator, fitted_on: Predictions | None
) -> Iterator[str]:
    if kept := getattr(calibrator, "uncalibrated_classes", ()):
        yield (
            f"The calibrator was fitted with no examples of the class "
            f"{listed([after.class_names[k] for k in kept])}. Such a class keeps its raw "
            "probability."
        )
    elif fitted_on and (absent := fitted_on.absent_classes()):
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


def _findings(
    result: Assessment, sample: Sample, class_names: Sequence[str], level: float
) -> Iterator[str]:
    """The positive class comes first, if there is one. At least one finding is significant."""
    mismatches = [x for x in (result.overall, result.in_range) if x and x.p_value <= 1 - level]
    is_counted = sample.top.weights is None and sample.clusters is None
    details = [_mismatch(x, class_names, is_counted) for x in mismatches[:1]]
    is_top_wrong = result.top.p_value <= 1 - level or not (details or result.positive)
    if result.positive:
        name = class_names[sample.positive]
        yield (
            f"The model is miscalibrated: the ECE of the positive class, {name!r}, is "
            f"{_ece_vs_chance(result.positive)}."
        )
    elif is_top_wrong:
        yield (
            f"The model is {_direction(sample, result.top)}: its ECE is "
            f"{_ece_vs_chance(result.top)}."
        )
    else:
        yield (
            "The model is miscalibrated in a class's own probability, though its top label's ECE "
            f"of {result.top.ece:.2%} is within chance."
        )
    yield from details
    if result.positive and is_top_wrong:
        yield (
            f"On the top label it is {_direction(sample, result.top)}, with an ECE of "
            f"{result.top.ece:.2%}."
        )


def _mismatch(mismatch: Mismatch, class_names: Sequence[str], is_counted: bool) -> str:
    name = repr(class_names[mismatch.class_index])
    subject, count = f"The class {name} has", f"{mismatch.num_rows:,} " if is_counted else ""
    if (mismatch.low, mismatch.high) != (0, 1):
        subject = (
            f"In the {count}rows that give the class {name} between "
            f"{mismatch.low:.0%} and {mismatch.high:.0%}, it has"
        )
    return (
        f"{subject} a mean probability of {mismatch.mean_probability:.2%}, and occurs "
        f"{mismatch.frequency:.2%} of the time."
    )


def _direction(sample: Sample, noise: NoiseFloor) -> str:
    gap = sample.top.mean_confidence() - sample.top.accuracy()
    if abs(gap) <= noise.ece / 2:
        return "miscalibrated in both directions"
    return "overconfident" if gap > 0 else "underconfident"


def _ece_vs_chance(noise: NoiseFloor) -> str:
    return f"{noise.ece:.2%}, where a calibrated model would show about {noise.floor:.2%} by chance"


def _p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
