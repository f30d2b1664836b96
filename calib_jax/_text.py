"""Reads users' text, and keeps it text in a terminal or a spreadsheet."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any


def printable(text: str) -> str:
    """With line breaks and terminal escapes spelled out."""
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)


def spreadsheet_text(text: str) -> str:
    """With an apostrophe first, if a spreadsheet would take it for a formula."""
    is_formula = re.match(r"\s*[=+@-]", text) and not re.fullmatch(r"[+-]\d+(\.\d+)?", text)
    return f"'{text}" if is_formula else text


def class_list(class_names: Sequence[str], is_member: Any, probs: Any) -> list[str]:
    """The names of the classes in one prediction set, the most probable first."""
    members = is_member.nonzero()[0]
    return [class_names[k] for k in members[(-probs[members]).argsort(kind="stable")]]


def csv_text(rows: Iterable[Iterable[Any]], *, is_for_a_file: bool = False) -> str:
    """CSV for standard output. A terminal would obey escapes, so there they are spelled out."""
    lines, is_for_a_terminal = [], not is_for_a_file and sys.stdout.isatty()
    for row in rows:
        cells = [printable(str(cell)) for cell in row] if is_for_a_terminal else row
        # The writer quotes a carriage return only if its line ending has one.
        csv.writer(line := io.StringIO(), lineterminator="\r\n").writerow(cells)
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def decoded(content: bytes) -> str | None:
    """None unless it is text in UTF-8, UTF-16 or Windows-1252."""
    import charset_normalizer

    found = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    return None if found is None else str(found)


def listed(names: Sequence[str], limit: int = 12) -> str:
    """Quotes the first `limit` names for a message, and counts the rest."""
    shown = ", ".join(map(repr, names[:limit]))
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        print(f"warning: {printable(message)}", file=sys.stderr, flush=True)
