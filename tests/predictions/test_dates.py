"""Dates and times as people and programs write them."""

import datetime

import numpy as np
import pandas as pd
import pytest

from calib_jax.audit.readers import table_of
from calib_jax.errors import InputError
from calib_jax.predictions.tables.dates import read_times

TIMES = [datetime.datetime(2026, 11, 3, 9, 30, 5), datetime.datetime(2026, 11, 18, 23, 59, 59)]
SECONDS = np.array(TIMES, "datetime64[s]").astype(int)


def read(cells, order=None):
    return read_times(table_of({"when": cells}, "log", 1), 0, order).astype(str).tolist()


@pytest.mark.parametrize(
    "cells",
    [
        *(
            [time.strftime(layout) for time in TIMES]
            for layout in (
                "%Y-%m-%dT%H:%M:%S.%fZ",
                "%Y-%m-%d %H:%M:%S-05:30",
                "%Y/%m/%d %H:%M",
                "%d/%m/%Y %H:%M",
                "%m/%d/%y %I:%M:%S %p",
                "%d.%m.%Y, %H:%M",
                "%a, %d %b %Y %H:%M:%S GMT",
                "%a %b %d %H:%M:%S %Y",
                "%B %d, %Y at %I:%M %p",
                "%d-%b-%y %H:%M",
                "%Y年%m月%d日 %H:%M",
                "%Y%m%dT%H%M%S",
                "%Y%m%d%H%M%S",
            )
        ),
        ["2026-11-03 09:30", " 18 nov 2026 11:59pm"],
        TIMES,
        pd.Series(TIMES),
        pd.Series(TIMES).dt.tz_localize("Asia/Tokyo"),
        SECONDS,
        SECONDS * 1000,
        (SECONDS + 0.5).astype(str),
        SECONDS / 86_400 + 25_569,
    ],
    ids=lambda cells: str(cells[0]),
)
def test_times(cells):
    assert read(cells) == ["2026-11-03T09", "2026-11-18T23"]


@pytest.mark.parametrize("cells", [[20261103], ["3rd November 2026"], [datetime.date(2026, 11, 3)]])
def test_days(cells):
    assert read(cells) == ["2026-11-03T00"]


def test_an_order_settles_an_ambiguous_date():
    assert (read(["03/04/26"], "dmy"), read(["03/04/26"], "mdy")) == (
        ["2026-04-03T00"],
        ["2026-03-04T00"],
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            ["01/01/2026", "03/04/2026"],
            "row 1, column 'when'.*'03/04/2026' is ambiguous.*date_order",
        ),
        (["18/11/26"], "ambiguous"),
        (["18/11/2026", "19/11/2026", "11/20/2026"], "'11/20/2026' is not a date in the order dmy"),
        (["2026-11-18", "2026-18-11"], "row 1.*not a date"),
        (["2026-11-18", "Nov 19"], "row 1.*not a date"),
        (["2026-11-18", "18"], "row 1.*not a date"),
        (["2026-11-18", " "], "row 1.*not a date"),
        (["2026-11-18", None], "row 1.*missing"),
        (["09:30"], "not a date"),
        ([0.5, 1.5], "not a date"),
    ],
)
def test_what_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        read(cells)
