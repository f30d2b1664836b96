"""Lets a study's run use another of the same seed: as its source, or by `{run:VARIANT}` in a key.

A plan doesn't know its own directory, so it writes `{study}` in that place.
"""

import graphlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from calib_jax._utils import checks, nested
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError

ROOT = "{study}"
_REFERENCE = re.compile(r"\{run:([^{}]*)\}")


def named_in(value: Any) -> list[str]:
    """The rows that a value, or any text within it, refers to."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [name for item in items for name in named_in(item)]
    return _REFERENCE.findall(value) if isinstance(value, str) else []


def in_order(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """The rows as they are listed, except that each comes after those that it needs."""
    for row, needed in needs.items():
        for name in needed:
            checks.choice(f"run for {row!r} to use,", name, needs)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        circle = " needs ".join(map(repr, reversed(error.args[1])))
        raise InputError(f"None of these variants can run first: {circle}.") from error

    def with_needs(row: str) -> list[str]:
        return [*(x for name in needs[row] for x in with_needs(name)), row]

    return list(dict.fromkeys(x for row in needs for x in with_needs(row)))


def with_folders(value: Any, folders: Mapping[str, str]) -> Any:
    """Replaces each `{run:ROW}` by that row's folder in the study."""
    return _with_text(value, lambda text: _REFERENCE.sub(lambda x: f"{ROOT}/{folders[x[1]]}", text))


def located(value: Any, root: Any) -> Any:
    return _with_text(value, lambda text: text.replace(ROOT, str(root)))


def original_root(planned: Json, stored: Json) -> str | None:
    """Where the study was when a run stored its config. It may have been moved since."""
    values = dict(nested.flatten(stored))
    for path, value in nested.flatten(planned):
        if ROOT in (text := str(value)):
            pattern = "(.+)".join(map(re.escape, text.split(ROOT)))
            if match := re.fullmatch(pattern, str(values.get(path))):
                return match[1]
    return None


def _with_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
