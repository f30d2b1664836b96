import jax
import numpy as np
import pytest
from helpers import assert_trees_close, tiny_config
from hypothesis import given
from hypothesis import strategies as st

import calib_jax
from calib_jax.autolabel import soft_labels, update_table


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.parametrize(
    ("table", "accuracy", "confidence", "step_size", "expected"),
    [
        (1.0, 0.8, 0.9, 0.5, 0.95),
        (1.0, 0.8, 0.9, 5.0, 0.8),
        (0.98, 0.9, 0.8, 0.5, 1.0),
        (0.9, 0.8, 0.7, 0.5, 0.95),
        (0.9, np.nan, np.nan, 0.5, 0.9),
    ],
)
def test_update_table(transform, table, accuracy, confidence, step_size, expected):
    updated = transform(update_table)(
        table, accuracy=accuracy, confidence=confidence, ece=0.1, step_size=step_size
    )
    assert updated == pytest.approx(expected)


@pytest.mark.parametrize(
    ("confidence", "minor_label", "weight", "expected"),
    [
        (0.6, 1, 0.25, [0.6, 0.2, 0.1, 0.1]),  # the minor class gets c g / (1 - g)
        (0.9, 1, 0.25, [0.9, 0.1, 0, 0]),  # but never more than 1 - c
        (0.6, 0, 0.2, [0.75, 0.25 / 3, 0.25 / 3, 0.25 / 3]),  # the two classes coincide
        (0.6, 1, 0.1, [0.6, 0.4]),
        (0.6, 0, 0.1, [1, 0]),
    ],
)
def test_mixup_targets(confidence, minor_label, weight, expected):
    targets = soft_labels(
        [confidence], [0], [0], len(expected), minor_labels=[minor_label], minor_weights=[weight]
    )
    np.testing.assert_allclose(targets, [expected], atol=1e-7)


@given(st.floats(0, 1), st.floats(0, 0.5), st.sampled_from([2, 3, 100]), st.integers(0, 1))
def test_targets_are_distributions(confidence, weight, num_classes, minor_label):
    for minor in ({}, {"minor_labels": [minor_label], "minor_weights": [weight]}):
        targets = soft_labels([confidence], [0], [1], num_classes, **minor)
        assert targets.min() >= 0
        assert targets.sum() == pytest.approx(1, abs=1e-6)


def test_a_bucket_outside_the_table_is_not_wrapped():
    assert np.isnan(soft_labels([1.0, 0.5], [-1, 2], [0, 0], 3)).all()


def test_a_step_of_zero_gives_the_baselines_weights(tmp_path):
    calib_jax.train(tiny_config("augmix"), tmp_path / "augmix")
    results = calib_jax.train(
        tiny_config("autolabel", **{"method.step_size": 0}), tmp_path / "zero"
    )
    assert results["autolabel/table"] == [1.0] * 15
    baseline, learned = (calib_jax.load(tmp_path / name).variables for name in ("augmix", "zero"))
    assert_trees_close(learned, baseline, atol=1e-6)
