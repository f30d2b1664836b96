"""Lists everything that an audit or a comparison read, with a hash of each."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from calib_jax._utils.provenance import hash_of_columns, hash_of_file
from calib_jax.audit import priors
from calib_jax.runs.files import RunFiles

_NAMING_INPUTS = (
    "validation",
    "labels",
    "validation_labels",
    "reference_labels",
    "load_calibrator",
    "prior",
)


def named(scored: Mapping[str, Any], options: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each path, DataFrame or dict of arrays, with the keyword that gave it."""
    given = {name: x for name in _NAMING_INPUTS if (x := options.get(name)) is not None}
    if "prior" in given and not priors.names_predictions(given["prior"]):
        del given["prior"]
    for name, value in {**scored, **given}.items():
        if isinstance(value, list | tuple):
            yield from ((f"{name}[{index}]", x) for index, x in enumerate(value))
        else:
            yield name, value


def hashes(scored: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, str]:
    """A run stands for its files of predictions."""
    found = {}
    for name, value in named(scored, options):
        if not isinstance(value, str | os.PathLike):
            found[f"{name} (in memory)"] = hash_of_columns(value)
        elif (path := Path(value)).is_dir():
            run = RunFiles(path)
            for file in map(run.predictions_file, run.saved_splits()):
                found[str(path / file.relative_to(run.path))] = hash_of_file(Path(file))
        else:
            found[str(path)] = hash_of_file(path)
    return found
