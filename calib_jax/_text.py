"""Keeps users' text as text, in a terminal or a spreadsheet."""

import re


def printable(text: str) -> str:
    """With line breaks and terminal escapes spelled out."""
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)


def spreadsheet_text(text: str) -> str:
    """With an apostrophe first, if a spreadsheet would take it for a formula."""
    is_formula = re.match(r"\s*[=+@-]", text) and not re.fullmatch(r"[+-]\d+(\.\d+)?", text)
    return f"'{text}" if is_formula else text
