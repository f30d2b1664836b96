"""A study's table and its verdicts, as pandas DataFrames."""

from collections.abc import Iterator, Sequence

import pandas
from etils import epath

from calib_jax._utils.storage import Json
from calib_jax.studies import added_rows, claims, study_results, summary
from calib_jax.studies.records import FAILED
from calib_jax.studies.summary import Block


def table(
    study_dir: epath.PathLike,
    *,
    metrics: Sequence[str] | None = None,
    baseline: str | None = None,
    ensembles: bool = False,
) -> pandas.DataFrame:
    """Reads a study's table, as `calib-jax table --format=csv` prints it.

    Args:
      study_dir: a sweep's folder, or a file that `calib-jax table --save_figures` wrote.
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
    results = study_results.read(study_dir, metrics, final_epoch_only=ensembles)
    if ensembles:
        results = added_rows.with_ensembles(results, study_dir)
    return data_frame(summary.summarize(results, baseline))


def verdicts(study_dir: epath.PathLike) -> pandas.DataFrame:
    """Decides a study's claims, as `calib-jax table --verdicts --format=csv` prints them.

    Args:
      study_dir: a sweep's folder, or a file that `calib-jax table --save_figures` wrote.

    Returns:
      A row for each claim and setting. `verdict` is "holds", "fails", "no difference" or
      "undecided". `difference` is the variant's value minus the baseline's, with an interval from
      `low` to `high`. An undecided claim has either `more_seeds`, which is about how many would
      decide it, or another `obstacle`. Warnings are in `attrs["notes"]`.
    """
    return verdict_frame(claims.verdicts(study_results.read(study_dir, for_verdicts=True)))


def verdict_frame(decided: Sequence[claims.Verdict]) -> pandas.DataFrame:
    numbers = ("difference", "low", "high", "num_seeds", "num_planned", "more_seeds", "obstacle")
    frame = pandas.DataFrame(
        {"claim": x.name, "setting": x.setting, "data": x.data, "verdict": x.outcome}
        | vars(x.claim)
        | {name: getattr(x, name) for name in numbers}
        for x in decided
    ).astype({"more_seeds": "Int64"})
    frame.attrs["notes"] = list(dict.fromkeys(note for x in decided for note in x.notes))
    return frame


def data_frame(blocks: Sequence[Block]) -> pandas.DataFrame:
    frame = pandas.DataFrame(_records(blocks))
    frame = frame.astype({f"{name}_rank": "Int64" for block in blocks for name in block.metrics})
    frame.attrs["notes"] = [note for block in blocks for note in block.notes]
    return frame


def _records(blocks: Sequence[Block]) -> Iterator[Json]:
    """One for each row, with fractions."""
    for block in blocks:
        for row in block.rows:
            record = {"method": row.title, "setting": block.setting, "data": block.data}
            record |= {name: row.mean(name) for name in block.metrics}  # type: ignore[misc]
            extras: Json = {
                "num_runs": len(row.runs),
                "num_failed": sum(run.status == FAILED for run in row.others),
                "num_missing": sum(run.status != FAILED for run in row.others),
                "seconds": row.seconds,
                "baseline": row.baseline.title if row.baseline else "",
            }
            for name in block.metrics:
                gain = row.gain(name)
                found = {
                    "std": row.deviation(name),
                    "rank": block.rank(row, name),
                    "gain": gain.mean,
                    "gain_low": gain.low,
                    "gain_high": gain.high,
                    "noise_floor": row.mean(name, "noise_floors"),
                    "published": row.published.get(name),
                }
                extras |= {f"{name}_{suffix}": value for suffix, value in found.items()}
            yield record | extras
