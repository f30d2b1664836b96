"""Turns a user's mutable config into a checked, frozen `Config`."""

from collections.abc import Sequence
from typing import Any

from calib_jax._utils import checks, nested
from calib_jax._utils.storage import Json
from calib_jax.config import fields, step_sizes, user_modules
from calib_jax.config.fields import Section
from calib_jax.config.sections import Config
from calib_jax.errors import InputError


def freeze(config: Any, evaluation_sections: Sequence[type[Section]]) -> Config:
    """Checks a `ConfigDict` or dict, and fills in the defaults.

    Each evaluation declares its own `evaluation.*` keys, in one of `evaluation_sections`.
    """
    values = fields.plain(config)
    _refuse_unknown_keys(values, declared_keys(evaluation_sections))
    values["method"] = step_sizes.with_noise_test(values.get("method", {}))
    sections = {
        name: kind.parse(values.get(name, {}), f"{name}.")
        for name, kind in Config.sections().items()
    }
    parts = [
        kind.parse(values.get("evaluation", {}), "evaluation.") for kind in evaluation_sections
    ]
    sections["evaluation"] = sections["evaluation"].replace(parts=tuple(parts))
    return Config.parse(values, "", **sections)


def declared_keys(evaluation_sections: Sequence[type[Section]]) -> Json:
    """The default of every key but the factories' arguments, by its dotted path."""
    sections = [*Config.sections().items(), *(("evaluation", x) for x in evaluation_sections)]
    nested = {f"{name}.{key}": x for name, kind in sections for key, x in kind.defaults().items()}
    return fields.plain(Config.defaults() | nested)


def _refuse_unknown_keys(values: Json, declared: Json) -> None:
    # The factory that these sections name checks their other keys.
    open_sections = {"method", "model", "uncertainty", "optimizer"}
    for name in Config.sections().keys() & values.keys():
        if not isinstance(values[name], dict):
            raise InputError(f"{name} is a section of the config: set {name}.KEY, not {name}.")
        if name in ("data", "schedule") and user_modules.is_reference(values[name].get("name")):
            open_sections.add(name)
    paths = [path for path, _ in nested.flatten(values) if path not in Config.sections()]
    arguments = [path for path in paths if path.partition(".")[0] in open_sections]
    for path in paths:
        if path not in declared and path not in arguments:
            known = list(dict.fromkeys([*declared, *arguments]))
            raise InputError(f"Unknown config key {path!r}. {_suggest_keys(path, known)}")


def _suggest_keys(path: str, known: list[str]) -> str:
    name = path.rpartition(".")[2]
    if elsewhere := [key for key in known if key.rpartition(".")[2] == name]:
        return f"Did you mean {' or '.join(map(repr, elsewhere))}?"
    return checks.suggestion(path, known)
