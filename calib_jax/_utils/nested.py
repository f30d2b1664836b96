"""Nested dicts whose values are addressed by dotted keys, such as `data.name`."""

from collections.abc import Iterator, Mapping
from typing import Any

from calib_jax.errors import InputError


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def locate(nested: dict[str, Any], path: str) -> tuple[dict[str, Any], str]:
    """Returns the dict that holds a dotted key, creating it if need be, and the key's last part."""
    *sections, name = path.split(".")
    for section in sections:
        nested = nested.setdefault(section, {})
        if not isinstance(nested, dict):
            raise InputError(f"Unknown config key {path!r}: {section} is a value, not a section.")
    return nested, name


def differences(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[str]:
    """Describes each key whose values differ, with both values."""
    first, second = dict(flatten(a)), dict(flatten(b))
    return [
        f"{key} ({first.get(key)!r:.80}, not {second.get(key)!r:.80})"
        for key in sorted(first.keys() | second.keys())
        if first.get(key) != second.get(key)
    ]
