"""Opens what a command was pointed at: a file of any kind, or a run directory."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from calib_jax.audit import arrays
from calib_jax.audit.saved import ReadOptions, Saved
from calib_jax.data.splits import stratified_order
from calib_jax.errors import InputError
from calib_jax.runs.directory import RunDirectory
from calib_jax.runs.predictions import Predictions


class FittingData(NamedTuple):
    """Predictions to fit on.

    Attributes:
      unseen: false for a run's validation split, which training may have learned from.
      objective: what the run's own temperature minimised.
    """

    saved: Saved
    unseen: bool = True
    objective: str = "nll"


def read_scored(path: Path, options: ReadOptions) -> Saved:
    """A file's predictions, or a run's on its test split."""
    if path.is_dir():
        RunDirectory(path).read_results()
        return read_split(RunDirectory(path), "test")
    if not path.exists():
        raise InputError(f"There is no file or run directory {path}.")
    if path.suffix.lower() == ".npz":
        return arrays.read_npz(path, options)
    if path.suffix.lower() == ".npy":
        return arrays.read_npy_pair(path, options)
    if path.suffix.lower() in (".pt", ".pth", ".pkl", ".pickle", ".joblib"):
        raise InputError(
            f"{path} is a pickle, and those are never loaded. Save the predictions with "
            "numpy.savez(path, logits=..., labels=...)."
        )
    from calib_jax.audit.tables import read_table  # pandas is slow to import

    return read_table(path, options)


def read_held_out(path: Path, options: ReadOptions) -> FittingData | None:
    """A file's predictions, or a run's calibration split, else its validation split, else None."""
    if not path.is_dir():
        run = path.resolve().parents[1] if len(path.resolve().parents) > 1 else path
        is_a_runs_validation = path.name == "validation.npz" and (run / "config.json").exists()
        return FittingData(read_scored(path, options), unseen=not is_a_runs_validation)
    return held_out_of(RunDirectory(path))


def held_out_of(run: RunDirectory, epoch: int | None = None) -> FittingData | None:
    """What the run's temperature was fitted on."""
    objective = run.read_config()["evaluation"]["temperature_objective"]
    for split in ("calibration", "validation"):
        if run.predictions_file(split, epoch).exists():
            return FittingData(read_split(run, split, epoch), split == "calibration", objective)
    return None


def require_apart(fitted: Saved, scored: Saved) -> None:
    if np.array_equal(fitted.values, scored.values):
        raise InputError(
            f"{fitted.name} holds the very predictions that are scored, and a fit to those would "
            "flatter them. Give other data, or use evaluate's --split."
        )


def split_by_class(saved: Saved, share: float, seed: int) -> tuple[Saved, FittingData]:
    """The rows to score and the `share` to fit on, each with the classes in proportion."""
    order, count = stratified_order(saved.labels, seed), round(share * len(saved.labels))
    if not 0 < count < len(order):
        raise InputError(f"--split={share} of {len(order)} rows leaves one of the two parts empty.")
    fitted = saved.take(np.sort(order[:count])).replace(name=f"a separate part of {saved.name}")
    return saved.take(np.sort(order[count:])), FittingData(fitted)


def read_split(run: RunDirectory, split: str, epoch: int | None = None) -> Saved:
    folder, file = run.path, run.predictions_file(split, epoch)
    if not file.exists():
        raise InputError(f"The run in {folder} has no {split} predictions.")
    predictions = Predictions.load(file)
    return Saved(
        name=f"{folder} ({split} split)",
        form="logits",
        values=predictions.logits,
        labels=predictions.labels,
        predicted=predictions.logits.argmax(axis=1),
        class_names=predictions.class_names,
        ids=predictions.ids,
        fingerprint=predictions.fingerprint,
    )
