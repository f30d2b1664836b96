"""The audit's conclusions, in sentences."""

from collections.abc import Iterator, Sequence

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.metrics.statistics.assessment import LARGE_ECE, Assessment
from calib_jax.metrics.statistics.class_tests import Mismatch
from calib_jax.metrics.statistics.dependence import effective_size
from calib_jax.metrics.statistics.noise import NoiseFloor
from calib_jax.metrics.statistics.sample import Sample
from calib_jax.predictions.record import Predictions

_FEW_EXAMPLES = 30


def verdict(result: Assessment, predictions: Predictions, level: float) -> str:
    sample, class_names = predictions.sample, predictions.class_names
    size = _size_in_words(sample)
    if result.miscalibrated:
        findings = " ".join(_findings(result, sample, class_names, level))
        return f"{findings} Over all the tests, {_p_text(result.p_value)}."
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


def bias_advice(mismatch: Mismatch, class_names: Sequence[str], was_in_the_fit: bool) -> str:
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


def _size_in_words(sample: Sample) -> str:
    words = f"{len(sample.top.correct):,} rows"
    if sample.top.weights is not None:
        words += f" (effectively {effective_size(sample.top.weights):,.0f})"
    if sample.clusters is not None:
        words += f" from {sample.clusters.max() + 1:,} clusters"
    return words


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
        yield from details
        if is_top_wrong:
            yield (
                f"On the top label it is {_direction(sample, result.top)}, with an ECE of "
                f"{result.top.ece:.2%}."
            )
    elif is_top_wrong:
        yield (
            f"The model is {_direction(sample, result.top)}: its ECE is "
            f"{_ece_vs_chance(result.top)}."
        )
        yield from details
    else:
        yield (
            "The model is miscalibrated in a class's own probability, though its top label's ECE "
            f"of {result.top.ece:.2%} is within chance."
        )
        yield from details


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
