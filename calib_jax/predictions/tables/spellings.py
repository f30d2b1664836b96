"""Recognises one name under the different spellings that people give it."""

import collections
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calib_jax._utils.text import listed
from calib_jax.predictions.tables.named_columns import Table

NUMBER = re.compile(r"[+-]?\d{1,100}([.,]\d*)?(e[+-]?\d+)?", re.IGNORECASE)
MISSING = {"nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "<NA>", "None", "null", "NULL", "?"}


class Categories(NamedTuple):
    """A column whose values are held once each: row i has `names[codes[i]]`."""

    column: str
    names: tuple[str, ...]
    codes: np.ndarray


def canonical(label: object) -> str:
    """The label as text, with `03`, `3.0` and `3,0` as `3`."""
    text = str(label).strip()
    if not NUMBER.fullmatch(text):
        return text
    if text.isdigit():
        return str(int(text)) if text.isascii() else text
    value = float(text.replace(",", "."))
    return str(int(value)) if math.isfinite(value) and value.is_integer() else text


def tidied(names: Sequence[str]) -> list[str]:
    """Each name's canonical form, except where that would make two names one."""
    counts = collections.Counter(map(canonical, set(names)))
    return [canonical(name) if counts[canonical(name)] == 1 else name for name in names]


def name_key(text: str) -> str:
    """Equal for names that differ only in case, spacing or how a number or an accent is written."""
    text = re.sub(r"^'(?=\s*[=+@-])", "", text)  # keeps a spreadsheet from running it as a formula
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", canonical(text)).casefold())


def as_text(value: object) -> str:
    """A cell without surrounding spaces. An empty one gives ""."""
    import pandas as pd

    if isinstance(value, str):
        return value.strip()
    return "" if pd.isna(value) is True else canonical(value)


def categories(table: Table, index: int, warnings: list[str]) -> Categories:
    """Merges spellings that differ only in case or spacing, under the most frequent one."""
    import pandas as pd

    codes, distinct = pd.factorize(table.values(index), use_na_sentinel=False)
    texts = list(map(as_text, distinct.tolist()))
    spellings = collections.defaultdict[str, dict[str, None]](dict)
    keys = list(map(name_key, texts))
    for code in np.argsort(-np.bincount(codes), kind="stable"):
        spellings[keys[code]][texts[code]] = None
    if merged := [text for each in spellings.values() if len(each) > 1 for text in each]:
        warnings.append(
            f"{table.path}, {table.named([index])}: different spellings were merged, among "
            f"{listed(merged)}."
        )
    # Numbers come first, in numerical order.
    in_order = sorted(spellings, key=lambda x: (0, len(x), x) if x.isdigit() else (1, 0, x))
    place = {key: number for number, key in enumerate(in_order)}
    names = tuple(next(iter(spellings[key])) for key in in_order)
    return Categories(table.header[index], names, np.array([place[key] for key in keys])[codes])
