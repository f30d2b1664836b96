"""Imports the code that a config names as `module:name`, and notices when that code changes."""

import ast
import contextlib
import hashlib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from calib_jax._utils import tracebacks
from calib_jax._utils.storage import Json
from calib_jax._utils.text import notify
from calib_jax.config import user_reads
from calib_jax.errors import InputError

# The name can't begin with a digit, so TFDS's `mnist:3.0.1` is no reference.
_REFERENCE = re.compile(r"[^:]+:[^\W\d][\w.]*")
_OPENED_ON_IMPORT: dict[str, user_reads.Opened] = {}  # by module, since each is imported once


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and bool(_REFERENCE.fullmatch(value))


def require_reference(key: str, value: Any) -> None:
    if not is_reference(value):
        raise InputError(f"{key} must name your code as module:function, got {value!r}.")


def resolve(key: str, reference: str) -> Any:
    """Imports what the config's `key` names. An error inside the module is raised as it is."""
    module_name, _, attributes = reference.partition(":")
    advice = (
        "Write it as module:factory, without .py, and with the module installed, in the working "
        "directory or on PYTHONPATH."
    )
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", module_name):
        raise InputError(f"{key}: can't import {reference!r}. {advice}")
    user_reads.watch(module_name)
    try:
        with user_reads.recording() as opened:
            found = importlib.import_module(module_name)
        if opened.read:
            _OPENED_ON_IMPORT[module_name] = opened
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):  # the module's own import failed
            raise
        raise InputError(f"{key}: can't import {reference!r} ({error}). {advice}") from error
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            raise InputError(
                f"{key}: can't import {reference!r}, because {module_name} has no {attribute!r}."
            )
        found = getattr(found, attribute)
    return found


def resolve_function(key: str, reference: str) -> Callable[..., Any]:
    if not callable(function := resolve(key, reference)):
        raise InputError(f"{key}: {reference!r} must be a function.")
    return function


def announce(references: Iterable[str | None], run_folder: os.PathLike[str]) -> None:
    """Names the code that a stored run is about to have imported.

    A run may come from anyone, so a module inside its folder is refused, unless the user has
    imported it already or put it on the path themselves.
    """
    for reference in dict.fromkeys(references):
        if reference is None or not is_reference(reference):
            continue
        module_name = reference.partition(":")[0]
        if module_name not in sys.modules and _would_load_from(module_name, Path(run_folder)):
            raise InputError(
                f"The run names {reference!r}, and that module lies inside the run's own folder, "
                f"so it is not imported. If you trust it, set PYTHONPATH={Path.cwd()}."
            )
        notify(f"Importing {reference}, which the run names.")


def fingerprints(references: Iterable[str]) -> Json:
    """For each reference, a digest of its module's file and of the user's files that it imports."""
    digests = {}
    for reference in references:
        resolve("The config", reference)
        files = _source_files(reference.partition(":")[0])
        digests[reference] = {str(file): _digest(file) for file in sorted(files)}
    return digests


def opened_on_import(references: Iterable[str]) -> user_reads.Opened:
    """The files that these references' modules opened while they were imported."""
    modules = {reference.partition(":")[0] for reference in references}
    found = [opened for module, opened in _OPENED_ON_IMPORT.items() if module in modules]
    return user_reads.Opened({path for x in found for path in x.read - x.written})


def on_disk(stored: Json) -> Json:
    """Stored fingerprints as their files are now, without importing anything."""
    return {
        reference: {file: _digest(Path(file)) or digest for file, digest in files.items()}
        for reference, files in stored.items()
    }


def changed(stored: Json, current: Json) -> list[str]:
    """The references whose code differs. Moving a file doesn't count."""
    return [
        reference
        for reference, files in current.items()
        if reference in stored and set(files.values()) != set(stored[reference].values())
    ]


def _would_load_from(module_name: str, run_folder: Path) -> bool:
    """Whether importing it through the working directory would run a file in the folder."""
    working, parts = Path.cwd(), module_name.split(".")
    chosen = [Path(x).resolve() for x in os.environ.get("PYTHONPATH", "").split(os.pathsep) if x]
    # Finding a top-level module runs no code, as finding a submodule would.
    spec = importlib.util.find_spec(parts[0]) if parts[0] and working not in chosen else None
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    if not any(place and Path(place).absolute().parent == working for place in places):
        return False
    return working.joinpath(*parts).resolve().is_relative_to(run_folder.resolve())


def _source_files(module_name: str) -> set[Path]:
    """The module's file and those that it imports, but for installed libraries."""
    files: set[Path] = set()
    waiting = [module_name]
    while waiting:
        spec = _find_own(waiting.pop())
        file = Path(spec.origin).resolve() if spec and spec.origin else None
        if spec and file and file.suffix == ".py" and file not in files:
            files.add(file)
            with contextlib.suppress(OSError, SyntaxError, ImportError):  # it changed just now
                waiting += _imported_names(ast.parse(file.read_bytes()), spec.parent)
    return files


def _find_own(name: str) -> ModuleSpec | None:
    """None for a library's module, whose packages are then not imported either."""
    with contextlib.suppress(ImportError, ValueError, AttributeError):  # it is no module
        top = importlib.util.find_spec(name.partition(".")[0])
        places = [*(top.submodule_search_locations or [top.origin or ""])] if top else []
        paths = [Path(place) for place in places]
        if any(x.is_absolute() and not tracebacks.is_library(x.resolve()) for x in paths):
            return importlib.util.find_spec(name)
    return None


def _imported_names(code: ast.Module, package: str | None) -> Iterator[str]:
    for node in ast.walk(code):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _digest(file: Path) -> str | None:
    """Of the parsed code, so that comments and layout don't count. None if the file is gone."""
    try:
        code = ast.unparse(ast.parse(file.read_bytes()))
    except OSError:
        return None
    except (SyntaxError, ValueError):
        return "unparsable"
    return hashlib.sha256(code.encode()).hexdigest()[:16]
