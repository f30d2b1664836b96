"""Opens a command's input: a prediction file of any format, or a run directory."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from calib_jax.audit import columns, numpy_files
from calib_jax.audit.interpretation import interpret
from calib_jax.audit.named_columns import Table
from calib_jax.audit.read_options import ReadOptions
from calib_jax.data.splits import stratified_order
from calib_jax.errors import InputError
from calib_jax.results.predictions import Predictions
from calib_jax.runs.directory import RunDirectory

_PICKLES = (".pt", ".pth", ".pkl", ".pickle", ".joblib")
_UNREAD_FORMATS = {
    **dict.fromkeys((".xls", ".xlsb"), "an older or binary Excel workbook"),
    **dict.fromkeys((".ods", ".numbers"), "a spreadsheet of another program than Excel"),
    **dict.fromkeys((".feather", ".arrow"), "an Arrow file"),
    **dict.fromkeys((".h5", ".hdf5"), "an HDF5 file"),
    **dict.fromkeys((".rds", ".rdata", ".rda"), "an R data file"),
    **dict.fromkeys((".zip", ".bz2", ".xz", ".zst", ".7z", ".tar"), "an archive"),
    ".mat": "a MATLAB file",
    ".safetensors": "a safetensors file",
}
_COLUMN_FLAGS = (
    *("label_column", "prediction_column", "confidence_column", "logit_columns", "prob_columns"),
)


class FittingData(NamedTuple):
    """Predictions to fit on.

    Attributes:
      unseen: false for a run's validation split, which training may have learned from.
      objective: what the run's own temperature minimised.
    """

    saved: Predictions
    unseen: bool = True
    objective: str = "nll"


def read_scored(path: Path, options: ReadOptions, among: Sequence[Path] = ()) -> Predictions:
    """A file's predictions, or a run's on its test split.

    `among` has all the files of the command. If some are tables, the flags that name columns are
    theirs, and a NumPy file that lacks those columns is read by its own arrays' names.
    """
    if path.is_dir():
        return RunDirectory(path).read_predictions("test")
    if not path.exists():
        raise InputError(f"There is no file or run directory {path}.")
    table = _read_table(path, options)
    try:
        return interpret(table, options)
    except columns.NoSuchColumn:
        if not _is_numpy(path) or all(x.is_dir() or _is_numpy(x) for x in among):
            raise
        return interpret(table, options.replace(**dict.fromkeys(_COLUMN_FLAGS)))


def _is_numpy(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".npy")


def _read_table(path: Path, options: ReadOptions) -> Table:
    """The file's name gives its format. Each library is slow to import, so only one is."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _PICKLES:
        raise InputError(
            f"{path} is a pickle, and those are never loaded. Save the predictions with "
            "numpy.savez(path, logits=..., labels=...)."
        )
    if suffix in _UNREAD_FORMATS:
        raise InputError(
            f"{path} is {_UNREAD_FORMATS[suffix]}, which can't be read. Save the predictions as "
            "CSV, TSV, JSON, JSON Lines, Parquet, .xlsx or .npz."
        )
    if suffix == ".npz":
        return numpy_files.read_npz(path, options)
    if suffix == ".npy":
        return numpy_files.read_npy(path, options)
    if suffix in (".json", ".jsonl", ".ndjson"):
        from calib_jax.audit.json_tables import read_json

        return read_json(path, options)
    if suffix in (".parquet", ".pq"):
        from calib_jax.audit.parquet import read_parquet

        return read_parquet(path, options)
    if suffix in (".xlsx", ".xlsm"):
        from calib_jax.audit.workbooks import read_workbook

        return read_workbook(path, options)
    from calib_jax.audit.cells import read_delimited

    return read_delimited(path, options)


def read_held_out(
    path: Path, options: ReadOptions, among: Sequence[Path] = ()
) -> FittingData | None:
    """A file's predictions, or a run's calibration split, else its validation split, else None."""
    if not path.is_dir():
        run = path.resolve().parents[1] if len(path.resolve().parents) > 1 else path
        is_a_runs_validation = path.name == "validation.npz" and (run / "config.json").exists()
        return FittingData(read_scored(path, options, among), unseen=not is_a_runs_validation)
    return held_out_of(RunDirectory(path))


def held_out_of(run: RunDirectory, epoch: int | None = None) -> FittingData | None:
    """What the run's temperature was fitted on."""
    objective = run.read_config()["evaluation"]["temperature_objective"]
    for split in ("calibration", "validation"):
        if run.predictions_file(split, epoch).exists():
            return FittingData(
                run.read_predictions(split, epoch), split == "calibration", objective
            )
    return None


def split_by_class(
    saved: Predictions, fraction: float, seed: int
) -> tuple[Predictions, FittingData]:
    """Makes a stratified split into the rows to score and the `fraction` to fit on."""
    order, count = stratified_order(saved.labels, seed), round(fraction * len(saved.labels))
    if not 0 < count < len(order):
        raise InputError(
            f"--split={fraction} of {len(order)} rows leaves one of the two parts empty."
        )
    fitted = saved.take(np.sort(order[:count])).replace(name=f"a separate part of {saved.name}")
    return saved.take(np.sort(order[count:])), FittingData(fitted)
