"""Fits a rule's sets and its cut-off, each on rows that nothing before it was fitted on."""

import dataclasses
from typing import NamedTuple

import numpy as np

from calib_jax import calibrators, conformal
from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed
from calib_jax.audit import analysis, priors
from calib_jax.audit.held_out_rows import split_rows
from calib_jax.audit.readers import FittingData
from calib_jax.audit.request import Request, Settings
from calib_jax.calibrators import AnswerCutoff, Calibrator, Cutoff
from calib_jax.errors import InputError
from calib_jax.predictions.independence import independent_rows
from calib_jax.predictions.record import Predictions
from calib_jax.serving.guarantees import cutoff_covers_the_answers

# Classes without rows may take this fraction of the errors that a guarantee allows. An estimated
# prior is never exactly 0.
_NEGLIGIBLE = 0.01


class Division(NamedTuple):
    """The rows that each part of a rule is fitted on.

    Attributes:
      remaining: the other scored rows, if the sets or the cut-off took some.
    """

    calibrator: Predictions
    threshold: Predictions
    sets: Predictions | None
    cutoff: Predictions | None
    remaining: Predictions | None
    all_used: tuple[Predictions, ...]


def divided(
    scored: Predictions, held_out: FittingData, request: Request, kind: str | None, seed: int
) -> Division:
    """`kind` is the calibrator's."""
    rows = held_out.predictions
    wanted = {"`coverage`": request.set_coverage, "`target_risk`": request.target_risk}
    keywords = [keyword for keyword, rate in wanted.items() if rate]
    if keywords and held_out.unseen:
        _require_same_design(rows, scored, keywords[0])
    if not keywords or (held_out.unseen and _answers_are_raw(rows, request, kind)):
        return Division(rows, rows, None, rows if keywords else None, None, (rows,))
    # A method may have learned from a run's validation split, so the test split lends the rows.
    first, *others = _equal_parts(rows if held_out.unseen else scored, keywords, seed)
    sets = others[0] if request.set_coverage else None
    cutoff = others[-1] if request.target_risk else None
    if held_out.unseen:
        return Division(first, first if cutoff else rows, sets, cutoff, None, (rows,))
    return Division(rows, rows, sets, cutoff, first, (rows, *others))


def with_sets(calibrator: Calibrator, rows: Predictions, request: Request, seed: int) -> Calibrator:
    assert request.set_coverage
    per_class = bool(request.per_class_coverage)
    if not per_class:  # otherwise a class without rows is in every set
        _require_the_priors_classes(rows, calibrator, "`coverage`", 1 - request.set_coverage)
    rows = independent_rows(priors.as_deployed(rows, calibrator), seed, within_classes=per_class)
    with analysis.without_library_warnings():
        sets = conformal.fit(
            analysis.calibrated_probs(rows, calibrator),
            rows.labels,
            coverage=request.set_coverage,
            score=request.set_score or "lac",
            per_class=per_class,
            seed=seed,
        )
    return dataclasses.replace(calibrator, prediction_sets=sets)


def with_cutoff(
    calibrator: Calibrator, rows: Predictions, target_risk: float, settings: Settings
) -> tuple[Calibrator, Json]:
    """If none is found, nothing is accepted, and the record says how many rows there were."""
    _require_the_priors_classes(rows, calibrator, "`target_risk`", target_risk)
    rows = independent_rows(priors.as_deployed(rows, calibrator), settings.seed)
    answers, is_raw = analysis.answers(rows, calibrator), cutoff_covers_the_answers(calibrator)
    is_right, counts, threshold = answers.answer == rows.labels, answers.accepted, 1.0
    if answers.unfamiliar is not None:
        # An unfamiliar row counts only if it is wrong. The bound then holds whether or not such
        # rows are withheld, so it also covers the scores alone, from which nothing is flagged.
        unflagged = analysis.answers(rows.replace(familiarity=None), calibrator)
        counts = unflagged.accepted & ~(answers.unfamiliar & is_right)
        rate = calibrator.unfamiliar_rate
        calibrator = dataclasses.replace(calibrator, cutoff_unfamiliar_rate=rate)
    scores = (answers.raw_confidence if is_raw else answers.answer_probability)[counts]
    is_right = is_right[counts]
    guarantee = {"target_risk": target_risk, "level": settings.level}
    if len(scores) and (found := calibrators.fit_cutoff(scores, is_right, **guarantee)):
        threshold = found.threshold
    record = {} if threshold < 1 else {"cutoff_rows": len(scores)}
    if is_raw:
        return dataclasses.replace(calibrator, cutoff=Cutoff(threshold, **guarantee)), record
    cutoff = AnswerCutoff(threshold=threshold, **guarantee)
    return dataclasses.replace(calibrator, answer_cutoff=cutoff), record


def _answers_are_raw(rows: Predictions, request: Request, kind: str | None) -> bool:
    """Whether nothing that is fitted affects an answer, so that the cut-off can use every row."""
    is_top_label = request.top_label or rows.form == "confidence"
    others = (request.set_coverage, request.prior, request.decision_threshold)
    keeps_the_class = is_top_label or kind in (None, "none", "temperature")
    return keeps_the_class and all(x is None for x in others)


def _equal_parts(rows: Predictions, keywords: list[str], seed: int) -> list[Predictions]:
    """One part for each keyword, after a first one."""
    parts = []
    for count in range(len(keywords) + 1, 1, -1):
        first, rest = split_rows(rows, 1 / count, seed)
        if not (len(first) and len(rest)):
            raise InputError(f"{keywords[-1]} needs more rows than {rows.name} has.")
        parts.append(rows.take(first))
        rows = rows.take(rest)
    return [*parts, rows]


def _require_same_design(rows: Predictions, scored: Predictions, keyword: str) -> None:
    """Held-out rows that are dependent or weighted, but not marked so, would void a guarantee."""
    if scored.clusters and not rows.clusters:
        raise InputError(
            f"{keyword} can't be guaranteed, because {rows.name} lacks the column of clusters, "
            f"{scored.clusters.column!r}. Add it, with another value in each row if they are "
            "independent, or put all the rows in one file and use `split`."
        )
    if scored.weights is not None and rows.weights is None:
        raise InputError(
            f"{keyword} can't be guaranteed, because {rows.name} lacks the column of weights. Add "
            "it, with 1 in every row if they are a plain random sample, or use `split`."
        )


def _require_the_priors_classes(
    rows: Predictions, calibrator: Calibrator, keyword: str, error_rate: float
) -> None:
    if not calibrator.prior:
        return
    missing = np.where(rows.frequencies() == 0, calibrator.prior.target, 0)
    if missing.sum() > _NEGLIGIBLE * error_rate:
        names = listed([rows.class_names[k] for k in np.flatnonzero(missing)])
        raise InputError(
            f"{keyword} can't be guaranteed, because `prior` gives {missing.sum():.2%} to {names}, "
            f"and the {len(rows.labels):,} rows of {rows.name} that it would rest on have no "
            "example of that. Add labelled examples of every class."
        )
