"""Turns clean, balanced data into the usual benchmarks for rare classes and for wrong labels."""

import numpy as np

from calib_jax.data.dataset import Examples


def long_tailed_rows(labels: np.ndarray, num_classes: int, ratio: float, seed: int) -> np.ndarray:
    """Keeps `floor(n * ratio ** (-k / (K - 1)))` random rows of class k, and at least one.

    Here n is the size of the largest class. A class that is already smaller keeps all its rows.
    """
    shares = float(ratio) ** (-np.arange(num_classes) / (num_classes - 1))
    limits = np.maximum(np.floor(np.bincount(labels).max() * shares + 1e-9), 1).astype(int)
    shuffled = np.random.RandomState([seed, 1]).permutation(len(labels))
    kept = [shuffled[labels[shuffled] == label][:limit] for label, limit in enumerate(limits)]
    return np.sort(np.concatenate(kept))


def with_label_noise(examples: Examples, num_classes: int, fraction: float, seed: int) -> Examples:
    """Gives this fraction of the examples another class, drawn uniformly."""
    rng, labels = np.random.RandomState([seed, 2]), examples.labels.copy()
    rows = rng.permutation(len(labels))[: round(fraction * len(labels))]
    labels[rows] = (labels[rows] + rng.randint(1, num_classes, len(rows))) % num_classes
    return examples.replace(labels=labels)
