"""Turns a user's mutable config into a checked, frozen `Config`."""

from typing import Any

from calib_jax._utils import checks, nested
from calib_jax._utils.storage import Json
from calib_jax.config import fields, step_sizes, user_modules
from calib_jax.config.sections import Config
from calib_jax.errors import InputError


def freeze(config: Any) -> Config:
    """Checks a `ConfigDict` or dict, and fills in the defaults."""
    values = fields.plain(config)
    _refuse_unknown_keys(values, declared_keys())
    values["method"] = step_sizes.with_noise_test(values.get("method", {}))
    sections = {
        name: kind.parse(values.get(name, {}), f"{name}.")
        for name, kind in Config.sections().items()
    }
    return Config.parse(values, "", **sections)


def declared_keys() -> Json:
    """The default of every key but the factories' arguments, by its dotted path."""
    sections = {name: kind.defaults() for name, kind in Config.sections().items()}
    return dict(nested.flatten(fields.plain(Config.defaults() | sections)))


def _refuse_unknown_keys(values: Json, declared: Json) -> None:
    # The factory that these sections name checks their other keys.
    open_sections = {"method", "model", "uncertainty", "optimizer", "posthoc"}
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
            advice, name = checks.suggestion(path, known), path.rpartition(".")[2]
            if elsewhere := [key for key in known if key.rpartition(".")[2] == name]:
                advice = f"Did you mean {' or '.join(map(repr, elsewhere))}?"
            raise InputError(f"Unknown config key {path!r}. {advice}")
