"""Divides rows between fitting and scoring, and picks those that a guarantee may rest on."""

import numpy as np

from calib_jax.data.splits import stratified_order
from calib_jax.results.predictions import Predictions


def split_rows(saved: Predictions, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `fraction` of each class's rows, and the rest. A cluster stays on one side."""
    count, clusters = (
        round(fraction * len(saved.labels)),
        saved.sample.clusters if saved.clusters else None,
    )
    if clusters is None:
        order = stratified_order(saved.labels, seed)
        return np.sort(order[:count]), np.sort(order[count:])
    # A cluster counts as its rarest class, which is the hardest to share out fairly.
    rarity = np.argsort(np.argsort(np.bincount(saved.labels), kind="stable"))
    rarest, sizes = np.full(clusters.max() + 1, len(rarity)), np.bincount(clusters)
    np.minimum.at(rarest, clusters, rarity[saved.labels])
    order = stratified_order(rarest, seed, sizes)
    is_first = np.isin(clusters, order[np.cumsum(sizes[order]) - sizes[order] / 2 <= count])
    return np.flatnonzero(is_first), np.flatnonzero(~is_first)


def independent_rows(saved: Predictions, seed: int, *, within_classes: bool = False) -> Predictions:
    """Draws unweighted, independent rows that are distributed as the weighted rows are.

    A finite-sample guarantee needs such rows. This takes one from each cluster, and keeps it with a
    probability in proportion to the weight that it stands for. With `within_classes`, each class
    is treated alone, so that reweighting whole classes costs no rows.
    """
    if saved.weights is None and saved.clusters is None:
        return saved
    rng, size = np.random.default_rng(seed), len(saved.labels)
    strata = saved.labels if within_classes else np.zeros(size, int)
    units = np.arange(size) if saved.sample.clusters is None else saved.sample.clusters
    order = rng.permutation(size)
    _, first, sizes = np.unique(
        (units * (strata.max() + 1) + strata)[order], return_index=True, return_counts=True
    )
    rows = order[first]
    weights, heaviest = saved.counts[rows] * sizes, np.zeros(strata.max() + 1)
    np.maximum.at(heaviest, strata[rows], weights)
    kept = np.sort(rows[rng.random(len(rows)) * heaviest[strata[rows]] < weights])
    return saved.take(kept).replace(weights=None, clusters=None)


def without_weightless_rows(saved: Predictions) -> Predictions:
    return saved if saved.counts.all() else saved.take(np.flatnonzero(saved.counts))
