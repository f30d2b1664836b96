"""Formats an audit's results as terminal tables and plots."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from calib_jax._files import Json
from calib_jax._text import listed, printable
from calib_jax.metrics import TopLabel
from calib_jax.results.definitions import AUDIT_METRICS, METRICS, RUN_METRICS
from calib_jax.results.predictions import Predictions

_SHOWN = ("accuracy", "mean_confidence", *(x.name for x in (*RUN_METRICS, *AUDIT_METRICS)))
_TITLES = {name: METRICS[name].title for name in _SHOWN}
_COUNTS = {"num_examples": "Rows", "num_predicted": "Predicted"}
_BY_CLASS = "num_examples recall num_predicted precision mean_confidence ece classwise_ece"
_CLASS_TITLES = {
    name: _COUNTS.get(name) or METRICS[name].title
    for name in [*_BY_CLASS.split(), "coverage", "accepted_error"]
}


def format_metric(name: str, value: float) -> str:
    return METRICS[name].format(value)


def what_was_read(saved: Predictions) -> str:
    shape = f"{len(saved.labels):,} rows, {len(saved.class_names):,} classes"
    lines = [f"{saved.name}: {shape}: {listed(saved.class_names)}", " ".join(saved.reading.remarks)]
    return "\n".join(map(printable, lines))


def metrics_table(record: Json, level: float) -> str:
    prefixes = {"Raw": "", "Calibrated": "calibrated_"} if "calibrator" in record else {"Raw": ""}
    header = ["", *(cell for title in prefixes for cell in (title, f"{100 * level:g}% interval"))]

    def cells(name: str, prefix: str) -> list[str]:
        if prefix + name not in record:
            return ["", ""]
        return [
            format_metric(name, record[prefix + name]),
            _range(name, record[f"{prefix}{name}_interval"]),
        ]

    rows = [
        [title, *(cell for prefix in prefixes.values() for cell in cells(name, prefix))]
        for name, title in _TITLES.items()
        if name in record
    ]
    floors = ([f"{record[prefix + 'noise_floor']:.2%}", ""] for prefix in prefixes.values())
    return _table(
        [*rows, ["ECE's noise floor", *(cell for pair in floors for cell in pair)]], header
    )


def class_tables(classes: Sequence[Json]) -> list[str]:
    """Returns a per-class table of the raw results, and another of any calibrated results."""

    def cell(name: str, value: Any) -> str:
        return f"{value:,}" if isinstance(value, int) else format_metric(name, value)

    tables = []
    for title, prefix in (("Raw", ""), ("Calibrated", "calibrated_")):
        if names := [name for name in _CLASS_TITLES if prefix + name in classes[0]]:
            rows = [
                [printable(row["class"]), *(cell(name, row[prefix + name]) for name in names)]
                for row in classes
            ]
            titles = {**_CLASS_TITLES, "recall": f"{title} recall"}
            header = ["Class", *(titles[name] for name in names)]
            tables.append(f"{title}, by class:\n{_table(rows, header)}")
    return tables


def comparison_table(record: Json, level: float) -> str:
    rows = []
    for prefix, word in (("", "Raw "), ("calibrated_", "Calibrated ")):
        for name, title in _TITLES.items():
            if comparison := record.get(prefix + name):
                values = [format_metric(name, comparison[key]) for key in ("a", "b", "difference")]
                p_value = comparison["p_value"]
                p_text = (
                    "n/a"
                    if math.isnan(p_value)
                    else "<0.001"
                    if p_value < 0.001
                    else f"{p_value:.3f}"
                )
                mark = "*" if p_value <= 1 - level else ""
                rows.append(
                    [
                        word + title,
                        *values,
                        _range(name, (comparison["low"], comparison["high"])),
                        p_text,
                        mark,
                    ]
                )
    return _table(rows, ["", "A", "B", "A - B", f"{100 * level:g}% interval", "p", ""])


def save_figure(path: Path, title: str, rows: Mapping[str, TopLabel], num_bins: int) -> None:
    """The three plots, in a row for each named set of predictions."""
    from matplotlib.figure import Figure

    from calib_jax import plots

    figure = Figure((13, 4.2 * len(rows)), layout="constrained")
    figure.suptitle(printable(title), parse_math=False, wrap=False)
    draw = (plots.reliability_diagram, plots.confidence_histogram, plots.thresholded_ece_curve)
    for axes, (name, top) in zip(
        figure.subplots(len(rows), 3, squeeze=False), rows.items(), strict=True
    ):
        for ax, plot in zip(axes, draw, strict=True):
            plot(top, num_bins=num_bins, ax=ax).set_title(name, fontsize="medium")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _range(name: str, ends: Iterable[float]) -> str:
    return " to ".join(format_metric(name, end) for end in ends)


def _table(rows: Sequence[Sequence[str]], header: Sequence[str]) -> str:
    alignment = ["left", *["right"] * (len(header) - 1)]
    return tabulate(rows, header, disable_numparse=True, colalign=alignment)
