"""Tests whether two models differ, on the same examples."""

from pathlib import Path
from typing import NamedTuple

from calib_jax._utils.storage import Json
from calib_jax.audit import analysis, readers
from calib_jax.audit.request import Settings
from calib_jax.calibrators import Temperature
from calib_jax.metrics.statistics.significance import compare_samples
from calib_jax.predictions.pairing import aligned
from calib_jax.predictions.readers import plausibility
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions
from calib_jax.runs.scoring import calibrator_of
from calib_jax.runs.stored_run import StoredRun


class Comparison(NamedTuple):
    """Two models' predictions, and the results of the paired tests.

    Attributes:
      all_rows: both models' predictions as they were read.
      a, b: the rows that were scored, in the same order.
    """

    all_rows: tuple[Predictions, Predictions]
    a: Predictions
    b: Predictions
    record: Json
    warnings: list[str]
    settings: Settings


def compare(path_a: Path, path_b: Path, options: ReadOptions, settings: Settings) -> Comparison:
    """The weights and the clusters are those of the first file."""
    paths = [path_a, path_b]
    first = readers.read_scored(path_a, options, paths)
    options = options.replace(weight_column=None, cluster_column=None)
    second = readers.read_scored(path_b, options, paths)
    b = aligned(first, second)
    b = b.replace(weights=first.weights, clusters=first.clusters, positive=first.positive)
    a, b = first.without_weightless_rows(), b.without_weightless_rows()
    tests = compare_samples(a.sample, b.sample, None, **vars(settings))
    record: Json = {"num_examples": len(a.labels), **{k: x._asdict() for k, x in tests.items()}}
    runs = [StoredRun.open(path).results.values for path in paths if path.is_dir()]
    if len(fitted := [x for run in runs if (x := calibrator_of(run))]) == 2:
        scaled_a, scaled_b = map(analysis.calibrated, (a, b), fitted)
        tests = compare_samples(scaled_a.sample, scaled_b.sample, None, **vars(settings))
        record |= {f"calibrated_{name}": test._asdict() for name, test in tests.items()}
        if all(isinstance(x, Temperature) for x in fitted):  # which never changes a prediction
            del record["calibrated_accuracy"]
    warnings = [*plausibility.warnings_about(a), *plausibility.warnings_about(b)]
    return Comparison((first, second), a, b, record, warnings, settings)
