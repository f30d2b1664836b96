"""Reads users' text, and keeps it text in a terminal or a spreadsheet."""

import contextlib
import contextvars
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_SIGNED_NUMBER = re.compile(r"[+-]([\d.,]*(e[+-]?\d+)? ?%?|inf|infinity)", re.IGNORECASE)
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "windows-1252")
_COLLECTORS = contextvars.ContextVar[tuple[tuple[list[str], bool], ...]]("collectors", default=())
LOGGER = logging.getLogger("calib_jax")


def printable(text: str) -> str:
    """With line breaks and terminal escapes spelled out."""
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)


def spreadsheet_text(text: str) -> str:
    """With an apostrophe first, if a spreadsheet would take it for a formula."""
    return f"'{text}" if _is_formula(text) else text


def from_spreadsheet_text(text: str) -> str:
    """The inverse of `spreadsheet_text`."""
    return text.removeprefix("'") if _is_formula(text) else text


def _is_formula(text: str) -> bool:
    """Apostrophes before one don't count, so that adding one can always be undone."""
    text = text.lstrip("'").strip()
    return text.startswith(("=", "+", "@", "-")) and not _SIGNED_NUMBER.fullmatch(text)


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """CSV for standard output."""
    is_for_a_terminal = sys.stdout.isatty()
    return "".join(f"{','.join(csv_cell(x, is_for_a_terminal) for x in row)}\n" for row in rows)


def csv_cell(value: Any, is_for_a_terminal: bool) -> str:
    """Text is never a formula. For a terminal, its escapes are spelled out too."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = printable(spreadsheet_text(value)) if is_for_a_terminal else spreadsheet_text(value)
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text


def decoded(content: bytes) -> str | None:
    """None unless it is text in UTF-8, UTF-16 or Windows-1252."""
    from bs4 import UnicodeDammit

    found = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text = found.unicode_markup or ""
    is_text = found.original_encoding in _ENCODINGS and not found.contains_replacement_characters
    is_binary = "\0" in text.partition("\n")[0]  # further down, it may pad a cell
    return text if (is_text and not is_binary) or not content else None


def listed(names: Sequence[str], limit: int = 12) -> str:
    """Quotes the first `limit` names for a message, and counts the rest."""
    shown = ", ".join(map(repr, names[:limit]))
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def numbered(size: int) -> tuple[str, ...]:
    """The names of classes that have none."""
    return tuple(map(str, range(size)))


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        for collected, quiet in _COLLECTORS.get():
            collected.append(message)
            if quiet:
                break
        else:
            LOGGER.warning(printable(message))


def say(text: str) -> None:
    """Reports progress or results, which the commands print on standard output."""
    LOGGER.info("\n".join(map(printable, text.split("\n"))))


def notify(text: str) -> None:
    """As `say`, for a remark that the commands keep out of their standard output."""
    LOGGER.info(printable(text), extra={"is_notice": True})


@contextlib.contextmanager
def collecting_warnings(*, quiet: bool = False) -> Iterator[list[str]]:
    """A list that gains each warning within the block. With `quiet`, they go nowhere else."""
    collected: list[str] = []
    token = _COLLECTORS.set(((collected, quiet), *_COLLECTORS.get()))
    try:
        yield collected
    finally:
        _COLLECTORS.reset(token)
