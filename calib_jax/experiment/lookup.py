"""Finds a config by its path or its name, and applies overrides typed on a command line."""

import ast
import importlib.resources
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from calib_jax import _checks
from calib_jax.errors import InputError
from calib_jax.experiment import factories, schema

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def get_config(name: str | os.PathLike[str]) -> ConfigDict:
    """The config that `--config=NAME` gives: a file's path, or a name like `cifar100/autolabel`.

    Words after a colon choose a variant and a recipe, as in `cifar100/autolabel:mixup,small`.
    """
    return call_file(name, "config")[0]


def call_file(name: str | os.PathLike[str], kind: str) -> tuple[Any, Path]:
    """What `get_KIND(words)` returns in the file of that path or name, and the file."""
    drive, rest = os.path.splitdrive(name)
    location, _, words = rest.partition(":")
    path, function = Path(drive + location).expanduser(), f"get_{kind}"
    if not path.is_file():
        path = _packaged(location, kind)
    if path.suffix != ".py":
        raise InputError(f"A {kind} is a Python file that defines {function}(); {path} is not.")
    try:
        make = runpy.run_path(str(path)).get(function)
    except (SyntaxError, ImportError) as error:
        raise InputError(f"The {kind} file {path} doesn't load: {error}") from error
    if make is None:
        raise InputError(f"The {kind} file {path} must define {function}().")
    if words and not make.__code__.co_argcount:
        raise InputError(f"{function}() in {path} takes no words. Remove ':{words}'.")
    needs_words = make.__code__.co_argcount > len(make.__defaults__ or ())
    return make(words) if words or needs_words else make(), path


def override(config: Any, texts: Mapping[str, str]) -> schema.Config:
    """A copy of the config with each dotted key set to the value that its text spells."""
    config = schema.plain(config)
    # Names go first, so that they drop only the old factory's keys and none typed beside them.
    for path in sorted(texts, key=lambda path: (not path.endswith(".name"), path.count("."))):
        section, name = schema.locate(config, path)
        if name == "name" and path.partition(".")[0] in schema.FACTORY_SECTIONS:
            factories.rename(path.removesuffix(".name"), section, texts[path])
        else:
            section[name] = texts[path] if _is_text(name, texts[path]) else _parse(texts[path])
    return config


def spelled(path: str, value: Any) -> str:
    """The text that `override` reads as this value."""
    is_misread = isinstance(value, str) and _parse(value) != value
    return (
        repr(value) if is_misread and not _is_text(path.rpartition(".")[2], value) else str(value)
    )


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
            f"There is no {kind} file or name {location!r}. {_checks.suggestion(name, known)}"
        )
    return known[name]


def _is_text(key: str, text: str) -> bool:
    """A folder may well be called 2024."""
    return key == "name" or (key.endswith("_dir") and text.lower() not in ("none", "null"))


def _parse(text: str) -> Any:
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for read in (int, float, ast.literal_eval):
        try:
            return read(text)
        except (ValueError, SyntaxError):
            continue
    return text
