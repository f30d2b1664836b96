"""What an audit is asked for: the keywords of `evaluate`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from calib_jax._utils import checks
from calib_jax._utils.records import Record
from calib_jax.calibrators.selection import FITS
from calib_jax.calibrators.temperature import OBJECTIVES
from calib_jax.conformal import SCORES
from calib_jax.errors import InputError

_MAX_BINS = 1000
_DEFAULT_COVERAGE = 0.9
_MINIMISE_NLL = ("auto", "biased_temperature", "svs", "sms")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Record):
    """The settings of the metrics and the tests."""

    num_bins: int = 15
    threshold: float = 0.6
    level: float = 0.95
    seed: int = 0

    def __post_init__(self) -> None:
        checks.integer("`num_bins`", self.num_bins, at_least=1, at_most=_MAX_BINS)
        checks.number("`threshold`", self.threshold, at_least=0, at_most=1)
        checks.number("`level`", self.level, above=0, below=1)
        checks.integer("`seed`", self.seed, at_least=0, below=2**32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request(Record):
    """What to fit and what to check. docs/evaluate.md explains each field."""

    split: float | None = None
    load_calibrator: Path | None = None
    validation_labels: str | None = None
    calibrator: str | None = None
    objective: str | None = None
    top_label: bool = False
    target_risk: float | None = None
    coverage: float | None = None
    per_class_coverage: bool | float = False
    set_score: str | None = None
    unfamiliar_rate: float | None = None
    prior: Any = None
    decision_threshold: str | float | None = None
    per_class: bool = False
    fail_above: Any = ()
    fail_below: Any = ()

    def __post_init__(self) -> None:
        rates = {name: getattr(self, name) for name in ("split", "target_risk", "coverage")}
        if not isinstance(self.per_class_coverage, bool):
            rates["per_class_coverage"] = self.per_class_coverage
            if self.coverage not in (None, self.per_class_coverage):
                raise InputError("`coverage` and `per_class_coverage` give different rates.")
        for name, rate in rates.items():
            if rate is not None:
                checks.number(f"`{name}`", rate, above=0, below=1)
        if self.unfamiliar_rate is not None:
            checks.number("`unfamiliar_rate`", self.unfamiliar_rate, at_least=0, below=1)
        for name, choices in (
            ("calibrator", (*FITS, "auto")),
            ("objective", OBJECTIVES),
            ("set_score", SCORES),
        ):
            if getattr(self, name) is not None:
                checks.choice(f"`{name}`", getattr(self, name), choices)
        if self.set_score and not self.set_coverage:
            raise InputError("`set_score` needs `coverage` or `per_class_coverage`.")
        if self.objective == "ece" and self.calibrator in _MINIMISE_NLL:
            raise InputError("`objective='ece'` applies only to `calibrator='temperature'`.")

    def require_one_way_to_fit(self, validation: Sequence[Any], saved: Any) -> None:
        if sum(map(bool, (validation, self.split, saved))) > 1:
            raise InputError("Give only one of `validation`, `split` and `load_calibrator`.")
        if self.validation_labels and not validation:
            raise InputError("`validation_labels` needs `validation`.")

    @property
    def set_coverage(self) -> float | None:
        """The rate that prediction sets must guarantee, if any are asked for."""
        if self.per_class_coverage is True:
            return self.coverage or _DEFAULT_COVERAGE
        return self.per_class_coverage or self.coverage


def number_or_percentage(text: str) -> float:
    return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
