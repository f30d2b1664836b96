"""A rule's answers for image files, as the CSV that `predict` and an export's serve.py print."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calib_jax._utils.text import csv_text


def ids_of(paths: Sequence[str]) -> list[str]:
    """The paths as the CSV has them. "./" keeps one from being a formula, and leaves it a path."""
    return [re.sub(r"^(?=[=+@\s-])", "./", path) for path in paths]


def as_csv(
    paths: Sequence[str], answers: Mapping[str, np.ndarray], others: Mapping[str, np.ndarray]
) -> str:
    """`answers` is from `Rule.apply`, and `others` are a manifest's own columns."""
    probs = {name: x for name, x in answers.items() if name.startswith("prob_")}
    columns: dict[str, Any] = {"path": ids_of(paths), "class": answers["pred_label"]}
    columns |= {name: x for name, x in answers.items() if name not in ("pred_label", *probs)}
    for name, values in others.items():
        while name in columns or name.lower().startswith("prob_"):
            name = f"input_{name}"
        columns[name] = values
    columns |= probs
    rows = zip(*(map(_cell, values) for values in columns.values()), strict=True)
    return csv_text([list(columns), *rows])


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return f"{value:.6g}" if isinstance(value, float | np.floating) else value
