"""A run's figures as text."""

import math
from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from calib_jax.evaluation.scores import METRIC_TITLES

_NOT_PERCENTAGES = ("negative_log_likelihood", "brier", "auroc", "aurc")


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


def results_rows(results: Mapping[str, Any]) -> list[list[str]]:
    """A header, then a raw and a calibrated row for each set that was scored."""
    sets = [key.removesuffix("/num_examples") for key in results if key.endswith("/num_examples")]
    rows = [["", "", "Examples", *METRIC_TITLES.values()]]
    for name in sorted(sets, key=lambda name: not name.startswith("test")):
        for title, prefix in (("raw", ""), ("calibrated", "calibrated_")):
            if f"{name}/{prefix}ece" in results:
                values = (
                    results.get(f"{name}/{prefix}{metric}", results[f"{name}/{metric}"])
                    for metric in METRIC_TITLES
                )
                count = f"{results[f'{name}/num_examples']:,.0f}"
                rows.append([name, title, count, *map(format_metric, METRIC_TITLES, values)])
    return rows


def temperature_note(results: Mapping[str, Any]) -> str:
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


def results_table(results: Mapping[str, Any]) -> str:
    header, *rows = results_rows(results)
    alignment = ["left", "left", *["right"] * (len(header) - 2)]
    table = tabulate(rows, header, disable_numparse=True, colalign=alignment if rows else None)
    return f"{table}\n\n{temperature_note(results)}"
