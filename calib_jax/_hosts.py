"""What the hosts of one run tell each other. Every host must make the same calls, in order."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from calib_jax.errors import InputError

T = TypeVar("T")


def is_first() -> bool:
    """The first host alone reads and writes the run directory."""
    return jax.process_index() == 0


def say(text: str) -> None:
    if is_first():
        print(text, flush=True)


def gather(value: T) -> list[T]:
    """Each host's JSON value."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    padded = np.frombuffer(text.ljust(1 << longest.bit_length()), np.uint8)  # few sizes to compile
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def on_first(function: Callable[[], T]) -> T:
    """Calls it on the first host. Every host gets its JSON result, or its `InputError`."""
    if jax.process_count() == 1:
        return function()
    outcome: dict[str, Any] = {}
    try:
        outcome["value"] = function() if is_first() else None
    except InputError as error:
        outcome["error"] = str(error)
    outcome = gather(outcome)[0]
    if "error" in outcome:
        raise InputError(outcome["error"])
    return outcome["value"]


def arrays_of_first(tree: T) -> T:
    """The first host's arrays. The others pass any of the same shapes."""
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)
