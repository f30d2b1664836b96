"""Matplotlib plots of calibration.

Each takes either `[N, K]` probabilities with labels, or a `calib_jax.metrics.TopLabel` alone.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from scipy import stats

from calib_jax.metrics.arrays import widen
from calib_jax.metrics.bins import Bins, bin_index
from calib_jax.metrics.classwise import positive_rows
from calib_jax.metrics.outcomes import as_top_label, bins_of, counts_of
from calib_jax.metrics.statistics.dependence import Design, cluster_numbers

__all__ = [
    "confidence_histogram",
    "positive_class_diagram",
    "reliability_diagram",
    "thresholded_ece_curve",
]

_MAX_BINS_WITH_COUNTS = 25
_CURVE, _DIAGONAL, _BAND, _COUNTS = "calibration_curve", "diagonal", "noise_band", "bin_counts"


def reliability_diagram(
    probs: Any,
    labels: Any = None,
    *,
    mask: Any = None,
    weights: Any = None,
    clusters: Any = None,
    num_bins: int = 15,
    label: str = "Model",
    color: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plots each bin's accuracy against its mean confidence, above bars of the bins' counts.

    In each bin, a calibrated model's accuracy would fall inside the shaded band 95% of the time.
    To compare models, call it again with the same `ax`. The bars are then left out.

    Args:
      probs: `[N, K]` probabilities, or a `TopLabel`.
      labels: `[N]` integer classes. Omit them with a `TopLabel`.
      mask: optional `[N]` booleans. Rows where it is false are ignored. Omit it with a `TopLabel`.
      weights: optional `[N]` non-negative weights. Omit them with a `TopLabel`.
      clusters: optional `[N]` identifiers, such as patients. A cluster's rows may err together.
      num_bins: the number of equal-width bins.
      label: the curve's name in the legend, which adds its ECE.
      color: the curve's colour, in any form that Matplotlib takes.
      ax: the axes to draw on. The default is a new figure.

    Returns:
      The axes.
    """
    top = as_top_label(probs, labels, mask, weights)
    bins, ax = bins_of(top, num_bins), _axes(ax)
    if _with_role(ax, _CURVE):  # one model's counts would be taken for both
        for artist in _with_role(ax, _COUNTS):
            artist.remove()
    else:
        bars = _bars(ax, 0.25 * bins.count / bins.count.max(), color="0.85", gid=_COUNTS)
        if num_bins <= _MAX_BINS_WITH_COUNTS and top.weights is None:
            counts = [f"{count:,.0f}" if count else "" for count in bins.count]
            ax.bar_label(
                bars, counts, padding=2, fontsize="x-small", color="0.4", rotation=90, gid=_COUNTS
            )
    nonempty = Bins(*(sums[bins.count > 0, None] for sums in bins))
    confidence = np.minimum(nonempty.confidence(), 1)
    kept = [x[top.mask] for x in (top.confidence, top.correct, counts_of(top))]
    design = Design(widen(kept[2]), cluster_numbers(clusters, top.mask))
    _noise_band(ax, kept[1], kept[0], design, bin_index(kept[0], num_bins))
    _curve(ax, confidence, nonempty.accuracy(), 1, f"{label}, ECE {bins.ece():.2%}", color)
    ax.set(xlabel="Confidence", ylabel="Accuracy")
    return ax


def positive_class_diagram(
    probs: Any,
    labels: Any,
    *,
    mask: Any = None,
    weights: Any = None,
    clusters: Any = None,
    num_bins: int = 10,
    label: str = "Model",
    color: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plots how often the positive class occurs against its predicted probability.

    The bins are as narrow as the rows allow, and the axes end at the largest value, so that a rare
    class's small probabilities can be seen.

    Args:
      probs: `[N]` probabilities of class 1, or `[N, 2]` probabilities of both classes.
      labels: `[N]` labels, each 0 or 1.
      mask: optional `[N]` booleans. Rows where it is false are ignored.
      weights: optional `[N]` non-negative weights.
      clusters: optional `[N]` identifiers, such as patients. A cluster's rows may err together.
      num_bins: the most bins. Each holds about an equal share of the outcomes' variance.
      label: the curve's name in the legend.
      color: the curve's colour, in any form that Matplotlib takes.
      ax: the axes to draw on. The default is a new figure.

    Returns:
      The axes.
    """
    rows, ax = positive_rows(probs, labels, mask, weights), _axes(ax)
    probability, is_positive, counts = (widen(x[rows.mask]) for x in (*rows.values, rows.counts))
    distinct, level = np.unique(np.minimum(probability, 1), return_inverse=True)
    information = np.bincount(level, counts) * (distinct * (1 - distinct) + 0.002)
    position = (np.cumsum(information) - information / 2) / information.sum()
    index = np.unique((position * num_bins).astype(int), return_inverse=True)[1][level]
    predicted, observed = (
        np.bincount(index, counts * x) / np.bincount(index, counts)
        for x in (distinct[level], is_positive)
    )
    design = Design(counts, cluster_numbers(clusters, rows.mask))
    _noise_band(ax, is_positive > 0, probability, design, index)
    end = min(1.0, max(0.01, 1.1 * predicted.max(), 1.1 * observed.max()))
    _curve(ax, predicted, observed, end, label, color)
    ax.set(xlabel="Predicted probability of the positive class", ylabel="Observed frequency")
    return ax


def confidence_histogram(
    probs: Any,
    labels: Any = None,
    *,
    mask: Any = None,
    weights: Any = None,
    num_bins: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """Plots a stacked histogram of the confidence of correct and wrong predictions.

    Vertical lines mark the accuracy and the mean confidence.

    Args:
      probs: `[N, K]` probabilities, or a `TopLabel`.
      labels: `[N]` integer classes. Omit them with a `TopLabel`.
      mask: optional `[N]` booleans. Rows where it is false are ignored. Omit it with a `TopLabel`.
      weights: optional `[N]` non-negative weights. Omit them with a `TopLabel`.
      num_bins: the number of equal-width bins.
      ax: the axes to draw on. The default is a new figure.

    Returns:
      The axes.
    """
    bins, ax = bins_of(as_top_label(probs, labels, mask, weights), num_bins), _axes(ax)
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
    weights: Any = None,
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
      weights: optional `[N]` non-negative weights. Omit them with a `TopLabel`.
      num_bins: the number of equal-width bins.
      thresholds: `[T]` thresholds. The default is 0, 0.05, ..., 0.95.
      label: the line's name in the legend. Without one, no legend is drawn.
      ax: the axes to draw on. The default is a new figure.

    Returns:
      The axes.
    """
    thresholds = np.arange(20) / 20 if thresholds is None else thresholds
    top = as_top_label(probs, labels, mask, weights)
    values, ax = top.thresholded_ece_curve(thresholds, num_bins=num_bins), _axes(ax)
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


def _curve(
    ax: Axes, predicted: np.ndarray, observed: np.ndarray, end: float, label: str, color: Any
) -> None:
    """Draws a calibration curve over the diagonal, on axes that reach from 0 to at least `end`."""
    if earlier := _with_role(ax, _CURVE):
        end = max(end, ax.get_xlim()[1])
    else:
        ax.plot([0, 1], [0, 1], color="0.4", ls="--", lw=1, gid=_DIAGONAL)
    color = f"C{(3 - len(earlier)) % 10}" if color is None else color
    ax.plot(predicted, observed, "o-", color=color, ms=4, label=label, clip_on=False, gid=_CURVE)
    ax.set(xlim=(0, end), ylim=(0, end))
    legend, curves = _legend(ax, loc="upper left"), _with_role(ax, _CURVE)
    box = legend.get_window_extent().expanded(1.25, 1.25)  # the layout may still shrink the axes
    paths = (ax.transData.transform_path(curve.get_path()) for curve in curves)
    if any(path.intersects_bbox(box, filled=False) for path in paths):
        _legend(ax, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4)


def _legend(ax: Axes, **place: Any) -> Legend:
    shared = {_BAND: "95% noise band", _DIAGONAL: "Perfect calibration", _COUNTS: "Rows"}
    entries = [(curve, curve.get_label()) for curve in _with_role(ax, _CURVE)]
    entries += [(x, name) for role, name in shared.items() for x in _with_role(ax, role)[:1]]
    # The handles are passed, or Matplotlib would hide a label that begins with "_".
    legend = ax.legend(*zip(*entries, strict=True), frameon=False, fontsize="small", **place)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return legend


def _with_role(ax: Axes, role: str) -> list[Any]:
    return [artist for artist in ax.get_children() if artist.get_gid() == role]


def _noise_band(
    ax: Axes, outcomes: np.ndarray, probability: np.ndarray, design: Design, index: np.ndarray
) -> None:
    """Shades where a calibrated model would lie in each bin. `index` holds the rows' bins."""
    _, index = np.unique(index, return_inverse=True)
    total, expected = (np.bincount(index, design.weights * x) for x in (1, widen(probability)))
    units = design.units(outcomes, probability, index, len(total)).at(0.95)
    size, mean = np.maximum(np.floor(total / units + 1e-9), 1), np.minimum(expected / total, 1)
    low, high = np.array(stats.binom.interval(0.95, size, mean)) / size
    ax.fill_between(
        mean, low, high, color="C0", alpha=0.18, lw=1.5, label="95% noise band", gid=_BAND
    )


def _bars(ax: Axes, heights: np.ndarray, **style: Any) -> Any:
    width = 1 / len(heights)
    edges = np.arange(len(heights)) * width
    return ax.bar(edges, heights, width, align="edge", ec="white", **style)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
