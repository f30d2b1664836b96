"""Finds a config or a study by its path or its name."""

import importlib.resources
import os
import runpy
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from calib_jax._utils import checks
from calib_jax.errors import InputError


def get_config(name: str | os.PathLike[str]) -> ConfigDict:
    """Loads the config that `--config=NAME` would use.

    Args:
      name: a config file's path, or a built-in config's name such as `cifar100/autolabel`. Words
        after a colon choose a variant and a recipe, as in `cifar100/autolabel:mixup,small`.

    Returns:
      A mutable config, for `calib_jax.train`.

    Example:
      >>> config = get_config("cifar100/autolabel:small")
      >>> config.num_epochs, config.method.name
      (15, 'autolabel')
    """
    return call_file(name, "config")[0]


def call_file(name: str | os.PathLike[str], kind: str) -> tuple[Any, Path]:
    """Calls `get_KIND(words)` in the file of that path or name. Returns the result and the file."""
    location, _, words = os.fspath(name).partition(":")
    path, function = Path(location).expanduser(), f"get_{kind}"
    if not path.is_file():
        path = _packaged(location, kind)
    if path.suffix != ".py":
        raise InputError(f"A {kind} is a Python file that defines {function}(); {path} is not.")
    try:
        make = runpy.run_path(str(path)).get(function)
    except SyntaxError as error:  # its message has the file and the line
        raise InputError(f"The {kind} file {path} doesn't load: {error}") from error
    if make is None:
        raise InputError(f"The {kind} file {path} must define {function}().")
    if words and not make.__code__.co_argcount:
        raise InputError(f"{function}() in {path} takes no words. Remove ':{words}'.")
    needs_words = make.__code__.co_argcount > len(make.__defaults__ or ())
    return make(words) if words or needs_words else make(), path


def _packaged(location: str, kind: str) -> Path:
    root = Path(str(importlib.resources.files("calib_jax.configs")))
    known = {
        f"{path.parent.name}/{path.stem}".removeprefix("studies/"): path
        for path in sorted(root.glob("*/*.py"))
        if (path.parent.name == "studies") == (kind == "study")
    }
    name = location.removeprefix("configs/").removeprefix("studies/").removesuffix(".py")
    if name not in known:
        raise InputError(
            f"There is no {kind} file or name {location!r}. {checks.suggestion(name, known)}"
        )
    return known[name]
