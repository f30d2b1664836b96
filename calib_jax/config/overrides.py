"""Applies the `--config.KEY=VALUE` flags of a command line to a config."""

import ast
from collections.abc import Mapping
from typing import Any

from calib_jax._utils import nested
from calib_jax._utils.storage import Json
from calib_jax.config.factories import Registry
from calib_jax.config.fields import plain
from calib_jax.config.sections import Config

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def apply(config: Any, texts: Mapping[str, str], registries: Mapping[str, Registry]) -> Json:
    """Returns a copy of the config with each dotted key set to the value that its text spells.

    `registries` has the factories of the method, augmentation, model and optimizer sections.
    """
    config = plain(config)
    # Names go first, so that they drop only the old factory's keys and none typed beside them.
    for path in sorted(texts, key=lambda path: (not path.endswith(".name"), path.count("."))):
        section, key = nested.locate(config, path)
        value = texts[path] if _is_text(path, texts[path]) else _parse(texts[path])
        if key == "name" and "." in path:
            for stale in _keys_to_drop(path.removesuffix(".name"), section, value, registries):
                del section[stale]
        section[key] = value
    return config


def spelled(path: str, value: Any) -> str:
    """The text that `apply` reads as this value."""
    is_misread = isinstance(value, str) and not _is_text(path, value) and _parse(value) != value
    return repr(value) if is_misread else str(value)


def _keys_to_drop(
    path: str, section: Json, new_name: Any, registries: Mapping[str, Registry]
) -> set[str]:
    """The keys of a section that no longer apply once it names another factory."""
    top, is_new = path.partition(".")[0], new_name != section.get("name")
    if path in ("data", "schedule", "uncertainty"):
        return section.keys() - Config.sections()[path].defaults().keys() if is_new else set()
    if top not in registries:
        return set()
    kind = "augmentation" if path.endswith(".augmentation") else top
    registry = registries[kind]
    dropped = set(registry.unaccepted_keys(registry.find(path, new_name), section))
    if path == "optimizer":
        dropped -= {"backbone_rate_factor"}  # ours, whichever factory is named
    if is_new:
        # A method's `weight` or `smoothing` is its own, and optax's Adams take `nesterov` too.
        dropped |= section.keys() - {"augmentation"} if kind == "method" else {"nesterov"}
    return dropped & section.keys()


def _is_text(path: str, text: str) -> bool:
    """Names and paths are never parsed: a folder may well be called 2024."""
    may_be_none = path.endswith(("_dir", "_column")) or path in (
        "init_from",
        "averaging.name",
        "uncertainty.name",
    )
    if may_be_none:
        return text.lower() not in ("none", "null")
    return path.rpartition(".")[2] == "name"


def _parse(text: str) -> Any:
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for read in (int, float, ast.literal_eval):
        try:
            return read(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text
