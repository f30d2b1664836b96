"""What the monitor is asked for, beside the options that say how to read its files."""

import dataclasses
from pathlib import Path

from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.predictions.tables.dates import ORDERS

PERIODS = ("hour", "day", "week", "month", "year")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MonitorRequest:
    """docs/monitoring.md explains each field."""

    time_column: str | None = None
    period: str | None = None
    date_order: str | None = None
    load_calibrator: Path | None = None
    reference_labels: str | None = None
    min_drift: float = 0.0
    level: float = 0.95

    def __post_init__(self) -> None:
        checks.number("`min_drift`", self.min_drift, at_least=0, below=1)
        checks.number("`level`", self.level, above=0, below=1)
        for name, choices in (("period", PERIODS), ("date_order", ORDERS)):
            if (value := getattr(self, name)) is not None:
                checks.choice(f"`{name}`", value, choices)
                if self.time_column is None:
                    raise InputError(f"`{name}` needs `time_column`.")
