"""Divides rows between fitting and scoring."""

import numpy as np

from calib_jax._utils.stratification import stratified_order
from calib_jax.predictions.record import Predictions


def split_rows(
    predictions: Predictions, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `fraction` of each class's rows, and the rest. A cluster stays on one side."""
    count = round(fraction * len(predictions.labels))
    clusters = predictions.sample.clusters if predictions.clusters else None
    if clusters is None:
        order = stratified_order(predictions.labels, seed)
        return np.sort(order[:count]), np.sort(order[count:])
    # A cluster counts as its rarest class, which is the hardest to share out fairly.
    rarity = np.argsort(np.argsort(np.bincount(predictions.labels), kind="stable"))
    rarest, sizes = np.full(clusters.max() + 1, len(rarity)), np.bincount(clusters)
    np.minimum.at(rarest, clusters, rarity[predictions.labels])
    order = stratified_order(rarest, seed, sizes)
    is_first = np.isin(clusters, order[np.cumsum(sizes[order]) - sizes[order] / 2 <= count])
    return np.flatnonzero(is_first), np.flatnonzero(~is_first)


def without_weightless_rows(predictions: Predictions) -> Predictions:
    counts = predictions.counts
    return predictions if counts.all() else predictions.take(np.flatnonzero(counts))
