"""An audit's plots. Each of the page's is one small panel, so that it can be read on a phone."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from calib_jax import plots
from calib_jax._utils.pages import new_figure
from calib_jax._utils.storage import Json
from calib_jax._utils.text import printable
from calib_jax.audit.findings import Findings
from calib_jax.metrics.outcomes import ranked_arrays
from calib_jax.metrics.statistics.sample import Sample
from calib_jax.predictions.record import Predictions

CaptionedPlot = tuple[str, Figure]


def stages_of(findings: Findings) -> dict[str, Predictions]:
    stages = {"Raw": findings.raw, "Calibrated": findings.calibrated}
    return {title: predictions for title, predictions in stages.items() if predictions}


def as_file(findings: Findings, file_format: str) -> bytes:
    """A row of plots for the raw predictions, and one for the calibrated. Two classes get four."""
    stages, num_bins = stages_of(findings), findings.settings.num_bins
    width = 4 if all(x.sample.positive_class() for x in stages.values()) else 3
    figure = Figure((4.3 * width, 4.2 * len(stages)), layout="constrained")
    figure.suptitle(printable(findings.raw.name), parse_math=False, wrap=False)
    for axes, name in zip(figure.subplots(len(stages), width, squeeze=False), stages, strict=True):
        top, clusters = stages[name].sample.top, stages[name].sample.clusters
        plots.reliability_diagram(top, clusters=clusters, num_bins=num_bins, ax=axes[-3])
        plots.confidence_histogram(top, num_bins=num_bins, ax=axes[-2])
        plots.thresholded_ece_curve(top, num_bins=num_bins, ax=axes[-1])
        if width == 4:
            _positive_class_diagram(stages[name].sample, axes[0])
        for ax in axes:
            ax.set_title(name, fontsize="medium")
    figure.savefig(buffer := io.BytesIO(), format=file_format, dpi=110)
    return buffer.getvalue()


def reliability(stages: dict[str, Predictions], num_bins: int) -> Iterator[CaptionedPlot]:
    for stage, predictions in stages.items():
        if predictions.sample.positive_class():
            figure, ax = _panel()
            _positive_class_diagram(predictions.sample, ax)
            yield (
                f"{stage}: how often {predictions.class_names[predictions.positive]!r} occurs, "
                "against its predicted probability. Points below the dashed line overstate it.",
                _in_percent(figure, ax),
            )
    for stage, predictions in stages.items():
        figure, ax = _panel()
        sample = predictions.sample
        plots.reliability_diagram(sample.top, clusters=sample.clusters, num_bins=num_bins, ax=ax)
        yield (
            f"{stage}: how often the model is right, against its confidence. Points below the "
            "dashed line are overconfident. Within the shaded band, chance can explain the gap.",
            _in_percent(figure, ax),
        )


def error_against_coverage(stages: dict[str, Predictions]) -> CaptionedPlot:
    figure, ax = _panel()
    for stage, predictions in stages.items():
        keys, correct, _ = ranked_arrays(predictions.sample.ranked_top())
        level = np.unique(-keys.astype(float), return_inverse=True)[1]
        answered = np.cumsum(np.bincount(level, predictions.counts))
        wrong = np.cumsum(np.bincount(level, predictions.counts * ~correct))
        steps = np.linspace(0.01, 1 - 1e-9, 100) * answered[-1]
        shown = np.unique(np.searchsorted(answered, steps))
        ax.plot(answered[shown] / answered[-1], (wrong / answered)[shown], ".-", ms=2, label=stage)
    ax.set(xlim=(0, 1), ylim=0, xlabel="Rows that the model answers", ylabel="Errors among them")
    if len(stages) > 1:
        ax.legend(frameon=False)
    caption = (
        "The error rate if the model answers only its most confident rows, and a person takes the "
        "rest."
    )
    return caption, _in_percent(figure, ax)


def class_frequencies(classes: Sequence[Json]) -> CaptionedPlot:
    figure, ax = _panel()
    observed, is_dense = [x["frequency"] for x in classes], len(classes) > 200
    for key, stage in (("mean_probability", "Raw"), ("calibrated_mean_probability", "Calibrated")):
        if key in classes[0]:
            predicted = [x[key] for x in classes]
            ax.plot(predicted, observed, "o", ms=4, alpha=0.6, label=stage, rasterized=is_dense)
    end = max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot([0, end], [0, end], color="0.4", linestyle="--", linewidth=1)
    ax.set(xlim=(0, end), ylim=(0, end))
    ax.set(xlabel="Mean predicted probability", ylabel="Observed frequency")
    ax.legend(frameon=False)
    caption = "Each point is a class. The model overstates those below the dashed line."
    return caption, _in_percent(figure, ax)


def _positive_class_diagram(sample: Sample, ax: Axes) -> None:
    if outcomes := sample.positive_class():
        arrays, weights = (outcomes.confidence, outcomes.correct), outcomes.weights
        plots.positive_class_diagram(*arrays, weights=weights, clusters=sample.clusters, ax=ax)


def _panel() -> tuple[Figure, Axes]:
    figure, (ax,) = new_figure(1, width=4.4, height=4.2)
    return figure, ax


def _in_percent(figure: Figure, ax: Axes) -> Figure:
    ax.locator_params(nbins=5)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure
