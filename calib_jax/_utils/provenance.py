"""What a page says about how it was made, so that a reviewer can repeat it."""

import datetime
import hashlib
import importlib.metadata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np


class Provenance(NamedTuple):
    """When and how some results were computed. `hashes` has a digest for each input's name."""

    date: str
    version: str
    command: str
    hashes: Mapping[str, str]

    @classmethod
    def now(cls, command: str, hashes: Mapping[str, str]) -> Self:
        date = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC")
        installed = importlib.metadata.distributions(name="calib-jax")  # none in a bare checkout
        return cls(date, next((x.version for x in installed), "(not installed)"), command, hashes)


def hash_of_file(path: Path) -> str:
    """What `sha256sum` prints."""
    if not path.is_file():
        return "none, because a pipe can't be read twice"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_of_columns(columns: Mapping[Any, Any]) -> str:
    """The SHA-256 of the names and values in a DataFrame or a dict of arrays."""
    digest = hashlib.sha256()

    def add(values: Any) -> None:
        try:
            array = np.asarray(values)
        except ValueError:  # lists of different lengths
            array = np.fromiter(values, object)
        digest.update(f"{array.dtype}{array.shape}".encode())
        if array.dtype != object:
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            return
        for cell in array.flat:
            if isinstance(cell, list | tuple | np.ndarray):
                add(cell)
            else:
                digest.update(ascii(cell).encode())

    for name, values in columns.items():
        add(str(name))
        add(values)
    return digest.hexdigest()
