"""Turns labels as people write them into class indices."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from calib_jax.audit.saved import listed
from calib_jax.errors import InputError

Where = Callable[[int], str]  # says where a row's label stands in its file

_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?", re.IGNORECASE)
_MISSING = {"nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "<NA>", "None", "null", "NULL", "?"}
_USUAL_PAIRS = [
    ("0", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("neg", "pos"),
    ("negative", "positive"),
]


def canonical(label: object) -> str:
    """The label as text, with `3.0` and `3,0` as `3`."""
    text = str(label).strip()
    if _NUMBER.fullmatch(text) and not text.isdigit():
        value = float(text.replace(",", "."))
        return str(int(value)) if math.isfinite(value) and value.is_integer() else text
    return str(int(text)) if text.isascii() and text.isdigit() else text


def loosely(text: str) -> str:
    """Without letter case, and with one underscore for any run of spaces or punctuation."""
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


def indices(labels: np.ndarray, class_names: Sequence[str], where: Where) -> np.ndarray:
    """Matches by name, or by position if the labels are numbers and the names are not."""
    distinct, inverse = np.unique(labels, return_inverse=True)
    names, texts = [canonical(name) for name in class_names], [canonical(x) for x in distinct]
    known: dict[str, int] = {}
    if not any(name.isdigit() for name in names):
        known = {str(index): index for index in range(len(names))}
        if len(names) == 2:
            known |= {"false": 0, "true": 1}
    elif names == ["0", "1"]:
        known = {"false": 0, "true": 1}
    loose = [name_key(name) for name in names]
    if len(set(loose)) == len(loose):
        known |= {key: index for index, key in enumerate(loose)}
    exact = {name: index for index, name in enumerate(names)}
    found = np.array([exact.get(text, known.get(name_key(text), -1)) for text in texts])[inverse]
    if (found < 0).any():
        row = int(np.argmax(found < 0))
        text = texts[inverse[row]]
        advice = (
            ""
            if _NUMBER.fullmatch(text)
            else " If the labels are names, give --class_names in column order."
        )
        raise InputError(
            f"{where(row)}: the label {text!r} is out of range: the classes are "
            f"{listed(names)}.{advice}"
        )
    return found


def observed_classes(columns: Sequence[tuple[np.ndarray, Where]]) -> tuple[str, ...]:
    """The classes that occur, for a file that doesn't list them. Letter case is no difference."""
    spellings: dict[str, str] = {}
    for labels, where in columns:
        for label, row in zip(*np.unique(labels, return_index=True), strict=True):
            text = canonical(label)
            if text in _MISSING or (_NUMBER.fullmatch(text) and not text.lstrip("-").isdigit()):
                raise InputError(
                    f"{where(row)}: {text!r} is no class, unless --class_names lists it."
                )
            spellings.setdefault(name_key(text), text)
    names = list(spellings.values())
    if not all(map(_NUMBER.fullmatch, names)):
        return tuple(sorted(names))
    if sorted(names) != ["-1", "1"]:  # any other negative label marks a row as unlabelled
        for labels, where in columns:
            indices(labels, sorted((x for x in names if x.isdigit()), key=int) or ["0"], where)
    return tuple(sorted(names, key=int))


def binary_classes(labels: np.ndarray, positive: str | None, where: Where) -> tuple[str, str]:
    """The negative and the positive class, for a file with one probability."""
    distinct, rows = np.unique(labels, return_index=True)
    seen = {name_key(canonical(label)): canonical(label) for label in distinct[np.argsort(rows)]}
    for pair in _USUAL_PAIRS:
        if seen.keys() <= set(pair) or (pair[0] == "0" and seen.keys() > set(pair)):
            if positive is None or name_key(canonical(positive)) in (pair[1], "1"):
                return pair
            if name_key(canonical(positive)) in (pair[0], "0"):
                return pair[1], pair[0]
    wanted = None if positive is None else name_key(canonical(positive))
    if wanted not in seen:
        raise InputError(
            f"{where(0)}: with one probability, it must be clear which class it is for. Give "
            f"--positive_class as one of {listed(list(seen.values()))}."
        )
    others = [name for key, name in seen.items() if key != wanted]
    return others[0] if others else f"not {positive}", seen[wanted]


def in_given_order(values: np.ndarray, names: Sequence[str], positive: str | None) -> np.ndarray:
    """The result of `both_classes`, swapped if its positive class is the first of `names`."""
    if positive is None:
        return values
    (index,) = indices(np.array([positive]), names, lambda row: "The positive class")
    return values if index else values[:, ::-1]


def from_one_hot(rows: np.ndarray, where: Where) -> np.ndarray:
    sound = ((rows == 0) | (rows == 1)).all(axis=1) & (rows.sum(axis=1) == 1)
    if not sound.all():
        raise InputError(
            f"{where(int(sound.argmin()))}: a one-hot label needs a single 1 among zeros."
        )
    return rows.argmax(axis=1)


def name_key(text: str) -> str:
    """Equal for names that differ only in case, spacing or Unicode form. C and C++ differ."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", text).casefold())
