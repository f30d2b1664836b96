"""A run's figures as text."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tabulate import tabulate

from calib_jax._files import Json
from calib_jax.evaluation import corruption_scores, detection
from calib_jax.evaluation.scores import METRIC_TITLES

_NOT_PERCENTAGES = ("negative_log_likelihood", "nll", "calibrated_nll", "brier", "auroc", "aurc")
_CORRUPTION_TITLES = {
    "accuracy": "Accuracy",
    "nll": "NLL",
    "ece": "ECE",
    "calibrated_nll": "Calibrated NLL",
    "calibrated_ece": "Calibrated ECE",
}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str


def format_metric(name: str, value: float) -> str:
    if math.isnan(value):
        return "n/a"
    return f"{value:.4f}" if name in _NOT_PERCENTAGES else f"{value:.2%}"


def epoch_line(record: Mapping[str, Any], num_epochs: int) -> str:
    line = f"epoch {record['epoch']:>{len(str(num_epochs))}}/{num_epochs}"
    line += f"  loss {record['train/loss']:.4f}"
    if "validation/accuracy" in record:
        line += f"  validation accuracy {record['validation/accuracy']:6.2%}"
        line += f"  ECE {record['validation/ece']:6.2%}"
    return f"{line}  {record['seconds']:.1f} s"


def results_text(results: Json) -> str:
    def shown(table: Table) -> str:
        alignment = ["left", "left", *["right"] * (len(table.header) - 2)] if table.rows else None
        grid = tabulate(table.rows, table.header, disable_numparse=True, colalign=alignment)
        return f"{grid}\n\n{table.note}"

    return "\n\n".join(map(shown, tables(results)))


def tables(results: Json) -> list[Table]:
    shifted = _corruption_table(results), _detection_table(results)
    return [_scores_table(results), *(table for table in shifted if table.rows)]


def _scores_table(results: Json) -> Table:
    """A raw and a calibrated row for each set that was scored."""
    sets = [key.removesuffix("/num_examples") for key in results if key.endswith("/num_examples")]
    rows = []
    for name in sorted(sets, key=lambda name: not name.startswith("test")):
        for title, prefix in (("raw", ""), ("calibrated", "calibrated_")):
            if f"{name}/{prefix}ece" in results:
                values: Any = (
                    results.get(f"{name}/{prefix}{metric}", results[f"{name}/{metric}"])
                    for metric in METRIC_TITLES
                )
                count = f"{results[f'{name}/num_examples']:,.0f}"
                rows.append([name, title, count, *map(format_metric, METRIC_TITLES, values)])
    note = _temperature_note(results)
    if "best_epoch" in results:
        note = f"These are of epoch {results['best_epoch']}, the best on validation. {note}"
    return Table("Results", ["", "", "Examples", *METRIC_TITLES.values()], rows, note)


def _temperature_note(results: Json) -> str:
    if "temperature" not in results:
        return "No temperature was fitted, because the run has no validation set."
    split = "calibration" if "calibration/num_examples" in results else "validation"
    note = f"Calibrated rows use a temperature of {results['temperature']:.3f}, fitted on {split}."
    if not results["temperature_converged"]:
        note += " That fit did not converge."
    for key, value in results.items():
        if key.endswith("/temperature"):
            note += f" For {key.removesuffix('/temperature')} it is {value:.3f}."
    return note


def _corruption_table(results: Json) -> Table:
    levels = {**{str(level): str(level) for level in range(1, 6)}, "corrupted": "all"}
    rows = [
        [title, label]
        + [
            format_metric(name, results.get(f"{family}/{name}_{mean}_{level}", math.nan))
            for name in _CORRUPTION_TITLES
        ]
        for (family, mean), title in corruption_scores.means_in(results).items()
        for level, label in levels.items()
        if f"{family}/accuracy_{mean}_{level}" in results
    ]
    header = ["Corruptions", "Severity", *_CORRUPTION_TITLES.values()]
    note = "Each type and severity is scored alone, and then averaged. results.json has them all."
    return Table("Under corruption", header, rows, note)


def _detection_table(results: Json) -> Table:
    sets = [key.rpartition("/")[0] for key in results if key.endswith("/positive_class")]
    rows = [
        [name.removeprefix("ood/"), title]
        + [f"{results[f'{name}/{measure}_{score}']:.4f}" for measure in detection.MEASURE_TITLES]
        for name in sets
        for score, title in detection.SCORE_TITLES.items()
    ]
    header = ["Other distribution", "Score", *detection.MEASURE_TITLES.values()]
    note = "The other distribution is the positive class, and the test set the negative."
    return Table("Out-of-distribution detection", header, rows, note)
