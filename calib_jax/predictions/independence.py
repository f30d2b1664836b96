"""Picks the rows that a cut-off's or a prediction set's guarantee may rest on."""

import numpy as np

from calib_jax.predictions.record import Predictions


def independent_rows(
    predictions: Predictions, seed: int, *, within_classes: bool = False
) -> Predictions:
    """Draws unweighted, independent rows that are distributed as the weighted rows are.

    A finite-sample guarantee needs such rows. This takes one from each cluster, and keeps it with a
    probability in proportion to the weight that it stands for. With `within_classes`, each class
    is treated alone, so that reweighting whole classes costs no rows.
    """
    if predictions.weights is None and predictions.clusters is None:
        return predictions
    rng, size = np.random.default_rng(seed), len(predictions.labels)
    strata = predictions.labels if within_classes else np.zeros(size, int)
    units = np.arange(size) if predictions.sample.clusters is None else predictions.sample.clusters
    order = rng.permutation(size)
    _, first, sizes = np.unique(
        (units * (strata.max() + 1) + strata)[order], return_index=True, return_counts=True
    )
    rows = order[first]
    weights, heaviest = predictions.counts[rows] * sizes, np.zeros(strata.max() + 1)
    np.maximum.at(heaviest, strata[rows], weights)
    kept = np.sort(rows[rng.random(len(rows)) * heaviest[strata[rows]] < weights])
    return predictions.take(kept).replace(weights=None, clusters=None)
