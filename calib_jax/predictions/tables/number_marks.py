"""Tells the decimal marks in a column of text from its thousands marks.

Only a number such as 1,000 or 2.500 can be read in two ways. The other numbers then decide, since
one file has one decimal mark.
"""

import re
from collections.abc import Sequence, Set
from typing import Any

_OTHER = {".": ",", ",": "."}
_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def decimal_marks(cells: Sequence[str]) -> frozenset[str]:
    """The marks in these numbers that can only be decimal marks."""

    def is_decimal(mark: str) -> bool:
        number = rf"[^{mark}]*\d[{mark}]\d+(?:[eE][+-]?\d+)?\s*%?\s*"
        pattern = re.compile(rf"(?!{_ambiguous(mark)}[ %]*\Z){number}")
        return any(pattern.fullmatch(cell) for cell in cells if mark in cell)

    return frozenset(filter(is_decimal, _OTHER))


def with_decimal_points(cells: Any, file_marks: Set[str], may_be_large: bool) -> tuple[Any, Any]:
    """Rewrites a Series of text as Python writes numbers.

    Args:
      file_marks: the decimal marks of the file's other columns.
      may_be_large: whether a value in the thousands is plausible, as it is for a weight.

    Returns:
      The cells, and which of them can still be read in two ways.
    """
    known, is_unclear = decimal_marks(cells.tolist()) or file_marks, cells.isna()
    plain = _without(cells, _SPACES, _is_grouped(cells, _SPACES, ".,"))
    for mark, other in _OTHER.items():
        is_ambiguous = cells.str.fullmatch(_ambiguous(mark))
        is_grouped = _is_grouped(cells, mark, other)
        is_thousands_mark = may_be_large and known == {other} and mark not in file_marks
        is_decimal_mark = known == {mark} or (not known and (mark == "." or not may_be_large))
        if is_decimal_mark:
            is_grouped &= ~is_ambiguous
        elif not is_thousands_mark:
            is_unclear |= is_ambiguous
        plain = _without(plain, mark, is_grouped)
    return plain.str.replace(",", "."), is_unclear


def _without(cells: Any, marks: str, where: Any) -> Any:
    return cells.mask(where, cells[where].str.replace(f"[{marks}]", "", regex=True))


def _is_grouped(cells: Any, marks: str, decimal: str) -> Any:
    """As in 1,234,567.8, or 12,34,567.8 in India."""
    groups = rf"(?:[{marks}]\d{{2,3}})*[{marks}]\d{{3}}"
    return cells.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}{groups}(?:[{decimal}]\d*)?")


def _ambiguous(mark: str) -> str:
    """The pattern of a number that can be read in two ways."""
    return rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"
