"""A rule's answers as the named columns that `apply`, `predict` and a server give."""

from collections.abc import Sequence

import numpy as np

from calib_jax.calibrators import Calibrator
from calib_jax.serving.answers import Answers, Reason, cutoff_of, keeps_the_class

_REASONS = {
    Reason.NONE: "",
    Reason.LOW_CONFIDENCE: "low confidence",
    Reason.SEVERAL_CLASSES: "several classes are plausible",
    Reason.NO_CUTOFF: "no cut-off meets the target risk",
    Reason.UNFAMILIAR: "unfamiliar input",
}


def columns_of(
    answers: Answers, class_names: Sequence[str] | None, calibrator: Calibrator, name: str
) -> dict[str, np.ndarray]:
    """`class_names` is None if the rows have a confidence alone. `name` is the calibrator's."""
    names, is_asked = np.array(class_names or (), object), ~answers.accepted
    columns = {
        "pred_label": names[answers.predicted] if class_names else None,
        "confidence": answers.confidence,
        "answer": np.where(is_asked, "", names[answers.answer]) if class_names else None,
        "ask_a_person": is_asked,
        "reason": np.array([_REASONS[reason] for reason in Reason], object)[answers.reason],
        "unfamiliar": answers.unfamiliar,
    }
    if cutoff_of(calibrator) and not keeps_the_class(calibrator):
        columns["raw_pred_label"] = names[answers.raw_predicted]
    if calibrator.decision_threshold is not None:
        columns["decision"] = names[answers.answer]
    if answers.sets is not None:
        assert answers.probs is not None
        columns["prediction_set"] = _class_lists(answers.sets, answers.probs, names)
        columns["set_size"] = answers.sets.sum(axis=1)
    columns["calibrated_by"] = np.array([name], object).repeat(len(is_asked))
    if answers.probs is not None:
        columns |= {f"prob_{x}": answers.probs[:, k] for k, x in enumerate(names)}
    return {column: values for column, values in columns.items() if values is not None}


def _class_lists(sets: np.ndarray, probs: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Each set's names, the most probable first. Equal sets share one list, to save memory."""
    sizes, lists = sets.sum(axis=1), np.empty(len(sets), object)
    for size in np.unique(sizes):
        rows = np.flatnonzero(sizes == size)
        members = sets[rows].nonzero()[1].reshape(-1, size)
        order = np.argsort(-probs[rows[:, None], members], axis=1, kind="stable")
        members = np.take_along_axis(members, order, axis=1)
        keys = members.view(f"V{members.itemsize * size}").ravel()  # one value a row sorts faster
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        lists[rows] = np.fromiter(names[members[first]].tolist(), object)[index]
    return lists
