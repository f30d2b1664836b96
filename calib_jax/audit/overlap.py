"""Detects rows that occur in both the validation and the test predictions, in any order."""

import numpy as np

from calib_jax.errors import InputError
from calib_jax.results.predictions import Predictions

_DECIMALS = 5  # so that a copy saved as text or as float32 still matches
_ERROR_FRACTION, _WARNING_FRACTION = 0.5, 0.02
_STANDARD_ERRORS = 5


def require_separate(fitted: Predictions, scored: Predictions) -> list[str]:
    """Refuses to fit on the scored rows. Returns a warning if only a few of them are shared."""
    overlap = 1.0 if _are_the_same_rows(fitted, scored) else _overlap_fraction(fitted, scored)
    if overlap > _ERROR_FRACTION:
        raise InputError(
            f"{fitted.name} holds the very predictions that are scored, and a fit to those would "
            "flatter them. Give other data, or use evaluate's --split."
        )
    if overlap > _WARNING_FRACTION:
        return [
            f"{fitted.name} and {scored.name} seem to share {overlap:.0%} of the smaller one's "
            "rows. That makes the calibrated results look better than they are."
        ]
    return []


def _are_the_same_rows(a: Predictions, b: Predictions) -> bool:
    if np.array_equal(a.values, b.values):
        return True
    if len(a.labels) != len(b.labels):
        return False
    # Sorted by outcome and then by confidence, which lies in [0, 1].
    first, second = (
        np.sort(2 * outcomes + x.sample.top.confidence.astype(float))
        for x, outcomes in zip((a, b), _outcomes(a, b), strict=True)
    )
    return np.allclose(first, second, 0, 10.0**-_DECIMALS)


def _overlap_fraction(a: Predictions, b: Predictions) -> float:
    """Estimates the fraction of the smaller set's rows that are in the larger, beyond chance.

    Rounded or saturated predictions often coincide. A new row matches one of the larger set about
    as often as one of that set's own rows matches another.
    """
    keys = (
        2 * 10**_DECIMALS * outcomes
        + np.rint(x.sample.top.confidence.astype(float) * 10**_DECIMALS)
        for x, outcomes in zip((a, b), _outcomes(a, b), strict=True)
    )
    small, large = (np.unique(rows, return_counts=True) for rows in sorted(keys, key=len))
    size = small[1].sum()
    # A row that is repeated within its own file is no further evidence.
    matches = np.isin(small[0], large[0])
    by_chance = 1 - np.sum(large[1] == 1) / large[1].sum()
    excess = small[1][matches].sum() / size - by_chance
    noise = np.sqrt((by_chance * (1 - by_chance) + 1 / size) * np.sum(small[1] ** 2.0)) / size
    return float(excess / (1 - by_chance)) if excess > _STANDARD_ERRORS * noise else 0.0


def _outcomes(a: Predictions, b: Predictions) -> list[np.ndarray]:
    """A number for each row's true class and whether it was predicted, alike in both files."""
    numbers = {name: k for k, name in enumerate({*a.class_names, *b.class_names})}
    return [
        2 * np.array([numbers[name] for name in x.class_names])[x.labels] + x.sample.top.correct
        for x in (a, b)
    ]
