"""Matplotlib plots of calibration.

Each takes either `[N, K]` probabilities with labels, or a `calib_jax.metrics.TopLabel` alone.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from calib_jax.metrics.bins import Bins
from calib_jax.metrics.outcomes import as_top_label, bins_of

__all__ = ["confidence_histogram", "reliability_diagram", "thresholded_ece_curve"]

_MAX_BINS_WITH_COUNTS = 25


def reliability_diagram(
    probs: Any, labels: Any = None, *, mask: Any = None, num_bins: int = 15, ax: Axes | None = None
) -> Axes:
    """Plots each bin's accuracy against its mean confidence, above bars of the bins' counts.

    In each bin, a calibrated model's accuracy would fall inside the shaded band 95% of the time.

    Args:
      probs: `[N, K]` probabilities, or a `TopLabel`.
      labels: `[N]` integer classes. Omit them with a `TopLabel`.
      mask: optional `[N]` booleans. Rows where it is false are ignored. Omit it with a `TopLabel`.
      num_bins: the number of equal-width bins.
      ax: the axes to draw on. The default is a new figure.

    Returns:
      The axes.
    """
    bins, ax = bins_of(as_top_label(probs, labels, mask), num_bins), _axes(ax)
    heights = 0.25 * bins.count / bins.count.max()
    bars = _bars(ax, heights, color="0.85", label="Rows")
    if num_bins <= _MAX_BINS_WITH_COUNTS:
        counts = [f"{count:,.0f}" if count else "" for count in bins.count]
        ax.bar_label(bars, counts, padding=2, fontsize="x-small", color="0.4", rotation=90)
    nonempty = Bins(*(sums[bins.count > 0, None] for sums in bins))
    confidence, count = np.minimum(nonempty.confidence(), 1), nonempty.count[:, 0]
    low, high = np.array(stats.binom.interval(0.95, count, confidence)) / count
    ax.fill_between(confidence, low, high, color="C0", alpha=0.18, lw=1.5, label="95% noise band")
    ax.plot([0, 1], [0, 1], color="0.4", linestyle="--", linewidth=1, label="Calibrated")
    name = f"Model, ECE {bins.ece():.2%}"
    ax.plot(confidence, nonempty.accuracy(), "o-", color="C3", ms=4, label=name, clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="Confidence", ylabel="Accuracy")
    ax.legend(loc="upper left", frameon=False, fontsize="small")
    return ax


def confidence_histogram(
    probs: Any, labels: Any = None, *, mask: Any = None, num_bins: int = 15, ax: Axes | None = None
) -> Axes:
    """Plots a stacked histogram of the confidence of correct and wrong predictions.

    Vertical lines mark the accuracy and the mean confidence.

    Args:
      probs: `[N, K]` probabilities, or a `TopLabel`.
      labels: `[N]` integer classes. Omit them with a `TopLabel`.
      mask: optional `[N]` booleans. Rows where it is false are ignored. Omit it with a `TopLabel`.
      num_bins: the number of equal-width bins.
      ax: the axes to draw on. The default is a new figure.

    Returns:
      The axes.
    """
    bins, ax = bins_of(as_top_label(probs, labels, mask), num_bins), _axes(ax)
    wrong = bins.count - bins.correct
    _bars(ax, wrong, color="C1", label="Wrong")
    _bars(ax, bins.correct, bottom=wrong, color="C0", label="Right")
    for name, value, style in (
        ("Accuracy", bins.accuracy(), "-"),
        ("Mean confidence", bins.confidence(), ":"),
    ):
        ax.axvline(value, color="0.2", linestyle=style, linewidth=1, label=f"{name} {value:.1%}")
    ax.set(xlim=(0, 1), xlabel="Confidence", ylabel="Rows")
    ax.legend(loc="upper left", frameon=False, fontsize="small")
    return ax


def thresholded_ece_curve(
    probs: Any,
    labels: Any = None,
    *,
    mask: Any = None,
    num_bins: int = 15,
    thresholds: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plots the thresholded ECE (TECE) against its confidence threshold.

    Args:
      probs: `[N, K]` probabilities, or a `TopLabel`.
      labels: `[N]` integer classes. Omit them with a `TopLabel`.
      mask: optional `[N]` booleans. Rows where it is false are ignored. Omit it with a `TopLabel`.
      num_bins: the number of equal-width bins.
      thresholds: `[T]` thresholds. The default is 0, 0.05, ..., 0.95.
      label: the line's name in the legend. Without one, no legend is drawn.
      ax: the axes to draw on. The default is a new figure.

    Returns:
      The axes.
    """
    thresholds = np.arange(20) / 20 if thresholds is None else thresholds
    values = as_top_label(probs, labels, mask).thresholded_ece_curve(thresholds, num_bins=num_bins)
    ax = _axes(ax)
    ax.plot(thresholds, values, ".-", label=label)
    ax.set(xlim=(0, 1), xlabel="Threshold", ylabel="TECE")
    ax.update_datalim([(0, 0)])
    ax.autoscale(axis="y")
    if label is not None:
        # Pass the handles explicitly, or Matplotlib would hide a label that begins with "_".
        legend = ax.legend(ax.lines, [str(line.get_label()) for line in ax.lines], frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return ax


def _bars(ax: Axes, heights: np.ndarray, **style: Any) -> Any:
    width = 1 / len(heights)
    return ax.bar(
        np.arange(len(heights)) * width, heights, width, align="edge", ec="white", **style
    )


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
