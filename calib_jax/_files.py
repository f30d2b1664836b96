"""Versioned files that appear whole or not at all."""

import json
import math
from typing import Any

from etils import epath

from calib_jax.errors import InputError

FORMAT_VERSION = 1


def write_whole(path: epath.Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def to_json(record: dict[str, Any], indent: int | None = None) -> str:
    """The record with its format version, as strict JSON: NaN and infinity become null."""
    return json.dumps(_finite({"format_version": FORMAT_VERSION, **record}), indent=indent) + "\n"


def from_json(content: bytes, path: epath.Path) -> dict[str, Any]:
    try:
        record = json.loads(content)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    check_version(record.pop("format_version", None) if isinstance(record, dict) else None, path)
    return record


def check_version(version: Any, path: epath.Path) -> None:
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version, so calib_jax didn't write it.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade calib_jax."
        )


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
