"""Divides the new rows into days, weeks or other periods."""

from typing import NamedTuple

import numpy as np

from calib_jax.errors import InputError
from calib_jax.monitor.request import MonitorRequest
from calib_jax.predictions.readers import column_names
from calib_jax.predictions.tables.dates import read_times
from calib_jax.predictions.tables.named_columns import Table

_UNITS = {"hour": "h", "day": "D", "week": "D", "month": "M", "year": "Y"}
_A_MONDAY = np.datetime64("1970-01-05")


class Periods(NamedTuple):
    """The periods that have any rows, in order.

    Attributes:
      starts: `[periods]` dates or whole numbers, or None if there is no column of times.
      codes: `[N]`, each row's period.
    """

    starts: np.ndarray | None
    codes: np.ndarray

    @property
    def names(self) -> list[str]:
        if self.starts is None:
            return ["all"]
        suffix = ":00" if self.starts.dtype == "datetime64[h]" else ""
        return [f"{str(start).replace('T', ' ')}{suffix}" for start in self.starts]

    def totals(self, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(self.codes, values, 1 if self.starts is None else len(self.starts))


def read(table: Table, size: int, request: MonitorRequest) -> Periods:
    import pandas as pd

    if request.time_column is None:
        return Periods(None, np.zeros(size, int))
    try:
        index = column_names.named(
            column_names.header_of(table), request.time_column, "time_column"
        )
    except InputError as error:
        raise InputError(f"{table.path} {error}") from error
    if table.columns[index].is_wide or table.columns[index].num_rows != size:
        raise InputError(
            f"{table.path}, {table.named([index])}: `time_column` needs one value for each of the "
            f"{size:,} rows."
        )
    times = read_times(table, index, request.date_order)
    if times.dtype.kind == "M":
        times = times.astype(f"datetime64[{_UNITS[request.period or 'day']}]")
        if request.period == "week":
            times -= (times - _A_MONDAY) % np.timedelta64(7, "D")
    elif request.period:
        raise InputError(
            f"{table.path}, {table.named([index])} holds counts, not dates, so each of its values "
            "is a period already. Leave out `period`."
        )
    codes, starts = pd.factorize(times.view(np.int64), sort=True)
    return Periods(starts.view(times.dtype), codes)
