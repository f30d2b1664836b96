"""The streaming state, in any batches, under `jit` and across devices."""

import functools

import numpy as np
import pytest
from core_helpers import assert_same_numbers, binary_predictions, simulated
from hypothesis import given
from hypothesis import strategies as st

from calib_jax import metrics
from calib_jax.metrics import Streaming

STREAMED = {
    "negative_log_likelihood": metrics.nll,
    **{
        name: getattr(metrics, name)
        for name in (
            *("accuracy", "mean_confidence", "brier", "ece", "ace", "thresholded_ece"),
            *("maximum_calibration_error", "debiased_rms_calibration_error", "classwise_ece"),
        )
    },
}


@given(st.integers(0, 10_000), st.lists(st.integers(0, 200), max_size=5))
def test_any_batching_and_merging_gives_the_whole(seed, cuts):
    probs, labels = simulated(seed, 200, 4, sharpen=1.5)
    empty, batches = Streaming.empty(num_classes=4), np.split(np.arange(200), sorted(cuts))
    in_turn = functools.reduce(
        lambda state, rows: state.update(probs[rows], labels[rows]), batches, empty
    )
    apart = [empty.update_from_logits(np.log(probs[rows]) + 3, labels[rows]) for rows in batches]
    whole = {name: metric(probs, labels) for name, metric in STREAMED.items()}
    for state in (in_turn, functools.reduce(Streaming.merge, reversed(apart))):
        assert_same_numbers(state.compute(), {**whole, "num_examples": 200}, 1e-9)


@pytest.mark.parametrize("devices", [1, 2, 4])
def test_streaming_under_pmap_with_nan_in_the_padding(devices, jax):
    probs, labels = binary_predictions([0.9] * 5 + [np.nan] * 3, [1, 1, 1, 1, 0, 0, 0, 0])
    mask = np.arange(8) < 5

    @functools.partial(jax.pmap, axis_name="i")
    def step(state, probs, labels, mask):
        state = state.update(probs, labels, mask=mask, axis_name="i")
        return state, state.compute()

    state = jax.tree.map(lambda x: np.stack([x] * devices), Streaming.empty(num_classes=2))
    for rows in np.arange(8).reshape(2, devices, -1):
        state, found = jax.device_get(step(state, probs[rows], labels[rows], mask[rows]))
    expected = {"num_examples": 5, "accuracy": 0.8, "ece": 0.1, "positive_class_ece": 0.1}
    assert_same_numbers({name: values[-1] for name, values in found.items()}, expected, 1e-6)
    assert_same_numbers(jax.tree.map(lambda x: x[0], state).compute(), expected, 1e-6)
    with pytest.raises(ValueError, match="device axis"):
        state.compute()


@pytest.mark.parametrize("shuffled", [False, True])
def test_streaming_does_not_drift_over_thirty_million_rows(shuffled, jax, optimized):
    jnp = jax.numpy
    probs = jnp.tile(jnp.float32([[0.9, 0.1]]), (500, 1))

    def add(index, state):
        rows = 500 * index + jnp.arange(500)
        return state.update(
            probs, (rows % 100 >= 88 if shuffled else rows >= 26_400_000).astype(int)
        )

    found = jax.lax.fori_loop(0, 60_000, add, Streaming.empty()).compute()
    nll = -(0.88 * np.log(0.9) + 0.12 * np.log(0.1))
    assert_same_numbers(
        found, {"num_examples": 3e7, "ece": 0.02, "negative_log_likelihood": nll}, 1e-5
    )


def test_a_bad_batch_raises_or_spoils_the_state_under_jit(jax):
    bad, good = (np.array([[3.0, -2]]), np.array([0])), binary_predictions([0.9], [1])
    with pytest.raises(ValueError, match="negative"):
        Streaming.empty().update(*bad)
    found = jax.jit(Streaming.update)(Streaming.empty(), *bad).update(*good).compute()
    assert np.isnan([value for name, value in found.items() if name != "num_examples"]).all()


@pytest.mark.parametrize("settings", [{"threshold": 0.5}, {"num_bins": 10}, {"num_classes": 2}])
def test_states_with_different_settings_are_not_merged(settings):
    with pytest.raises(ValueError, match="same settings"):
        Streaming.empty().merge(Streaming.empty(**settings))


def test_an_impossible_label_streams_an_infinite_nll():
    state = Streaming.empty().update([[1.0, 0.0]], [1]).update([[0.5, 0.5]], [0])
    assert (state.compute()["negative_log_likelihood"], state.compute()["accuracy"]) == (
        np.inf,
        0.5,
    )
