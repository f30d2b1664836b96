"""Validates settings. Each check raises an InputError that names the invalid setting."""

import difflib
import math
import numbers
import operator
from collections.abc import Collection
from typing import Any

from calib_jax.errors import InputError

_MAX_BINS = 100_000
_MAX_LEVEL = 1 - 1e-9
_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}


def number(name: str, value: Any, **bounds: float) -> None:
    """Requires a finite number within `bounds`: any of at_least, above, at_most and below."""
    _require(name, value, numbers.Real, "a number", bounds)


def integer(name: str, value: Any, **bounds: float) -> None:
    """Requires an integer within `bounds`, which are as for `number`."""
    _require(name, value, numbers.Integral, "a whole number", bounds)


def number_or_array(name: str, value: Any, **bounds: float) -> None:
    """Like `number`, but accepts any array, because its values can't be read under `jit`."""
    if isinstance(value, numbers.Real) or not hasattr(value, "shape"):
        number(name, value, **bounds)


def num_bins(value: Any) -> None:
    """Requires a number of bins from 1 to 100,000. Far more would exhaust the memory."""
    integer("num_bins", value, at_least=1, at_most=_MAX_BINS)


def confidence_level(value: Any) -> None:
    """Requires a confidence level whose tail probability, `1 - level`, survives rounding."""
    number("level", value, above=0, below=1)
    if value > _MAX_LEVEL:
        raise InputError(
            f"level must be at most {_MAX_LEVEL}, got {value!r}. A level so close to 1 is lost "
            "to rounding. Usual levels are 0.95 and 0.99."
        )


def boolean(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, got {value!r}.")


def choice(name: str, value: Any, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"Unknown {name} {value!r}. {suggestion(str(value), options)}")


def suggestion(word: str, options: Collection[str]) -> str:
    """Returns text that lists the options, and suggests the closest one if any is similar."""
    matches = difflib.get_close_matches(word.lower(), options, n=1)
    guess = f"Did you mean {matches[0]!r}? " if matches else ""
    return f"{guess}Choose from: {', '.join(options)}."


def _require(name: str, value: Any, kind: Any, noun: str, bounds: dict[str, float]) -> None:
    if (
        isinstance(value, kind)
        and not isinstance(value, bool)
        and math.isfinite(value)
        and all(_BOUNDS[word](value, bound) for word, bound in bounds.items())
    ):
        return
    limits = " and".join(f" {word.replace('_', ' ')} {bound}" for word, bound in bounds.items())
    requirement = f"{noun},{limits}" if limits else noun
    raise InputError(f"{name} must be {requirement}, got {value!r}.")
