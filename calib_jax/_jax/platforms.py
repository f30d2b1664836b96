"""The one place that chooses between the code that is fastest on a CPU and on an accelerator.

Both forms give the same results, up to rounding. Setting CALIB_JAX_CODE_PATH to `cpu` or
`accelerator` forces one, on any device.
"""

import contextlib
import contextvars
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from calib_jax._utils import checks

_VARIABLE = "CALIB_JAX_CODE_PATH"
_IS_PORTABLE = contextvars.ContextVar("is_portable", default=False)
_STEPS_PER_DISPATCH = range(25, 76)  # enough to hide the host, and few enough to stop promptly
_MAX_IMAGES_AT_ONCE, _MAX_SMALL_INPUT = 512, 64 * 64 * 3


def is_accelerator() -> bool:
    """On a CPU, convolutions are many times slower inside a compiled loop, so loops are avoided."""
    if _IS_PORTABLE.get():
        return False
    if forced := os.environ.get(_VARIABLE):
        checks.choice(_VARIABLE, forced, ("cpu", "accelerator"))
        return forced == "accelerator"
    return jax.default_backend() != "cpu"


@contextlib.contextmanager
def portable_forms() -> Iterator[None]:
    """Leaves out compiled loops and barriers, which an exporter can't convert, on any device."""
    token = _IS_PORTABLE.set(True)
    try:
        yield
    finally:
        _IS_PORTABLE.reset(token)


def choose(*arguments: Any, cpu: Callable[..., Any], accelerator: Callable[..., Any]) -> Any:
    """Calls the function that suits the device which the arguments are compiled for."""
    if os.environ.get(_VARIABLE):
        return (accelerator if is_accelerator() else cpu)(*arguments)
    return jax.lax.platform_dependent(*arguments, cpu=cpu, default=accelerator)


def materialized(x: jax.Array) -> jax.Array:
    """Has a CPU store `x` and its gradient, which XLA would compute again for each use."""
    return x if _IS_PORTABLE.get() or is_accelerator() else jax.lax.optimization_barrier(x)


def steps_per_dispatch(asked: int | None, steps_per_epoch: int) -> int:
    """By default a count that divides the epoch, if one is near, as a remainder compiles twice."""
    if asked or not is_accelerator():
        return asked or 1
    if steps_per_epoch <= _STEPS_PER_DISPATCH[-1]:
        return steps_per_epoch
    return min(_STEPS_PER_DISPATCH, key=lambda n: (steps_per_epoch % n > 0, abs(n - 50)))


def batches_per_dispatch(asked_steps: int | None) -> int:
    """How many evaluation batches one compiled loop takes."""
    return asked_steps or (50 if is_accelerator() else 1)


def slices_at_once(
    asked: int | None, num_slices: int, slice_size: int, input_shape: Sequence[int]
) -> int:
    """The largest divisor of `num_slices` up to the number asked for, or that suits the device."""
    if asked is None:
        is_small = is_accelerator() and math.prod(input_shape) <= _MAX_SMALL_INPUT
        asked = max(1, _MAX_IMAGES_AT_ONCE // slice_size) if is_small else 1
    return max(n for n in range(1, min(asked, num_slices) + 1) if num_slices % n == 0)


def num_cores() -> int:
    """The cores that this process may use, which on a cluster are fewer than the node has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
