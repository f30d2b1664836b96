"""report.html: one file, with its figures inside it."""

import itertools
import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from calib_jax import plots
from calib_jax._utils.pages import new_figure, render_page
from calib_jax._utils.provenance import Provenance
from calib_jax._utils.storage import Json
from calib_jax._utils.text import printable
from calib_jax.data.run_data import RunData
from calib_jax.experiment.reports import mistakes, text
from calib_jax.experiment.reports.verdict import Verdict
from calib_jax.runs import corruption_scores
from calib_jax.runs.stored_run import StoredRun

_CURVES = {
    "train/loss": "Training loss",
    "validation/accuracy": "Validation accuracy",
    "validation/negative_log_likelihood": "Validation NLL",
    "validation/ece": "Validation ECE",
}
_BY_SEVERITY = {"Accuracy": {"accuracy": "o-"}, "ECE": {"ece": "o-", "calibrated_ece": "o--"}}
_MAX_LEGEND_ENTRIES = 20
_WIDTH = 4.6  # in inches


def render(run: StoredRun, verdict: Verdict | None, data: RunData) -> bytes:
    """Each figure is one small panel, so that it can be read on a phone."""
    config, results = run.to_json(), run.results
    history, values = run.read_log(), results.values
    errors = []
    plots_of_split: Iterable[tuple[str, Figure]] = ()
    if verdict:
        *_, final = verdict.stages.values()
        examples, files = data.splits[verdict.split], data.file_names(verdict.split)
        errors = mistakes.most_confident(final, examples, files)
        plots_of_split = _held_out_figures(verdict, config["evaluation"]["num_bins"])
    figures = itertools.chain(
        plots_of_split,
        _severity_curves(values),
        _curves([] if config["probe"]["enabled"] else history),
        _probe_curves(history, values.get("probe_names", [])),
    )
    fingerprints = run.dataset.full_fingerprints or run.dataset.fingerprints
    return render_page(
        "experiment/reports/templates/run.html",
        figures,
        name=run.path.name,
        reword=str,
        provenance=Provenance.now(
            shlex.join(["calib-jax", "evaluate", run.path.name]),
            {f"the {split} split": digest for split, digest in fingerprints.items()},
        ),
        banner=verdict and verdict.banner,
        evidence=verdict and verdict.evidence,
        config=config,
        scored=run.sources and text.scored_predictor(run.sources, config["posthoc"]["name"]),
        warnings=run.all_warnings,
        config_text=json.dumps(config, indent=2, ensure_ascii=False),
        tables=[*text.tables(results), *text.recall_tables(results, run.dataset)],
        mistakes=errors,
        split=verdict and verdict.split,
    )


def _held_out_figures(verdict: Verdict, num_bins: int) -> Iterator[tuple[str, Figure]]:
    for stage, predictions in verdict.stages.items():
        figure, (ax,) = new_figure(1, width=_WIDTH, height=4.4)
        sample = predictions.sample
        plots.reliability_diagram(sample.top, clusters=sample.clusters, num_bins=num_bins, ax=ax)
        ax.set(title=stage, box_aspect=1)
        yield f"Reliability on the {verdict.split} set", figure
    yield mistakes.confusion_figure(predictions)


def _severity_curves(results: Json) -> Iterator[tuple[str, Figure]]:
    if not (means := corruption_scores.means_in(results)):
        return
    for metric_title, styles in _BY_SEVERITY.items():
        figure, (ax,) = new_figure(1, width=_WIDTH, height=3.8)
        for index, ((family, mean), title) in enumerate(means.items()):
            for name, style in styles.items():
                values = corruption_scores.by_severity(results, family, mean, name)
                label = f"{title}, calibrated" if name.startswith("calibrated_") else title
                if np.isfinite(values[1:]).any():
                    ax.plot(values, style, color=f"C{index}", ms=4, label=label)
        ax.set(title=metric_title, xlabel="Severity", ylim=0)
        ax.set_xticks(range(6), ["clean", *"12345"])
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(frameon=False, fontsize="small")
        yield "Accuracy and ECE by severity", figure


def _curves(history: Sequence[Json]) -> Iterator[tuple[str, Figure]]:
    for key, title in _CURVES.items():
        if history and key in history[0]:
            figure, (ax,) = new_figure(1, width=_WIDTH, height=2.4)
            _plot_by_epoch(ax, history, key)
            ax.set_title(title, fontsize="medium")
            yield "Training curves", figure


def _probe_curves(history: Sequence[Json], names: list[str]) -> Iterator[tuple[str, Figure]]:
    """A figure for each vector that the method logged, such as a table of confidences."""
    vectors = [key for key, value in history[0].items() if np.ndim(value) == 1] if history else []
    for key in vectors:
        figure, (ax,) = new_figure(1, width=_WIDTH + 0.8, height=4.2)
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
