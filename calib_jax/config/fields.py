"""Declares config keys as the fields of frozen dataclasses, each with a default and a check."""

import copy
import dataclasses
import functools
import json
import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from calib_jax._utils import checks
from calib_jax._utils.records import Record
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError

Check = Callable[[str, Any], None]  # takes a dotted key and its value, and raises InputError


def key(default: Any, check: Check) -> Any:
    """A config key. Its default is what a stored run without the key means, so it never changes.

    A key whose default is a tuple also takes a single value, or text with commas.
    """
    return dataclasses.field(default=default, metadata={"check": check})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Section(Record):
    """A group of config keys."""

    @classmethod
    def defaults(cls) -> Json:
        return {x.name: x.default for x in dataclasses.fields(cls) if "check" in x.metadata}

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str, **other_fields: Any) -> Self:
        """Checks this section's keys among `values`. `prefix` is their path, such as "data."."""
        parsed = {}
        for field in dataclasses.fields(cls):
            if field.name in values and "check" in field.metadata:
                is_list = isinstance(field.default, tuple)
                value = _as_list(values[field.name]) if is_list else values[field.name]
                field.metadata["check"](prefix + field.name, value)
                parsed[field.name] = tuple(value) if is_list else value
        return cls(**parsed, **other_fields)

    def to_dict(self) -> Json:
        return plain({name: getattr(self, name) for name in self.defaults()})

    def pick(self, *keys: str) -> Json:
        return {key: value for key, value in self.to_dict().items() if key in keys}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FactorySection(Section):
    """A section whose `name` chooses a factory. Its undeclared keys are the factory's `arguments`.

    A name of None records that the object itself was passed in Python.
    """

    name: str | None = None
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str, **other_fields: Any) -> Self:
        arguments = {name: x for name, x in values.items() if name not in cls.defaults()}
        return super().parse(values, prefix, arguments=MappingProxyType(arguments), **other_fields)

    def to_dict(self) -> Json:
        return super().to_dict() | copy.deepcopy(dict(self.arguments))


def plain(config: Any) -> Json:
    """A deep copy in dicts and lists, as it would be read back from config.json."""

    def convert(value: Any) -> Any:
        if hasattr(value, "to_dict"):
            return value.to_dict()
        if isinstance(value, np.generic):
            return value.item()
        raise InputError(
            f"A config holds numbers, text, lists and sections, not {value!r}. Name your own code "
            "as 'module:factory', or pass it to calib_jax.train as method= or model=."
        )

    try:
        copied = json.loads(json.dumps(config, default=convert))
    except RecursionError as error:
        raise InputError("The config is nested too deeply.") from error
    if not isinstance(copied, dict):
        raise InputError(f"A config must be a ConfigDict, as get_config returns, not {config!r}.")
    return copied


def integer(**bounds: float) -> Check:
    return lambda name, value: checks.integer(name, value, **bounds)


def number(**bounds: float) -> Check:
    return lambda name, value: checks.number(name, value, **bounds)


def choice(*options: str) -> Check:
    return functools.partial(checks.choice, options=options)


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def list_of(check_item: Check, at_least: int = 0, at_most: float = math.inf) -> Check:
    def check(name: str, values: list[Any]) -> None:
        if len(values) < at_least:
            raise InputError(f"{name} must not be empty.")
        if len(values) > at_most:
            raise InputError(f"{name} takes at most {at_most} values, got {values}.")
        for value in values:
            check_item(name, value)

    return check


def text(name: str, value: Any) -> None:
    if not isinstance(value, str):
        raise InputError(f"{name} must be a name, got {value!r}.")


boolean = checks.boolean
SEED = integer(at_least=0, below=2**32)
COUNT = integer(at_least=1)
NAME = optional(text)


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    items = [word.strip() for word in value.split(",")] if isinstance(value, str) else [value]
    return [item for item in items if item not in ("", None)]
