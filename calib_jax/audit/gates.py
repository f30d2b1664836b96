"""`fail_above` and `fail_below`: limits on the results, for continuous integration."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from calib_jax._utils import checks
from calib_jax._utils.storage import Json
from calib_jax.audit.request import number_or_percentage
from calib_jax.errors import InputError
from calib_jax.metrics.definitions import METRICS

_IN_EVERY_GROUP = "groups/"
_SYNONYMS = {
    "nll": "negative_log_likelihood",
    "calibrated_nll": "calibrated_negative_log_likelihood",
}


class Gate(NamedTuple):
    """`side` is "above" or "below": where a result fails."""

    name: str
    side: str
    limit: float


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
        metric = METRICS.get(name.removeprefix(_IN_EVERY_GROUP).removeprefix("calibrated_"))
        if metric and metric.unit == "fraction" and limit > 1:
            raise InputError(
                f"{keyword} {text} is outside the range of {metric.title}, which is a fraction. "
                f"For a percentage, write {name}={number}%."
            )
        yield Gate(name, side, limit)


def failures(gates: list[Gate], record: Json) -> Iterator[str]:
    """A result that couldn't be measured fails too, since it may be beyond its limit."""
    for gate in gates:
        name = gate.name.removeprefix(_IN_EVERY_GROUP)
        name, records = _SYNONYMS.get(name, name), {"": record}
        if gate.name.startswith(_IN_EVERY_GROUP):
            if "groups" not in record:
                raise InputError(f"`fail_{gate.side}` {gate.name} needs `group_column`.")
            records = {f" in the group {key!r}": x for key, x in record["groups"].items()}
        entries = [entry for results in records.values() for entry in results.items()]
        known = [key for key, value in entries if isinstance(value, int | float | None)]
        checks.choice(f"metric for `fail_{gate.side}`", name, dict.fromkeys(known))
        for where, results in records.items():
            if (value := results.get(name)) is None or math.isnan(value):
                yield f"{name}{where} couldn't be measured, which counts as a failure."
            elif value > gate.limit if gate.side == "above" else value < gate.limit:
                yield f"{name}{where} is {value:.6g}, which is {gate.side} {gate.limit:g}."
