"""The table that `calib-jax predict` prints."""

import numpy as np
from tabulate import tabulate

from calib_jax._utils.text import listed, printable
from calib_jax.evaluation.classification import ImagePredictions
from calib_jax.serving import Rule


def as_table(predictions: ImagePredictions, rule: Rule) -> str:
    answers = predictions.answers
    columns = [
        ("Image", "left", predictions.paths),
        ("Class", "left", answers["pred_label"]),
        ("Confidence", "right", _percentages(answers["confidence"])),
    ]
    if names := [x.removeprefix("prob_") for x in answers if x.startswith("prob_")]:
        probs = np.stack([answers[f"prob_{name}"] for name in names], axis=1)
        others = np.where(answers["pred_label"][:, None] == np.array(names, object), -1, probs)
        columns.append(("Runner-up", "left", [names[k] for k in others.argmax(axis=1)]))
        columns.append(("", "right", _percentages(others.max(axis=1))))
    if "prediction_set" in answers:
        columns.append(("Prediction set", "left", list(map(listed, answers["prediction_set"]))))
    if "unfamiliar" in answers and not rule.can_ask:
        columns.append(("", "left", ["unfamiliar" if x else "" for x in answers["unfamiliar"]]))
    if rule.can_ask or "decision" in answers:
        pairs = zip(answers["answer"], answers["reason"], strict=True)
        actions = [f"ask a person: {reason}" if reason else answer for answer, reason in pairs]
        columns.append(("Answer", "left", actions))
    header, alignment, cells = zip(*columns, strict=True)
    rows = [list(map(printable, row)) for row in zip(*cells, strict=True)]
    return (
        tabulate(rows, header, disable_numparse=True, colalign=alignment if rows else None) + "\n"
    )


def _percentages(values: np.ndarray) -> list[str]:
    return [f"{value:.1%}" for value in values]
