"""Checks that all hosts, and a run's later launches, mean the same config and data."""

from calib_jax import _hosts
from calib_jax.errors import InputError
from calib_jax.experiment import schema
from calib_jax.experiment.run_data import RunData
from calib_jax.runs.directory import RunDirectory

_IDENTITY = ("class_names", "input_shape", "sizes", "fingerprints")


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
    if stored and (changed := [key for key in identity if identity[key] != stored["dataset"][key]]):
        raise InputError(
            f"This data is not what the run in {run.path} was trained and scored on: its "
            f"{' and '.join(changed)} differ. Give the --data_dir that it used, or choose another "
            "--output_dir."
        )
