"""Order, batching, masks and dtypes, for every metric."""

import numpy as np
import pytest
from core_helpers import assert_same_numbers, binary_predictions, simulated
from hypothesis import given
from hypothesis import strategies as st

from calib_jax import metrics

EVERY = {
    name: getattr(metrics, name)
    for name in (
        *("accuracy", "mean_confidence", "nll", "brier", "ece", "ace", "thresholded_ece"),
        *("maximum_calibration_error", "debiased_rms_calibration_error", "classwise_ece"),
        *("adaptive_ece", "smooth_ece", "auroc", "aurc"),
    )
}
SEEDS = st.integers(0, 10_000)


def all_metrics(probs, labels, mask=None):
    return {name: metric(probs, labels, mask=mask) for name, metric in EVERY.items()}


@pytest.fixture(scope="module", params=["numpy", "jit"])
def backend(request):
    """`all_metrics`, its form for a stack of masks, and their tolerance."""
    if request.param == "jit":
        jax = request.getfixturevalue("jax")
        return jax.jit(all_metrics), jax.jit(jax.vmap(all_metrics, (None, None, 0))), 1e-5

    def for_each_mask(probs, labels, masks):
        results = [all_metrics(probs, labels, mask) for mask in masks]
        return {name: [result[name] for result in results] for name in EVERY}

    return all_metrics, for_each_mask, 1e-9


def tied(seed, size=60):
    """Predictions in which most confidences occur several times, with different outcomes."""
    rng = np.random.default_rng(seed)
    return simulated(seed, 12, 3, 1.5)[0][rng.integers(12, size=size)], rng.integers(3, size=size)


@given(seed=SEEDS)
def test_row_order_never_matters(backend, seed):
    compute, _, tolerance = backend
    probs, labels = tied(seed)
    order = np.random.default_rng(seed).permutation(len(labels))
    assert_same_numbers(compute(probs[order], labels[order]), all_metrics(probs, labels), tolerance)


@given(seed=SEEDS)
def test_a_mask_is_the_same_as_dropping_rows(backend, seed):
    _, for_each_mask, tolerance = backend
    probs, labels = tied(seed)
    masks = np.random.default_rng(seed).random((2, len(labels))) < 0.6
    probs[~masks.any(axis=0)], labels[~masks.any(axis=0)] = np.nan, -7
    by_mask = {name: np.asarray(x) for name, x in for_each_mask(probs, labels, masks).items()}
    for index, mask in enumerate(masks):
        expected = all_metrics(probs[mask], labels[mask])
        assert_same_numbers(
            {name: values[index] for name, values in by_mask.items()}, expected, tolerance
        )


def exact_in_any_dtype(seed):
    """Multiples of 1/128 are exact even in bfloat16, and the odd ones round onto no bin's edge."""
    rng = np.random.default_rng(seed)
    confidence = rng.choice([65, 71, 81, 91, 99, 107, 115, 123, 127], 600) / 128
    return binary_predictions(confidence, rng.random(600) < 0.7)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@given(seed=SEEDS)
def test_every_dtype_gives_the_float64_result(dtype, seed):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    probs, labels = exact_in_any_dtype(seed)
    assert_same_numbers(all_metrics(probs.astype(dtype), labels), all_metrics(probs, labels), 1e-9)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@given(seed=SEEDS)
def test_every_dtype_of_jax_gives_the_float64_result(jax, dtype, seed):
    probs, labels = exact_in_any_dtype(seed)
    expected = all_metrics(probs, labels)
    assert_same_numbers(all_metrics(jax.numpy.asarray(probs.astype(dtype)), labels), expected, 1e-6)
    assert_same_numbers(jax.jit(all_metrics)(probs.astype(dtype), labels), expected, 1e-5)
