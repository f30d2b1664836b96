"""Checks that all hosts, and a run's later launches, mean the same config and data."""

from collections.abc import Mapping

import jax
import numpy as np

from calib_jax import _hosts
from calib_jax.data.dataset import SAMPLE_SIZE
from calib_jax.errors import InputError
from calib_jax.experiment import schema
from calib_jax.experiment.run_data import RunData
from calib_jax.runs.directory import RunDirectory
from calib_jax.runs.predictions import Predictions

_IDENTITY = ("class_names", "input_shape", "sizes", "fingerprints", "full_fingerprints")
# Shares of the logits' spread. Accelerators multiply in less than float32 by default.
_TOLERANCE_IN_FULL_PRECISION, _TOLERANCE = 0.001, 0.1


def require_same_on_every_host(value: schema.Config, what: str) -> None:
    first, *others = _hosts.gather(value)
    for number, other in enumerate(others, 1):
        if differences := schema.differences(first, other):
            raise InputError(
                f"Host 0 has another {what} than host {number}: {'; '.join(differences)}. Run the "
                "same command, on the same files, on every host."
            )


def require_same_data(data: RunData, stored: schema.Config, run: RunDirectory) -> None:
    """`stored` is the run's config.json, or empty for a new run."""
    identity = {key: data.description[key] for key in _IDENTITY}
    require_same_on_every_host(identity, "data set")
    before = {**identity, **stored.get("dataset", {})}  # the first release kept no full ones
    changed = [key.removeprefix("full_") for key in identity if identity[key] != before[key]]
    if changed:
        raise InputError(
            f"This data is not what the run in {run.path} was trained and scored on: its "
            f"{' and '.join(dict.fromkeys(changed))} differ. Give the --data_dir that it used, or "
            "choose another --output_dir."
        )


def require_same_predictions(
    fresh: Mapping[str, Predictions], data: RunData, stored: schema.Config, run: RunDirectory
) -> None:
    """For a run with no full fingerprints, its saved logits show whether the files have changed."""
    if not data.has_files:  # the fingerprint of arrays covers all of them
        return
    platforms = {stored["devices"]["platform"], jax.default_backend()}
    is_exact = platforms == {"cpu"} and stored["dtype"] == "float32"
    tolerance = _TOLERANCE_IN_FULL_PRECISION if is_exact else _TOLERANCE
    for split, saved in run.read_predictions().items():
        if saved.full_fingerprint is None and len(saved.labels) > SAMPLE_SIZE:
            change = abs(fresh[split].logits - saved.logits).max(axis=1)
            spread = np.ptp(saved.logits, axis=1).mean()
            if count := np.count_nonzero(change > tolerance * spread + 1e-3):
                raise InputError(
                    f"This data is not what the run in {run.path} was scored on: {count:,} of its "
                    f"{split} images no longer give the logits that it saved. Give the --data_dir "
                    "that it used."
                )
