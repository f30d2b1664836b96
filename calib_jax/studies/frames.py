"""A study's table as a pandas DataFrame."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from etils import epath

from calib_jax.studies import added_rows, study_results, summary, tables

if TYPE_CHECKING:
    import pandas


def table(
    study_dir: epath.PathLike,
    *,
    metrics: Sequence[str] | None = None,
    baseline: str | None = None,
    ensembles: bool = False,
) -> "pandas.DataFrame":
    """Reads a study's table, as `calib-jax table --format=csv` prints it.

    Args:
      study_dir: a sweep's `--output_dir`, or a file that `--save_figures` wrote.
      metrics: the columns, such as `["accuracy", "generated/ece_mean_corrupted"]`, or the name of
        a metric of your own. The default is the study's.
      baseline: the variant or row that gains are measured from.
      ensembles: whether to add a row for the ensemble of each row's seeds.

    Returns:
      A row for each method and setting. Each metric's column holds its mean over seeds, beside
      `METRIC_std`, `METRIC_rank`, `METRIC_gain` and others. The table's notes, such as a warning
      that a method's code has changed, are in `attrs["notes"]`.
    """
    metrics = [metrics] if isinstance(metrics, str) else metrics
    study = study_results.read(study_dir, metrics, final_epoch_only=ensembles)
    if ensembles:
        added_rows.add_ensembles(study, study_dir)
    return tables.data_frame(summary.summarize(study, baseline))
