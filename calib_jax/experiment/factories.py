"""Calls the factory that a config section names: ours, or a user's `module:factory`."""

import dataclasses
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import optax

from calib_jax import _checks, augmentations, methods, models
from calib_jax.errors import InputError
from calib_jax.experiment.schema import Config
from calib_jax.training import optimizers
from calib_jax.types import Augmentation, Method

Factory = Callable[..., Any]


def _exported(module: Any, but: str = "") -> dict[str, Factory]:
    return {
        name: getattr(module, name) for name in module.__all__ if name.islower() and name != but
    }


# For each kind of section: our factories, and the type that any factory must return.
_KINDS: dict[str, tuple[dict[str, Factory], type]] = {
    "method": (_exported(methods), Method),
    "augmentation": (_exported(augmentations, but="from_function"), Augmentation),
    "model": (_exported(models), nn.Module),
    "optimizer": ({"sgd": optimizers.sgd, "adamw": optimizers.adamw}, optax.GradientTransformation),
}
# The fields of our networks that a run sets from the data and from other keys.
_SET_BY_THE_RUN = ("num_classes", "mean", "std", "dtype", "axis_name")


def build(path: str, section: Config, **supplied: Any) -> Any:
    """Calls the section's factory with its other keys, and with `supplied`, as keywords."""
    factory = _find(path, section.get("name"))
    keywords = {key: value for key, value in section.items() if key != "name"}
    if foreign := _foreign_keys(factory, keywords):
        taken = [key for key in _keywords(factory) or [] if key not in _SET_BY_THE_RUN]
        advice = _checks.suggestion(foreign[0], taken) if taken else "It takes no keys."
        raise InputError(
            f"Unknown config key '{path}.{foreign[0]}' for {section['name']!r}. {advice}"
        )
    if factory is methods.combine:
        _require_parts(path, keywords)
    for key, value in keywords.items() if _kind(path) == "method" else ():
        if key == "augmentation" or factory is methods.combine:
            keywords[key] = build(
                f"{path}.{key}", value if isinstance(value, dict) else {"name": value}
            )
    keywords |= supplied
    try:
        inspect.signature(factory).bind(**keywords)
    except TypeError as error:
        raise InputError(f"{path}: {section['name']!r} can't be called: {error}.") from error
    try:
        product = factory(**keywords)
    except ValueError as error:
        names_a_key = str(error).partition(" ")[0] in keywords
        raise InputError(f"{path}{'.' if names_a_key else ': '}{error}") from error
    expected = _KINDS[_kind(path)][1]
    if not isinstance(product, expected):
        raise InputError(
            f"{path}: {section['name']!r} must return a {expected.__name__}, not "
            f"{type(product).__name__}."
        )
    return product


def rename(path: str, section: Config, name: str) -> None:
    """Gives the section another factory, with those of its keys that still apply."""
    if name != section.get("name"):
        # A method's `weight` or `smoothing` is its own, and optax's Adams take `nesterov` too.
        is_method = _kind(path) == "method"
        for key in section.keys() - {"augmentation"} if is_method else {"nesterov"}:
            section.pop(key, None)
    section["name"] = name
    for key in _foreign_keys(_find(path, name), section):
        del section[key]


def _require_parts(path: str, keywords: Config) -> None:
    """Catches a key of one part that was set beside the parts."""
    for key in (key for key, value in keywords.items() if not isinstance(value, dict)):
        for part, section in keywords.items():
            if isinstance(section, dict):
                taken = _keywords(_find(f"{path}.{part}", section.get("name"))) or []
                if key in taken:
                    raise InputError(
                        f"{path} combines several methods. For {path}.{key}, write "
                        f"{path}.{part}.{key}."
                    )


def _kind(path: str) -> str:
    last = path.rpartition(".")[2]
    return last if last in _KINDS else path.partition(".")[0]


def _find(path: str, name: Any) -> Factory:
    ours = _KINDS[_kind(path)][0]
    if isinstance(name, str) and ":" in name:
        try:
            factory = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"{path}.name: can't import {name!r} ({error}). Write it as module:factory, with "
                "the module installed, in the working directory or on PYTHONPATH."
            ) from error
        if not callable(factory):
            raise InputError(f"{path}.name: {name!r} must be a function that makes the {path}.")
        return factory
    if not isinstance(name, str) or name not in ours:
        raise InputError(
            f"Unknown {path}.name {name!r}. {_checks.suggestion(str(name), ours)} Or name your own "
            "as module:factory."
        )
    return ours[name]


def _keywords(factory: Factory) -> list[str] | None:
    """The keywords that a factory takes, or None if it takes any."""
    parameters = inspect.signature(factory).parameters.values()
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    if factory in _KINDS["model"][0].values():
        fields = [field.name for field in dataclasses.fields(models.Network)]
        return [n for n in named + fields if n not in (*_SET_BY_THE_RUN, "name", "parent")]
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters) else named


def _foreign_keys(factory: Factory, section: Config) -> list[str]:
    taken = _keywords(factory)
    return [] if taken is None else [key for key in section if key not in (*taken, "name")]
