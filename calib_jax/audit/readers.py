"""Opens an audit's input: a prediction file of any format, a run directory, or data in memory."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from calib_jax.calibrators.origin import Origin
from calib_jax.errors import InputError
from calib_jax.predictions.readers import labelled_rows, layouts, numpy_files, row_ids
from calib_jax.predictions.readers.column_names import NoSuchColumn
from calib_jax.predictions.readers.labels import positive_index
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.readers.row_columns import with_row_columns
from calib_jax.predictions.record import Predictions
from calib_jax.predictions.tables import table_files
from calib_jax.predictions.tables.headers import CLASS_LISTS, squeezed
from calib_jax.predictions.tables.named_columns import Column, Table
from calib_jax.runs.scoring import BIASES
from calib_jax.runs.stored_run import StoredRun

Source = Path | Table

_COLUMN_KEYWORDS = ("label_column", "prediction_column", "confidence_column", "id_column")


class FittingData(NamedTuple):
    """Predictions to fit on.

    Attributes:
      unseen: false for a run's validation split, which training may have learned from.
      objective, num_bins: what the run's own temperature minimised.
      calibrator: the kind that the run itself fitted, if it isn't a plain temperature.
    """

    predictions: Predictions
    unseen: bool = True
    objective: str = "nll"
    calibrator: str | None = None
    num_bins: int | None = None


def as_source(data: Any, name: str, options: ReadOptions) -> Source:
    if isinstance(data, str | os.PathLike):
        return Path(data)
    return table_of(data, name, options.limit_factor)


def table_of(data: Mapping[Any, Any], name: str, limit_factor: float) -> Table:
    """A DataFrame or a dict of arrays, as a file would give it. Messages call it `name`."""
    if not hasattr(data, "items"):
        raise InputError(
            f"{name} must be a path, a pandas DataFrame, or a dict of arrays such as "
            f'{{"probs": probs, "labels": labels}}, got {type(data).__name__}.'
        )
    columns = [Column.of_cells(str(key), values, Path(name)) for key, values in data.items()]
    lists = [x for x in columns if squeezed(x.name) in CLASS_LISTS]
    class_names = lists[0].values if lists and isinstance(data, Mapping) else None
    return Table(
        path=Path(name), columns=columns, limit_factor=limit_factor, class_names=class_names
    )


def read_scored(
    source: Source,
    options: ReadOptions,
    among: Sequence[Source] = (),
    *,
    are_optional: bool = False,
) -> Predictions:
    """A file's predictions, or a run's on its test split.

    Args:
      among: all the files of the audit. If some are tables, the keywords that name columns are
        theirs, and a NumPy file that lacks those columns is read by its own arrays' names.
      are_optional: whether the columns of weights and of clusters may be missing.
    """
    if isinstance(source, Path) and source.is_dir():
        refuse_labels_for_runs([source, *among], options.labels)
        return of_run(StoredRun.open(source), "test", options, are_optional=are_optional)
    table = read_table(source, options)
    try:
        return labelled_rows.read(table, options, are_optional=are_optional)
    except NoSuchColumn:
        if not _is_numpy(source) or all(is_run(x) or _is_numpy(x) for x in among):
            raise
        options = options.replace(
            **dict.fromkeys(_COLUMN_KEYWORDS), logit_columns=None, prob_columns=None
        )
        return labelled_rows.read(table, options, are_optional=are_optional)


def refuse_labels_for_runs(sources: Sequence[Source], labels: str | None) -> None:
    """A file of labels would otherwise be ignored."""
    runs = [source for source in sources if isinstance(source, Path) and source.is_dir()]
    if labels and len(runs) == len(sources):
        raise InputError(
            f"A run has labels of its own. To score it against {labels}, give its file of "
            f"predictions, {StoredRun.open(runs[0]).predictions_file('test')}."
        )


def read_table(source: Source, options: ReadOptions) -> Table:
    if isinstance(source, Table):
        return source
    if not source.exists():
        raise InputError(f"There is no file or run directory {source}.")
    if _is_numpy(source):
        is_archive = source.suffix.lower() == ".npz"
        return (numpy_files.read_npz if is_archive else numpy_files.read_npy)(source, options)
    if source.suffix.lower() in table_files.PICKLES:
        raise InputError(
            f"{source} is a pickle, and those are never loaded. Save the predictions with "
            "numpy.savez(path, logits=..., labels=...)."
        )
    return table_files.read_table(source, layouts.table_options(options))


def is_run(source: Source) -> bool:
    return isinstance(source, Path) and source.is_dir()


def origin_of(run: StoredRun) -> Origin:
    return Origin(num_members=1, model=run.weights_fingerprint())


def no_rows_of(run: StoredRun) -> Predictions:
    """Predictions that have only the run's classes and origin."""
    names = tuple(run.dataset.class_names)
    return Predictions.from_logits(
        np.empty((0, len(names))),
        name=str(run.path),
        labels=np.empty(0, int),
        class_names=names,
        origin=origin_of(run),
    )


def of_run(
    run: StoredRun, split: str, options: ReadOptions, *, are_optional: bool = False
) -> Predictions:
    predictions = run.read_predictions(split).replace(origin=origin_of(run))
    if stored := run.read_detector():
        predictions = predictions.replace(familiarity=stored[1].get(split))
    columns = {"id": predictions.ids, **predictions.columns}
    table = table_of(columns, predictions.name, options.limit_factor)
    if len(predictions.class_names) == 2:
        positive = positive_index(predictions.class_names, options.positive_class)
        predictions = predictions.replace(positive=positive)
    predictions = with_row_columns(predictions, table, options, are_optional=are_optional)
    return row_ids.with_ids(predictions, table, options, are_optional=True)


def _is_numpy(source: Source) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in (".npz", ".npy")


def read_held_out(
    source: Source, options: ReadOptions, among: Sequence[Source] = ()
) -> FittingData | None:
    """A file's predictions, or a run's calibration split, else its validation split, else None."""
    options = options.replace(group_column=None)
    if isinstance(source, Path) and source.is_dir():
        return held_out_of(StoredRun.open(source), options=options)
    is_a_runs_validation = (
        isinstance(source, Path)
        and source.name == "validation.npz"
        and (source.resolve().parent.parent / "config.json").exists()
    )
    predictions = read_scored(source, options, among, are_optional=True)
    return FittingData(predictions, unseen=not is_a_runs_validation)


def held_out_of(
    run: StoredRun, epoch: int | None = None, *, options: ReadOptions | None = None
) -> FittingData | None:
    """What the run's temperature was fitted on. With `options`, it is read as an audit's input."""
    objective, num_bins = (
        run.config["evaluation"][x] for x in ("temperature_objective", "num_bins")
    )
    kind = "biased_temperature" if BIASES in run.results.values else None
    for split in ("calibration", "validation"):
        if run.predictions_file(split, epoch).exists():
            if options:
                predictions = of_run(run, split, options, are_optional=True)
            else:
                predictions = run.read_predictions(split, epoch)
            return FittingData(predictions, split == "calibration", objective, kind, num_bins)
    return None
