"""Reads users' text, and keeps it text in a terminal or a spreadsheet."""

import re
import sys
from collections.abc import Iterable


def printable(text: str) -> str:
    """With line breaks and terminal escapes spelled out."""
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)


def spreadsheet_text(text: str) -> str:
    """With an apostrophe first, if a spreadsheet would take it for a formula."""
    is_formula = re.match(r"\s*[=+@-]", text) and not re.fullmatch(r"[+-]\d+(\.\d+)?", text)
    return f"'{text}" if is_formula else text


def decoded(content: bytes) -> str | None:
    """None unless it is text in UTF-8, UTF-16 or Windows-1252."""
    import charset_normalizer

    found = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    return None if found is None else str(found)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        print(f"warning: {printable(message)}", file=sys.stderr, flush=True)
