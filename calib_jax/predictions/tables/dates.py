"""Reads a column of dates or times, as people and programs write them."""

import datetime
import re
from collections.abc import Sequence

import numpy as np

from calib_jax.errors import InputError
from calib_jax.predictions.tables.named_columns import Table

ORDERS = ("dmy", "mdy", "ymd")
_HOUR = "datetime64[h]"
_MINUTES_AND_SECONDS = r":\d\d(?::\d\d(?:[.,]\d+)?)?"
_THREE_NUMBERS = re.compile(
    r"(?<![\d:])(\d{1,4}) ?[-/.年] ?(\d{1,2}) ?[-/.月] ?(\d{1,4})(?![\d:])[.日]?"
)
_LAST_COUNT = 10_000  # whole numbers below this count days or batches, and are no dates
_LAST_EXCEL_DAY, _EXCEL_START = 80_000, np.datetime64("1899-12-30", "h")
_UNIX_SECONDS = (3e8, 5e9)  # from 1979 to 2128
_NOT_A_DATE = "{} is not a date. Write it as in 2026-11-18 or 2026-11-18 09:30"


def read_times(table: Table, index: int, order: str | None) -> np.ndarray:
    """Each row's hour as it is written, or its whole number if the column only counts.

    `order` says how to read a date such as 03/04/26. Without it, the column must show that itself.
    """
    import pandas as pd

    values = table.columns[index].values
    table.refuse(pd.isna(values), index, "the time is missing")
    if values.dtype.kind == "M":
        return values.astype(_HOUR)
    if values.dtype.kind in "iuf":
        return _from_numbers(table, index, values)
    # With its minutes and seconds gone, even a long log has few different times.
    texts = pd.Series(values).astype(str).str.replace(_MINUTES_AND_SECONDS, ":00", regex=True)
    codes, distinct = pd.factorize(texts.str.strip())
    numbers = pd.to_numeric(distinct.str.replace(",", "."), errors="coerce").to_numpy(float)
    if not np.isnan(numbers).any():
        return _from_numbers(table, index, numbers[codes])
    return _from_text(table, index, distinct.tolist(), codes, order)[codes]


def _from_numbers(table: Table, index: int, numbers: np.ndarray) -> np.ndarray:
    import pandas as pd

    low, high, are_whole = numbers.min(), numbers.max(), not np.any(numbers % 1)
    if are_whole and low >= 0 and high < _LAST_COUNT:
        return numbers.astype(int)
    if low >= _LAST_COUNT and high < _LAST_EXCEL_DAY:
        return _EXCEL_START + (24 * numbers + 1e-6).astype(int)
    for per_second in (1, 10**3, 10**6, 10**9):
        if _UNIX_SECONDS[0] <= low / per_second and high / per_second < _UNIX_SECONDS[1]:
            return (numbers // (3600 * per_second)).astype(np.int64).astype(_HOUR)
    codes, distinct = pd.factorize(numbers)
    texts = [f"{x:.0f}" if not x % 1 and len(f"{x:.0f}") in (8, 14) else "" for x in distinct]
    return _from_text(table, index, texts, codes, "ymd")[codes]  # as in 20261118


def _from_text(
    table: Table, index: int, texts: Sequence[str], codes: np.ndarray, order: str | None
) -> np.ndarray:
    orders = [order] if order else ORDERS if any(map(_needs_an_order, texts)) else ["ymd"]
    readings = {x: np.array([_parsed(text, x) for text in texts], _HOUR) for x in orders}
    (first, times), *others = sorted(readings.items(), key=lambda x: np.isnat(x[1][codes]).sum())
    if (is_bad := np.isnat(times)).any():
        fault = _NOT_A_DATE
        if _needs_an_order(texts[is_bad.argmax()]):
            fault = f"{{}} is not a date in the order {first}, in which the other rows are read"
        table.refuse(is_bad[codes], index, fault)
    for other, rival in others:
        if not np.isnat(rival).any() and (differs := rival != times).any():
            code = differs.argmax()
            days = " or ".join(str(x[code].astype("datetime64[D]")) for x in (times, rival))
            raise InputError(
                f"{table.where(np.argmax(codes == code), [index])}: the date {texts[code]!r:.60} "
                f"is ambiguous. It may be {days}. Give `date_order='{first}'` or "
                f"`date_order='{other}'`."
            )
    return times


def _needs_an_order(text: str) -> bool:
    return bool((match := _THREE_NUMBERS.search(text)) and len(match[1]) < 4)


def _parsed(text: str, order: str) -> datetime.datetime | None:
    """None unless the text gives a year and a month. An offset from UTC is ignored."""
    from dateutil import parser

    def as_iso(match: re.Match[str]) -> str:
        parts = dict(zip("ymd" if len(match[1]) == 4 else order, match.groups(), strict=True))
        if len(parts["y"]) not in (2, 4):
            raise ValueError
        year = int(parts["y"]) + (2000 if len(parts["y"]) == 2 else 0)
        return datetime.date(year, int(parts["m"]), int(parts["d"])).isoformat()

    try:
        text = _THREE_NUMBERS.sub(as_iso, text, count=1)
        # The parser fills in what is missing from its default, so two defaults show any gap.
        first, second = (
            parser.parse(text, default=datetime.datetime(2000 + x, x, 1), ignoretz=True)
            for x in (1, 3)
        )
    except (ValueError, OverflowError):
        return None
    return first if first == second and first.year > 1900 else None
