"""AutoLabel's step size in a config: the paper's fixed one, or one scaled to the run."""

from collections.abc import Callable
from typing import Any

from calib_jax._utils.storage import Json

NOISE_TEST_BELOW = 1000  # the default of `methods.autolabel`
_SCALED_STEP_KEYS = ("total_step_size", "noise_test_below")


def in_effect(method: Json) -> Json:
    """A method's section without the scaled step's keys, where a `step_size` overrides them."""

    def used_keys(section: Json) -> Json:
        is_unused = section.get("step_size", 0) is not None
        return {k: x for k, x in section.items() if not (is_unused and k in _SCALED_STEP_KEYS)}

    return _in_each_autolabel(used_keys, method)


def with_noise_test(method: Json) -> Json:
    """Gives `noise_test_below` to each scaled step that lacks it, so that a run records it."""

    def filled(section: Json) -> Json:
        if section.get("step_size", 0) is not None:
            return section
        return section | {"noise_test_below": section.get("noise_test_below", NOISE_TEST_BELOW)}

    return _in_each_autolabel(filled, method)


def _in_each_autolabel(change: Callable[[Json], Json], section: Any) -> Any:
    if not isinstance(section, dict):
        return section
    if section.get("name") == "autolabel":
        return change(section)
    return {key: _in_each_autolabel(change, x) for key, x in section.items()}
