"""Checks what a study file returns, and fills in its defaults."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from calib_jax._utils import checks
from calib_jax._utils.storage import Json
from calib_jax.config import fields
from calib_jax.errors import InputError

_STUDY: Json = {
    "description": "",
    "variants": {},
    "settings": {"": {}},
    "seeds": [0, 1, 2],
    "keys": {},
    "baseline": "",
    "metrics": [],
}
_VARIANT: Json = {
    "config": "",
    "keys": {},
    "sweep": {},
    "select": "",
    "scaled": "",
    "baseline": "",
}
_SETTING: Json = {"data": "", "keys": {}, "published": {}}
_CHOOSES_THE_DATA = re.compile(r"data\.(name|split_seed|(train|validation|calibration|test)_size)")
_KINDS: dict[type, str] = {str: "text", dict: "a dict", list: "a list"}


def checked(study: Any) -> Json:
    if not (isinstance(study, Mapping) or hasattr(study, "to_dict")):
        raise InputError(f"get_study() must return a dict, not {study!r}.")
    study = _filled("The study", fields.plain(_with_lists(study)), _STUDY)
    for key in ("variants", "settings", "seeds"):
        if not study[key]:
            raise InputError(f"The study has no {key}.")
    for seed in study["seeds"]:
        fields.SEED("Each of the study's seeds", seed)
    if len(set(study["seeds"])) < len(study["seeds"]):
        raise InputError(f"The study's seeds must differ, got {study['seeds']}.")
    study["settings"] = {
        name: _filled(f"The setting {name!r}", setting, _SETTING)
        for name, setting in study["settings"].items()
    }
    for setting in study["settings"].values():
        for row, figures in setting["published"].items():
            for metric, value in figures.items() if isinstance(figures, dict) else [("", None)]:
                checks.number(f"published[{row!r}][{metric or 'METRIC'!r}]", value)
    variants = study["variants"] = {
        name: _variant(name, variant) for name, variant in study["variants"].items()
    }
    trained = [name for name, variant in variants.items() if variant["config"]]
    study["baseline"] = study["baseline"] or next(iter(variants))
    for variant in variants.values():
        variant["baseline"] = variant["baseline"] or study["baseline"]
        checks.choice("baseline", variant["baseline"], variants)
        if variant["scaled"]:
            checks.choice("variant to scale", variant["scaled"], trained)
    return study


def _with_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_lists(item) for key, item in value.items()}
    return list(value) if isinstance(value, range | np.ndarray) else value


def _variant(name: str, variant: Any) -> Json:
    if not name.strip():
        raise InputError("Each variant needs a name.")
    what = f"The variant {name!r}"
    variant = _filled(what, {"config": variant} if isinstance(variant, str) else variant, _VARIANT)
    if bool(variant["config"]) == bool(variant["scaled"]):
        raise InputError(
            f"{what} needs either a config to train, or a variant that it is scaled from."
        )
    if variant["scaled"] and (variant["keys"] or variant["sweep"]):
        raise InputError(f"{what} reads the runs of another, so it takes no keys and no sweep.")
    for key, values in variant["sweep"].items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{what} must sweep {key} over a list of values, got {values!r}.")
        if variant["select"] and _CHOOSES_THE_DATA.fullmatch(key):
            raise InputError(f"{what} can't select {key}: runs on other data aren't compared.")
    if variant["select"] and not variant["sweep"]:
        raise InputError(f"{what} has a metric to select by, but no sweep to select from.")
    variant["select"] = variant["select"].removeprefix("validation/")
    if "/" in variant["select"]:
        raise InputError(
            f"{what} selects by {variant['select']}, but selection uses validation data only. "
            "Name a metric alone, such as ece."
        )
    return variant


def _filled(what: str, given: Any, defaults: Json) -> Json:
    if not isinstance(given, dict):
        raise InputError(f"{what} must be a dict, got {given!r}.")
    for key, value in given.items():
        if key not in defaults:
            raise InputError(
                f"{what} has an unknown key {key!r}. {checks.suggestion(key, defaults)}"
            )
        if not isinstance(value, kind := type(defaults[key])):
            raise InputError(f"{what} needs {_KINDS[kind]} as its {key}, got {value!r}.")
    return {**defaults, **given}
