"""What `calib-jax predict` prints."""

import json
import re

import numpy as np
from tabulate import tabulate

from calib_jax._utils.text import csv_text, listed, printable
from calib_jax.evaluation.classification import ImagePredictions


def as_table(predictions: ImagePredictions) -> str:
    def named(probs: np.ndarray, rank: int) -> list[str]:
        index = np.argsort(-probs, kind="stable")[rank]
        return [printable(predictions.class_names[index]), f"{probs[index]:.1%}"]

    header = ["Image", "Class", "Confidence", "Runner-up", ""]
    rows = [
        [printable(path), *named(probs, 0), *named(probs, 1)]
        for path, probs in zip(predictions.paths, predictions.probs, strict=True)
    ]
    if predictions.sets is not None:
        header.append("Prediction set")
        for row, names in zip(rows, predictions.sets, strict=True):
            row.append(listed(names) or "(empty)")
    if predictions.ask_a_person is not None:
        header.append("")
        for row, ask in zip(rows, predictions.ask_a_person, strict=True):
            row.append("ask a person" if ask else "")
    alignment = ["left", "left", "right", "left", "right"] if rows else None
    return tabulate(rows, header, disable_numparse=True, colalign=alignment) + "\n"


def as_csv(predictions: ImagePredictions) -> str:
    extras: dict[str, list] = {}
    if predictions.ask_a_person is not None:
        extras["ask_a_person"] = predictions.ask_a_person.tolist()
    if predictions.sets is not None:
        extras["prediction_set"] = [json.dumps(x, ensure_ascii=False) for x in predictions.sets]
    for name, values in predictions.columns.items():
        is_taken = name in (*extras, "class", "confidence") or name.lower().startswith("prob_")
        extras[f"input_{name}" if is_taken else name] = list(values)
    columns = [f"prob_{name}" for name in predictions.class_names]
    rows: list[list] = [["path", "class", "confidence", *extras, *columns]]
    for row, (path, probs) in enumerate(zip(predictions.paths, predictions.probs, strict=True)):
        # "./" keeps a path from being read as a formula, and leaves it a path.
        path = re.sub(r"^(?=[=+@\s-])", "./", path)
        name = predictions.class_names[probs.argmax()]
        top, *each = (f"{value:.6g}" for value in (probs.max(), *probs))
        rows.append([path, name, top, *(column[row] for column in extras.values()), *each])
    return csv_text(rows)
