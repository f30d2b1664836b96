"""Fits a run's detector of unfamiliar inputs, on its training features and its held-out ones."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calib_jax import unfamiliar
from calib_jax.data import Examples
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.models.features import has_features
from calib_jax.models.forward_pass import Variables
from calib_jax.runs.files import HELD_OUT_SPLITS

_MIN_CLASS_SIZE = 2  # so that no mean is one image's own features


class RunDetector(NamedTuple):
    """A detector, and the `features` of each held-out split."""

    detector: unfamiliar.Detector
    features: dict[str, np.ndarray]

    def encode(self) -> bytes:
        """What a run stores. An audit needs the p-values of its splits, to measure the flag."""
        p_values = {split: self.detector.p_values(x) for split, x in self.features.items()}
        return unfamiliar.encode(self.detector, **p_values)


def fit(held_out: HeldOut, variables: Variables) -> RunDetector | None:
    """None if the network has no features, or the run has too little data."""
    data = held_out.data
    splits = {name: data.splits[name] for name in HELD_OUT_SPLITS if name in data.splits}
    has_data = splits and np.bincount(data.splits["train"].labels).max() >= _MIN_CLASS_SIZE
    if not (
        has_data and has_features(held_out.classifier, variables, data.description.input_shape)
    ):
        return None
    chunks = training_features(held_out, variables)
    detector = unfamiliar.fit_in_chunks(chunks, min_class_size=_MIN_CLASS_SIZE)
    features = {name: held_out.all_features(variables, x) for name, x in splits.items()}
    # Validation comes first, which leaves the other splits to a cut-off and to the audit.
    reference: list[np.ndarray] = []
    for name, examples in splits.items():
        if len(reference) < unfamiliar.rows_needed(unfamiliar.DEFAULT_RATE):
            reference += list(features[name][_one_of_each_group(examples)])
    return RunDetector(detector.with_held_out(reference), features)


def training_features(
    held_out: HeldOut, variables: Variables
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """With their labels, in chunks. Rows that aren't finite are left out."""
    train, start = held_out.data.splits["train"], 0
    for features in held_out.features(variables, train):
        labels, start = train.labels[start : start + len(features)], start + len(features)
        is_finite = np.isfinite(features).all(axis=1)
        yield features[is_finite], labels[is_finite]


def _one_of_each_group(examples: Examples) -> np.ndarray:
    """A p-value needs independent examples."""
    rows = np.random.default_rng(0).permutation(len(examples))
    if examples.groups is None:
        return rows
    return rows[np.unique(examples.groups[rows].astype(str), return_index=True)[1]]
