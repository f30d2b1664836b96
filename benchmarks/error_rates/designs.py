"""Ways to draw predictions whose truth is known. Each takes a random generator."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from calib_jax._utils.text import numbered
from calib_jax.predictions.record import Predictions
from calib_jax.predictions.tables.spellings import Categories

Design = Callable[[np.random.Generator], Predictions]


def predictions(probs: np.ndarray, labels: np.ndarray, **fields: Any) -> Predictions:
    return Predictions(
        name="simulated",
        form="probs",
        values=probs,
        labels=labels,
        predicted=probs.argmax(axis=1),
        class_names=numbered(probs.shape[1]),
        **fields,
    )


def categories(codes: np.ndarray) -> Categories:
    return Categories("simulated", numbered(codes.max() + 1), codes)


def two_classes(chance: np.ndarray) -> np.ndarray:
    return np.stack([1 - chance, chance], axis=1)


def labels_at(probs: np.ndarray, luck: np.ndarray) -> np.ndarray:
    """Calibrated labels from uniform `luck`. The lower it is, the likelier is the label."""
    order = np.argsort(-probs, axis=1)
    passed = np.take_along_axis(probs, order, axis=1).cumsum(axis=1) < luck[:, None]
    return order[np.arange(len(luck)), np.minimum(passed.sum(axis=1), probs.shape[1] - 1)]


def independent(
    rng: np.random.Generator, size: int, classes: int, scale: float = 2.0
) -> Predictions:
    probs = special.softmax(scale * rng.standard_normal((size, classes)), axis=1)
    return predictions(probs, labels_at(probs, rng.random(size)))


def detector(rng: np.random.Generator, size: int, mean: float, deviation: float) -> Predictions:
    chance = special.expit(rng.normal(mean, deviation, size))
    return predictions(two_classes(chance), 1 * (rng.random(size) < chance))


def clustered(
    rng: np.random.Generator, sizes: np.ndarray, classes: int, correlation: float, scale: float = 2
) -> Predictions:
    """A cluster's rows share this much of the variance of their logits and of their luck."""
    codes = np.repeat(np.arange(len(sizes)), np.asarray(sizes, int))
    shared, own = (rng.standard_normal((n, classes + 1)) for n in (len(sizes), len(codes)))
    normal = np.sqrt(correlation) * shared[codes] + np.sqrt(1 - correlation) * own
    probs = special.softmax(scale * normal[:, 1:], axis=1)
    labels = labels_at(probs, special.ndtr(normal[:, 0]))
    return predictions(probs, labels, clusters=categories(codes))


def in_groups(saved: Predictions, count: int) -> Predictions:
    units = np.arange(len(saved.labels)) if saved.clusters is None else saved.clusters.codes
    return saved.replace(groups=categories(units % count))


def thinned(rng: np.random.Generator, saved: Predictions, weights: np.ndarray) -> Predictions:
    """Keeps each row with a chance of one in its weight."""
    is_kept = rng.random(len(weights)) * weights < 1
    return saved.replace(weights=weights.astype(float)).take(np.flatnonzero(is_kept))


def few_positives_kept(rng: np.random.Generator, size: int, weight: int) -> Predictions:
    saved = detector(rng, size, -2, 1.5)  # 19% are positive
    return thinned(rng, saved, np.where(saved.labels == 1, weight, 1))


def low_scores_thinned(rng: np.random.Generator) -> Predictions:
    saved = detector(rng, 8000, -4, 2)
    return thinned(rng, saved, np.where(saved.values[:, 1] < 0.3, 40, 1))


def heavy_weights(rng: np.random.Generator, saved: Predictions, spread: float) -> Predictions:
    return saved.replace(weights=rng.lognormal(0, spread, len(saved.labels)))


def rounded(saved: Predictions, decimals: int) -> Predictions:
    return predictions(saved.values.round(decimals), saved.labels)


def sharpened(saved: Predictions, power: float) -> Predictions:
    return saved.replace(values=special.softmax(power * np.log(saved.values), axis=1))


def rare_class_overstated(
    rng: np.random.Generator, size: int, classes: int, factor: float
) -> Predictions:
    """The last class occurs 2% of the time, and its probability is `factor` times too high."""
    rare = rng.beta(2, 48, (size, 1)) / 2
    others = special.softmax(2 * rng.standard_normal((size, classes - 1)), axis=1)
    labels = labels_at(np.hstack([(1 - rare) * others, rare]), rng.random(size))
    stated = np.minimum(factor * rare, 1)
    return predictions(np.hstack([(1 - stated) * others, stated]), labels)


CALIBRATED: dict[str, Design] = {
    "60 uneven clusters of identical rows": lambda rng: clustered(
        rng, np.ceil(rng.lognormal(1.5, 1.2, 60)), 3, correlation=1
    ),
    "8 groups of 6 clusters of 12 rows": lambda rng: in_groups(
        clustered(rng, np.full(48, 12), 2, correlation=0.7), 8
    ),
    "40 equal clusters, a sharp model": lambda rng: clustered(
        rng, np.full(40, 15), 3, correlation=0.9, scale=8
    ),
    "About 9 positives, weighted by 100": lambda rng: few_positives_kept(rng, 4700, 100),
    "20,000 small probabilities, two decimals": lambda rng: rounded(
        detector(rng, 20_000, -6, 2), 2
    ),
    "800 rows, 1% positive": lambda rng: detector(rng, 800, -5.6, 1.5),
    "5 clusters of 100 rows": lambda rng: clustered(rng, np.full(5, 100), 3, correlation=0.3),
    "One cluster of 300 rows, 100 of 3": lambda rng: clustered(
        rng, np.r_[300, np.full(100, 3)], 2, correlation=0.5
    ),
    "30 clusters of independent rows": lambda rng: clustered(
        rng, np.full(30, 40), 3, correlation=0
    ),
    "50 uneven clusters with uneven weights": lambda rng: heavy_weights(
        rng, clustered(rng, np.ceil(rng.lognormal(2, 1, 50)), 3, correlation=0.5), 1
    ),
    "400 rows, weights lognormal(0, 2)": lambda rng: heavy_weights(
        rng, independent(rng, 400, 3), 2
    ),
    "Low scores sampled at 1 in 40": low_scores_thinned,
    "3 groups, each with about 2 weighted positives": lambda rng: in_groups(
        few_positives_kept(rng, 600, 20), 3
    ),
    "3,000 probabilities, one decimal": lambda rng: rounded(detector(rng, 3000, -3, 1.5), 1),
    "150 rows, a sharp model": lambda rng: independent(rng, 150, 3, scale=20),
    "200 rows, 20 classes": lambda rng: independent(rng, 200, 20),
}
# The intervals have to hold where there is an error to measure, too.
MISCALIBRATED: dict[str, Design] = {
    "Overconfident, 400 rows": lambda rng: sharpened(independent(rng, 400, 3), 2),
    "Overconfident, 40 clusters of 15 rows": lambda rng: sharpened(
        clustered(rng, np.full(40, 15), 3, correlation=0.3), 2
    ),
}
# Independent, unweighted rows, with errors that the verdict finds only some of the time.
PLAIN: dict[str, Design] = {
    "Calibrated, 1,000 rows, 10 classes": lambda rng: independent(rng, 1000, 10),
    "Logits times 1.5, 200 rows, 2 classes": lambda rng: sharpened(independent(rng, 200, 2), 1.5),
    "Logits times 1.15, 1,000 rows, 10 classes": lambda rng: sharpened(
        independent(rng, 1000, 10), 1.15
    ),
    "Logits times 0.9, 3,000 rows, 3 classes": lambda rng: sharpened(
        independent(rng, 3000, 3), 0.9
    ),
    "A 2% class overstated threefold, 200 rows": lambda rng: rare_class_overstated(rng, 200, 2, 3),
    "A 2% class overstated by half, 3,000 rows": lambda rng: rare_class_overstated(
        rng, 3000, 10, 1.5
    ),
    "Logits times 1.3, 1,000 rows, two decimals": lambda rng: rounded(
        sharpened(independent(rng, 1000, 2), 1.3), 2
    ),
}
