"""Plots of predictions. Each draws on the Matplotlib axes given, or new ones, and returns them."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from calib_jax.metrics.arrays import ratio
from calib_jax.metrics.bins import equal_width
from calib_jax.metrics.rows import top_label

__all__ = ["reliability_diagram"]


def reliability_diagram(
    probs: Any, labels: Any, *, mask: Any = None, num_bins: int = 15, ax: Axes | None = None
) -> Axes:
    """Each bin's accuracy against its mean confidence, over bars for its share of the rows."""
    rows = top_label(probs, labels, mask)
    confidence, correct = rows.values
    bins = equal_width(confidence, correct, rows.mask, num_bins)
    filled = bins.count > 0
    accuracy = ratio(bins.correct, bins.count)[filled]
    ax = _axes(ax)
    lefts, shares = np.arange(num_bins) / num_bins, bins.count / bins.count.sum()
    ax.bar(
        lefts, shares, 1 / num_bins, align="edge", color="0.85", ec="white", label="Share of rows"
    )
    ax.plot([0, 1], [0, 1], color="0.4", linestyle="--", linewidth=1, label="Calibrated")
    mean_confidence = accuracy + bins.gap[filled] / bins.count[filled]
    ax.plot(mean_confidence, accuracy, "o-", label=f"Model, ECE {bins.ece():.2%}", clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="Confidence", ylabel="Accuracy")
    ax.legend(loc="upper left", frameon=False)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
