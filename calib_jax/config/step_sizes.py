"""Compares AutoLabel's settings between a config and a stored run."""

from collections.abc import Callable
from typing import Any

from calib_jax._utils.storage import Json

PAPERS_NUM_UPDATES = 200
NOISE_TEST_BELOW = 1000  # the default of `methods.autolabel`
_SCALED_STEP_KEYS = ("total_step_size", "noise_test_below")


def total_of(step_size: float) -> float:
    """The `total_step_size` that a step size of the paper's amounts to."""
    return round(step_size * PAPERS_NUM_UPDATES, 10)


def in_effect(method: Json) -> Json:
    """A method's section without the scaled step's keys, where a `step_size` overrides them."""

    def used_keys(section: Json, _: Json) -> Json:
        is_unused = section.get("step_size", 0) is not None
        return {k: x for k, x in section.items() if not (is_unused and k in _SCALED_STEP_KEYS)}

    return _in_each_autolabel(used_keys, method, {})


def with_noise_test(method: Json, below: int = NOISE_TEST_BELOW) -> Json:
    """Gives `noise_test_below` to each scaled step that lacks it, so that a run records it."""

    def filled(section: Json, _: Json) -> Json:
        if section.get("step_size", 0) is not None:
            return section
        return section | {"noise_test_below": section.get("noise_test_below", below)}

    return _in_each_autolabel(filled, method, {})


def upgraded(stored: Json) -> Json:
    """A stored method section in today's keys. A run that recorded no noise test had none."""
    return with_noise_test(stored, below=0)


def as_begun(method: Json, stored: Json) -> Json:
    """Returns the settings that a stored run began with, where the same command now gives others.

    A run of the first release stored no total, and had the paper's step size at any length. One of
    the second had no noise test.
    """

    def earlier_keys(section: Json, before: Json) -> Json:
        had_no_test = before.get("step_size", 0) is None and not before.get("noise_test_below")
        if had_no_test and section.get("noise_test_below") == NOISE_TEST_BELOW:
            return section | {"noise_test_below": 0}
        step_size = before.get("step_size", 0.02)
        is_first_release = "total_step_size" not in before and before.get("name") == "autolabel"
        asked = section.get("step_size", 0), section.get("total_step_size")
        if not (
            is_first_release and step_size is not None and asked == (None, total_of(step_size))
        ):
            return section
        return in_effect(section | {"step_size": step_size})

    return _in_each_autolabel(earlier_keys, method, stored)


def _in_each_autolabel(change: Callable[[Json, Json], Json], section: Any, other: Any) -> Any:
    """`change` also gets the section at the same place in `other`."""
    if not isinstance(section, dict):
        return section
    other = other if isinstance(other, dict) else {}
    if section.get("name") == "autolabel":
        return change(section, other)
    return {key: _in_each_autolabel(change, x, other.get(key)) for key, x in section.items()}
