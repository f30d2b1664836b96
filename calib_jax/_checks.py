"""Checks on settings, each naming the setting that is wrong."""

import difflib
import math
import numbers
import operator
from collections.abc import Collection
from typing import Any

from calib_jax.errors import InputError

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
    _require(name, value, numbers.Integral, "a whole number", bounds)


def number_or_array(name: str, value: Any, **bounds: float) -> None:
    """As `number`, but arrays pass: under `jit` their values can't be read."""
    if isinstance(value, numbers.Real) or not hasattr(value, "shape"):
        number(name, value, **bounds)


def boolean(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, got {value!r}.")


def choice(name: str, value: Any, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"Unknown {name} {value!r}. {suggestion(str(value), options)}")


def suggestion(word: str, options: Collection[str]) -> str:
    """The nearest option, if one is near, and the list of them."""
    near = difflib.get_close_matches(word.lower(), options, n=1)
    guess = f"Did you mean {near[0]!r}? " if near else ""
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
    raise InputError(f"{name} must be {noun}{limits and ',' + limits}, got {value!r}.")
