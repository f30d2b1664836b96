"""What `calib-jax predict` prints."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from calib_jax._text import printable, spreadsheet_text


class Classified(NamedTuple):
    paths: Sequence[str]
    class_names: Sequence[str]
    probs: np.ndarray
    ask_a_person: np.ndarray | None


def as_table(found: Classified) -> str:
    def named(probs: np.ndarray, rank: int) -> list[str]:
        index = np.argsort(-probs, kind="stable")[rank]
        return [printable(found.class_names[index]), f"{probs[index]:.1%}"]

    header = ["Image", "Class", "Confidence", "Runner-up", ""]
    rows = [
        [printable(path), *named(probs, 0), *named(probs, 1)]
        for path, probs in zip(found.paths, found.probs, strict=True)
    ]
    if found.ask_a_person is not None:
        header.append("")
        for row, ask in zip(rows, found.ask_a_person, strict=True):
            row.append("ask a person" if ask else "")
    alignment = ["left", "left", "right", "left", "right"] if rows else None
    return tabulate(rows, header, disable_numparse=True, colalign=alignment) + "\n"


def as_csv(found: Classified) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    marks = [] if found.ask_a_person is None else [found.ask_a_person]
    columns = [f"prob_{name}" for name in found.class_names]
    writer.writerow(["path", "class", "confidence", *["ask_a_person"] * len(marks), *columns])
    for row, (path, probs) in enumerate(zip(found.paths, found.probs, strict=True)):
        # "./" keeps a path from being read as a formula, and leaves it a path.
        path = re.sub(r"^(?=[=+@\s-])", "./", path)
        name = spreadsheet_text(found.class_names[probs.argmax()])
        top, *each = (f"{value:.6g}" for value in (probs.max(), *probs))
        writer.writerow([path, name, top, *(bool(mark[row]) for mark in marks), *each])
    return text.getvalue()
