"""The figures of an audit's page. Each is one small panel, so that it can be read on a phone."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from calib_jax import plots
from calib_jax._utils.pages import new_figure
from calib_jax._utils.storage import Json
from calib_jax.metrics.outcomes import ranked_arrays
from calib_jax.predictions.record import Predictions

Picture = tuple[str, Figure]  # with its caption


def reliability(stages: dict[str, Predictions], num_bins: int) -> Iterator[Picture]:
    for stage, saved in stages.items():
        if outcomes := saved.sample.positive_class():
            figure, ax = _panel()
            plots.positive_class_diagram(
                outcomes.confidence,
                outcomes.correct,
                weights=outcomes.weights,
                clusters=saved.sample.clusters,
                ax=ax,
            )
            yield (
                f"{stage}: how often {saved.class_names[saved.positive]!r} occurs, against its "
                "predicted probability. Points below the dashed line overstate it.",
                _in_percent(figure, ax),
            )
    for stage, saved in stages.items():
        figure, ax = _panel()
        plots.reliability_diagram(
            saved.sample.top, clusters=saved.sample.clusters, num_bins=num_bins, ax=ax
        )
        yield (
            f"{stage}: how often the model is right, against its confidence. Points below the "
            "dashed line are overconfident. Within the shaded band, chance can explain the gap.",
            _in_percent(figure, ax),
        )


def error_against_coverage(stages: dict[str, Predictions]) -> Picture:
    figure, ax = _panel()
    for stage, saved in stages.items():
        keys, correct, _ = ranked_arrays(saved.sample.ranked_top())
        level = np.unique(-keys.astype(float), return_inverse=True)[1]
        answered, wrong = (np.cumsum(np.bincount(level, saved.counts * x)) for x in (1, ~correct))
        shown = np.unique(
            np.searchsorted(answered, np.linspace(0.01, 1 - 1e-9, 100) * answered[-1])
        )
        ax.plot(answered[shown] / answered[-1], (wrong / answered)[shown], ".-", ms=2, label=stage)
    ax.set(xlim=(0, 1), ylim=0, xlabel="Rows that the model answers", ylabel="Errors among them")
    if len(stages) > 1:
        ax.legend(frameon=False)
    caption = (
        "The error rate if the model answers only its most confident rows, and a person takes the "
        "rest."
    )
    return caption, _in_percent(figure, ax)


def class_frequencies(classes: Sequence[Json]) -> Picture:
    figure, ax = _panel()
    observed = [x["frequency"] for x in classes]
    for key, stage in (("mean_probability", "Raw"), ("calibrated_mean_probability", "Calibrated")):
        if key in classes[0]:
            ax.plot(
                [x[key] for x in classes],
                observed,
                "o",
                ms=4,
                alpha=0.6,
                label=stage,
                rasterized=len(classes) > 200,
            )
    end = max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot([0, end], [0, end], color="0.4", linestyle="--", linewidth=1)
    ax.set(
        xlim=(0, end),
        ylim=(0, end),
        xlabel="Mean predicted probability",
        ylabel="Observed frequency",
    )
    ax.legend(frameon=False)
    caption = "Each point is a class. The model overstates those below the dashed line."
    return caption, _in_percent(figure, ax)


def _panel() -> tuple[Figure, Axes]:
    figure, (ax,) = new_figure(1, width=4.4, height=4.2)
    return figure, ax


def _in_percent(figure: Figure, ax: Axes) -> Figure:
    ax.locator_params(nbins=5)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure
