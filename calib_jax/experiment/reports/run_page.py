"""report.html: one file, with its figures inside it."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from calib_jax import plots
from calib_jax._utils.pages import new_figure, render_page
from calib_jax._utils.storage import Json
from calib_jax._utils.text import printable
from calib_jax.data.run_data import RunData
from calib_jax.experiment.reports import mistakes, text
from calib_jax.metrics.arrays import softmax
from calib_jax.predictions.record import Predictions
from calib_jax.runs import corruption_scores
from calib_jax.runs.scoring import calibrator_of
from calib_jax.runs.stored_run import StoredRun

_CURVES = {
    "train/loss": "Training loss",
    "validation/accuracy": "Validation accuracy",
    "validation/negative_log_likelihood": "Validation NLL",
    "validation/ece": "Validation ECE",
}
_MAX_LEGEND_ENTRIES = 20


def render(run: StoredRun, predictions: Mapping[str, Predictions], data: RunData) -> bytes:
    config, results = run.to_json(), run.results
    history, values = run.read_log(), results.values
    split = next((name for name in ("test", "validation") if name in predictions), None)
    errors = []
    plots_of_split: Iterable[tuple[str, Figure]] = ()
    if split:
        shown = predictions[split]
        panels = {"Raw": (probs := softmax(shown.logits))}
        if calibrator := calibrator_of(values):
            probs = panels["After temperature scaling"] = calibrator.apply(shown.logits)
        errors = mistakes.most_confident(shown, probs, data.splits[split], data.file_names(split))
        plots_of_split = _held_out_figures(shown, panels, config["evaluation"]["num_bins"])
    figures = itertools.chain(
        plots_of_split,
        _severity_curves(values),
        _curves([] if config["probe"]["enabled"] else history),
        _probe_curves(history, values.get("probe_names", [])),
    )
    return render_page(
        "experiment/reports/templates/run.html",
        figures,
        name=run.path.name,
        config=config,
        warnings=run.all_warnings,
        config_text=json.dumps(config, indent=2, ensure_ascii=False),
        tables=[*text.tables(results), *text.recall_tables(results, run.dataset)],
        mistakes=errors,
        split=split,
    )


def _held_out_figures(
    predictions: Predictions, panels: Mapping[str, np.ndarray], num_bins: int
) -> Iterator[tuple[str, Figure]]:
    figure, axes = new_figure(len(panels), width=10, height=4.4)
    for ax, (title, probs) in zip(axes, panels.items(), strict=True):
        clusters = predictions.sample.clusters
        plots.reliability_diagram(
            probs, predictions.labels, clusters=clusters, num_bins=num_bins, ax=ax
        )
        ax.set(title=title, box_aspect=1)
    yield f"Reliability on the {predictions.name} set", figure
    yield mistakes.confusion_figure(predictions, list(panels.values())[-1])


def _severity_curves(results: Json) -> Iterator[tuple[str, Figure]]:
    if not (means := corruption_scores.means_in(results)):
        return
    figure, (left, right) = new_figure(2, width=10, height=3.8)
    for index, ((family, mean), title) in enumerate(means.items()):
        for ax, name, style, label in (
            (left, "accuracy", "o-", title),
            (right, "ece", "o-", title),
            (right, "calibrated_ece", "o--", f"{title}, calibrated"),
        ):
            values = corruption_scores.by_severity(results, family, mean, name)
            if np.isfinite(values[1:]).any():
                ax.plot(values, style, color=f"C{index}", ms=4, label=label)
    for ax, title in ((left, "Accuracy"), (right, "ECE")):
        ax.set(title=title, xlabel="Severity", ylim=0)
        ax.set_xticks(range(6), ["clean", *"12345"])
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(frameon=False, fontsize="small")
    yield "Accuracy and ECE by severity", figure


def _curves(history: Sequence[Json]) -> Iterator[tuple[str, Figure]]:
    shown = {key: title for key, title in _CURVES.items() if history and key in history[0]}
    if shown:
        figure, axes = new_figure(len(shown), width=10, height=2.6)
        for ax, (key, title) in zip(axes, shown.items(), strict=True):
            _plot_by_epoch(ax, history, key)
            ax.set_title(title, fontsize="medium")
        yield "Training curves", figure


def _probe_curves(history: Sequence[Json], names: list[str]) -> Iterator[tuple[str, Figure]]:
    """A figure for each vector that the method logged, such as a table of confidences."""
    vectors = [key for key, value in history[0].items() if np.ndim(value) == 1] if history else []
    for key in vectors:
        figure, (ax,) = new_figure(1, width=10, height=3.8)
        size = len(history[0][key])
        ax.set_prop_cycle(color=matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, size)))
        lines = _plot_by_epoch(ax, history, key)
        labels = list(map(printable, names) if len(names) == size else map(str, range(size)))
        every = -(-size // _MAX_LEGEND_ENTRIES)
        figure.legend(
            lines[::every],
            labels[::every],
            loc="outside right upper",
            frameon=False,
            fontsize="small",
        )
        yield f"{key} over time", figure


def _plot_by_epoch(ax: Axes, history: Sequence[Json], key: str) -> list[Any]:
    values = np.array([record[key] for record in history], float)
    ax.set_xlabel("Epoch")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    marker = "." if len(history) <= 30 else None
    return ax.plot([record["epoch"] for record in history], values, marker=marker)
