"""Turns scores into one answer for each row, or sends the row to a person."""

import enum
from typing import NamedTuple

import numpy as np

from calib_jax.calibrators import AnswerCutoff, Calibrator, Cutoff, Identity, Temperature
from calib_jax.errors import InputError
from calib_jax.metrics import ties
from calib_jax.metrics.arrays import softmax, widen
from calib_jax.metrics.rows import pick

_VALUES_AT_ONCE = 2**20


class Reason(enum.IntEnum):
    """Why a row goes to a person."""

    NONE = 0
    LOW_CONFIDENCE = 1
    SEVERAL_CLASSES = 2
    NO_CUTOFF = 3
    UNFAMILIAR = 4


class Answers(NamedTuple):
    """What a rule makes of N rows. A class is an index.

    Attributes:
      predicted, confidence: the most probable class and its probability, after calibration.
      raw_predicted, raw_confidence: the same before it.
      answer, answer_probability: the class to act on, unless the row goes to a person.
      reason: a `Reason` for each row.
      unfamiliar: whether each row is unlike the training data, if that is known.
      sets: `[N, K]` booleans, if the rule has prediction sets.
      probs: `[N, K]` calibrated probabilities, if they were asked for and every class has one.
    """

    predicted: np.ndarray
    confidence: np.ndarray
    raw_predicted: np.ndarray
    raw_confidence: np.ndarray
    answer: np.ndarray
    answer_probability: np.ndarray
    reason: np.ndarray
    sets: np.ndarray | None = None
    probs: np.ndarray | None = None
    unfamiliar: np.ndarray | None = None

    @property
    def accepted(self) -> np.ndarray:
        return self.reason == Reason.NONE


def decide(
    calibrator: Calibrator,
    form: str,
    values: np.ndarray,
    raw_predicted: np.ndarray,
    ids: np.ndarray | None = None,
    *,
    keep_probs: bool = False,
) -> Answers:
    """The scores must be valid, and in the calibrator's order of classes."""
    if form == "confidence" and not is_top_label(calibrator):
        raise InputError(
            f"This {calibrator.kind} calibrator needs every class's logit or probability, and the "
            "input has only the top one."
        )
    step = max(1, _VALUES_AT_ONCE // (values.shape[1] if values.ndim == 2 else 1))
    whole: dict[str, np.ndarray] = {}
    for start in range(0, max(len(values), 1), step):
        rows = slice(start, start + step)
        own_ids = None if ids is None else ids[rows]
        block = _decide_block(calibrator, form, values[rows], raw_predicted[rows], own_ids)
        for name, part in block._asdict().items():
            if part is not None and (keep_probs or name != "probs"):
                if not start:
                    whole[name] = np.empty((len(values), *part.shape[1:]), part.dtype)
                whole[name][rows] = part
    return Answers(**whole)


def with_unfamiliar(
    answers: Answers, calibrator: Calibrator, familiarity: np.ndarray | None
) -> Answers:
    """Flags the rows whose p-value is low. A rule that can ask a person does so about them."""
    if familiarity is None or not calibrator.unfamiliar_rate:
        return answers
    is_unfamiliar, reason = familiarity <= calibrator.unfamiliar_rate, answers.reason.copy()
    if can_ask(calibrator):
        reason[is_unfamiliar & (reason != Reason.NO_CUTOFF)] = Reason.UNFAMILIAR
    return answers._replace(unfamiliar=is_unfamiliar, reason=reason)


def cutoff_of(calibrator: Calibrator) -> AnswerCutoff | Cutoff | None:
    return calibrator.answer_cutoff or calibrator.cutoff


def can_ask(calibrator: Calibrator) -> bool:
    """Whether any row can go to a person."""
    return bool(cutoff_of(calibrator) or calibrator.prediction_sets)


def is_top_label(calibrator: Calibrator) -> bool:
    """Whether it maps the top probability alone, and gives none for the other classes."""
    return getattr(calibrator, "top_label", False)


def keeps_the_class(calibrator: Calibrator) -> bool:
    """Whether the most probable class is always the same after it."""
    is_monotonic = isinstance(calibrator, Temperature | Identity) and not calibrator.prior
    return is_monotonic or is_top_label(calibrator)


def _decide_block(
    calibrator: Calibrator,
    form: str,
    values: np.ndarray,
    raw_predicted: np.ndarray,
    ids: np.ndarray | None,
) -> Answers:
    raw = softmax(values) if form == "logits" else values
    raw_confidence = raw if form == "confidence" else raw.max(axis=1)
    reason = np.zeros(len(values), np.int8)
    probs = sets = None
    if is_top_label(calibrator):
        answer = predicted = raw_predicted
        probability = confidence = calibrator.apply_unchecked("confidence", raw_confidence)
    else:
        probs = calibrator.apply_unchecked(form, values)
        predicted = raw_predicted if keeps_the_class(calibrator) else ties.most_probable(probs)
        answer = predicted
        if (threshold := calibrator.decision_threshold) is not None:
            positive = calibrator.positive_class
            is_called = ties.is_at_least(probs[:, positive], threshold)
            answer = np.where(is_called, positive, 1 - positive)
        confidence, probability = pick(probs, predicted), pick(probs, answer)
        if rule := calibrator.prediction_sets:
            is_answer = np.arange(probs.shape[1]) == answer[:, None]
            sets = rule.largest_sets(probs) | is_answer
            # No random draw may decide whether a person is asked.
            reason[sets.sum(axis=1) > 1] = Reason.SEVERAL_CLASSES
            if rule.is_random:
                sets = rule.sets(probs, ids=ids) | is_answer
    if cutoff := cutoff_of(calibrator):
        if isinstance(cutoff, AnswerCutoff):
            is_confident = ties.is_above(probability, cutoff.threshold)
        else:  # it vouches for the raw prediction, and not for an answer that differs from it
            is_confident = cutoff.accepts(raw_confidence) & (answer == raw_predicted)
        reason[(reason == Reason.NONE) & ~is_confident] = Reason.LOW_CONFIDENCE
        if cutoff.accepts_nothing:
            reason[:] = Reason.NO_CUTOFF
    return Answers(
        predicted=predicted,
        confidence=confidence,
        raw_predicted=raw_predicted,
        raw_confidence=widen(raw_confidence),
        answer=answer,
        answer_probability=probability,
        reason=reason,
        sets=sets,
        probs=probs,
    )
