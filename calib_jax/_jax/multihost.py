"""What the hosts of one run tell each other. Every host must make the same calls, in order."""

import contextlib
import contextvars
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from tqdm import tqdm

from calib_jax._utils import nested, text
from calib_jax.errors import InputError

T = TypeVar("T")
P = ParamSpec("P")
_IN_STEP = contextvars.ContextVar("in_step", default=False)


def is_first() -> bool:
    """The first host alone reads and writes the run directory."""
    return jax.process_index() == 0


def say(message: str) -> None:
    if is_first():
        text.say(message)


def warn(messages: Iterable[str]) -> None:
    if is_first():
        text.warn(messages)


def progress_bar(items: Iterable[Any] | None = None, **options: Any) -> Any:
    """A tqdm bar that shows only on the first host's terminal, and only while it runs."""
    return tqdm(items, leave=False, disable=None if is_first() else True, **options)


def gather(value: T) -> list[T]:
    """Each host's JSON value."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    padded = np.frombuffer(text.ljust(1 << longest.bit_length()), np.uint8)  # few sizes to compile
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


@contextlib.contextmanager
def together(in_step: bool = True) -> Iterator[None]:
    """Marks code that every host runs. Outside it, a process does the first host's work itself."""
    token = _IN_STEP.set(in_step)
    try:
        yield
    finally:
        _IN_STEP.reset(token)


def on_first(function: Callable[[], T]) -> T:
    """Calls it on the first host. Every host gets its JSON result, or its `InputError`."""
    if _is_alone():
        return function()
    outcome: dict[str, Any] = {}
    try:
        with together(False):
            outcome["value"] = function() if is_first() else None
    except InputError as error:
        outcome["error"] = str(error)
    outcome = gather(outcome)[0]
    if "error" in outcome:
        raise InputError(outcome["error"])
    return outcome["value"]


def first_host_only(function: Callable[P, T]) -> Callable[P, T]:
    """A decorator that calls the function through `on_first`."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return on_first(lambda: function(*args, **kwargs))

    return call


def require_same_everywhere(value: Mapping[str, Any], description: str) -> None:
    first, *others = gather(value)
    for number, other in enumerate(others, 1):
        if differences := nested.differences(first, other):
            raise InputError(
                f"Host 0 has another {description} than host {number}: {'; '.join(differences)}. "
                "Run the same command, on the same files, on every host."
            )


def arrays_of_first(tree: T) -> T:
    """The first host's arrays. The others pass any of the same shapes."""
    return tree if _is_alone() else multihost_utils.broadcast_one_to_all(tree)


def _is_alone() -> bool:
    # In this order, so that a process which only reads a run never starts an accelerator.
    return not _IN_STEP.get() or jax.process_count() == 1
