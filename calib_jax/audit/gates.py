"""`fail_above` and `fail_below`: limits on the results, for continuous integration."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from calib_jax._utils import checks
from calib_jax._utils.storage import Json
from calib_jax.audit.request import number_or_percentage
from calib_jax.errors import InputError
from calib_jax.metrics.definitions import METRICS, Metric

_IN_EVERY_GROUP = "groups/"
_OTHER_FRACTIONS = ("noise_floor", "noise_floor_high", "ece_upper_bound", "set_empty")
SYNONYMS = {
    "nll": "negative_log_likelihood",
    "calibrated_nll": "calibrated_negative_log_likelihood",
}


class Gate(NamedTuple):
    """`side` is "above" or "below": where a result fails."""

    name: str
    side: str
    limit: float

    @property
    def is_for_groups(self) -> bool:
        return self.name.startswith(_IN_EVERY_GROUP)

    @property
    def key(self) -> str:
        """The result's name in the JSON."""
        name = self.name.removeprefix(_IN_EVERY_GROUP)
        return SYNONYMS.get(name, name)

    def excess(self, value: float) -> float:
        """Positive if the value fails."""
        if math.isnan(value):
            return math.inf
        return value - self.limit if self.side == "above" else self.limit - value


def parse(side: str, limits: Any) -> Iterator[Gate]:
    """Takes a dict, or texts such as "ece=0.05" and "ece=5%,brier=0.2"."""
    keyword = f"`fail_{side}`"
    if isinstance(limits, Mapping):
        limits = [f"{name}={value}" for name, value in limits.items()]
    elif isinstance(limits, str):
        limits = [limits]
    for text in (part for words in limits for part in words.split(",")):
        name, _, number = (part.strip() for part in text.lower().partition("="))
        try:
            limit = number_or_percentage(number)
        except ValueError:
            raise InputError(
                f"{keyword} takes METRIC=VALUE, as in ece=0.05, got {text!r}."
            ) from None
        checks.number(f"The limit of {keyword} {name}", limit)
        metric = metric_of(name.removeprefix(_IN_EVERY_GROUP))
        if metric and metric.unit == "fraction" and limit > 1:
            raise InputError(
                f"{keyword} {text} is outside the range of {metric.title}, which is a fraction. "
                f"For a percentage, write {name}={number}%."
            )
        yield Gate(name, side, limit)


def judge(gates: list[Gate], record: Json) -> Json:
    """The `limits`, each with its value, and a sentence on each of the `failures`.

    A result that couldn't be measured fails too, since it may be beyond its limit.
    """
    limits, failures = [], list[str]()
    for gate in gates:
        values = values_of(gate, record)
        excess = {group: gate.excess(value) for group, value in values.items()}
        worst, failed = max(excess, key=excess.__getitem__), [x for x in excess if excess[x] > 0]
        limits.append(
            {"metric": gate.key, "side": gate.side, "limit": gate.limit, "value": values[worst]}
            | {"worst_group": worst, "passed": not failed}
        )
        failures += [_failure(gate, group, values[group]) for group in failed]
    return {"limits": limits, "failures": failures}


def values_of(gate: Gate, record: Json) -> dict[str | None, float]:
    """The result that the gate limits, in each group or else under None. NaN is unmeasured."""
    records = {None: record}
    if gate.is_for_groups:
        if "groups" not in record:
            raise InputError(f"`fail_{gate.side}` {gate.name} needs `group_column`.")
        records = record["groups"]
    entries = [entry for results in records.values() for entry in results.items()]
    known = [key for key, value in entries if isinstance(value, int | float | None)]
    checks.choice(f"metric for `fail_{gate.side}`", gate.key, dict.fromkeys(known))
    return {
        group: math.nan if (value := results.get(gate.key)) is None else value
        for group, results in records.items()
    }


def metric_of(key: str) -> Metric | None:
    return METRICS.get(key.removeprefix("calibrated_"))


def formatted(key: str, value: float, limit: float) -> tuple[str, str]:
    """The value and the limit. The value is rounded, but never so far that it seems to tie."""
    metric = metric_of(key)
    is_fraction = (metric and metric.unit == "fraction") or key.endswith(_OTHER_FRACTIONS)
    scale, unit, least = (100, "%", 2) if is_fraction else (1, "", 4)
    shown_limit = f"{scale * limit:,.10g}{unit}"
    if math.isnan(value):
        return "not measured", shown_limit
    if isinstance(value, int) and not is_fraction:
        return f"{value:,d}", shown_limit
    value, limit = scale * value, scale * limit
    decimals = next((n for n in range(least, 16) if round(value, n) != round(limit, n)), least)
    return f"{value:,.{decimals}f}{unit}", shown_limit


def _failure(gate: Gate, group: str | None, value: float) -> str:
    subject = gate.key if group is None else f"{gate.key} in the group {group!r}"
    if math.isnan(value):
        return f"{subject} couldn't be measured, which counts as a failure."
    shown, limit = formatted(gate.key, value, gate.limit)
    return f"{subject} is {shown}, which is {gate.side} {limit}."
