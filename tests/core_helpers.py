"""Paths and simulated predictions for any test. Unlike `helpers`, this module needs no JAX."""

import functools
from pathlib import Path

import numpy as np
import pytest
from scipy import special

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="needs the reference data in ../shared"
)

slow = functools.partial(pytest.param, marks=pytest.mark.slow)  # marks one case of a test

EVEN = np.full(3, 1 / 3)


def binary_predictions(confidence, correct, dtype=np.float64):
    """Two-class probabilities and labels with these confidences, right where `correct` is 1."""
    confidence = np.asarray(confidence, dtype)
    return np.stack([confidence, 1 - confidence], axis=1), 1 - np.asarray(correct, int)


def simulated(seed, size, num_classes, sharpen=1.0):
    """Probabilities and labels drawn from them; `sharpen` above 1 makes them overconfident."""
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(size, num_classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return special.softmax(sharpen * logits, axis=1), labels


def gaussians(size, prior=EVEN, distance=2.0, seed=0):
    """Logits that are calibrated for equally frequent classes, and labels drawn from `prior`."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(prior), size, p=prior)
    return distance * (
        rng.normal(size=(size, len(prior))) + distance * np.eye(len(prior))[labels]
    ), labels


def assert_same_numbers(actual, expected, tolerance):
    for name, value in expected.items():
        assert float(actual[name]) == pytest.approx(float(value), abs=tolerance, nan_ok=True), name
