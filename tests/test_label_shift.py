"""Adjusting to other class frequencies, and estimating them."""

import numpy as np
import pytest
from core_helpers import EVEN, gaussians
from scipy import special

from calib_jax import label_shift
from calib_jax.errors import InputError


def test_adjusting_is_bayes_rule_and_works_under_jit(maybe_jit):
    logits, target = gaussians(5)[0], np.array([0.7, 0.3, 0.0])
    with np.errstate(divide="ignore"):
        expected = special.softmax(logits + np.log(target)[None], axis=1)
    adjusted = maybe_jit(label_shift.adjust)(special.softmax(logits, axis=1), EVEN, target)
    np.testing.assert_allclose(adjusted, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        (EVEN, [0.5, 0.5], "each of the 3 classes"),
        (EVEN, [50, 30, 20], "must sum to 1"),
        (EVEN, [1.5, -0.5, 0], "negative"),
        ([0.5, 0.5, 0], EVEN, "Class 2 has a frequency of 0"),
    ],
)
def test_a_bad_prior_is_named(source, target, cause):
    with pytest.raises(InputError, match=cause):
        label_shift.adjust([EVEN], source, target)


@pytest.mark.filterwarnings("error")
def test_em_finds_the_prior_and_leaves_the_sources_own_rows_alone():
    probs = special.softmax(gaussians(20_000, [0.8, 0.15, 0.05])[0], axis=1)
    estimate, plain = label_shift.estimate_prior(probs, EVEN), EVEN
    for _ in range(200):
        plain = (probs * plain / (probs @ plain)[:, None]).mean(axis=0)
    np.testing.assert_allclose(estimate, plain, atol=1e-5)
    np.testing.assert_allclose(estimate, [0.8, 0.15, 0.05], atol=0.01)
    source = probs.mean(axis=0)
    np.testing.assert_allclose(label_shift.estimate_prior(probs, source), source, atol=1e-9)


@pytest.mark.parametrize(("size", "distance"), [(30, 2.0), (3000, 0.1)])
def test_an_estimate_from_few_rows_or_a_weak_model_warns(size, distance):
    probs = special.softmax(gaussians(size, distance=distance)[0], axis=1)
    with pytest.warns(UserWarning, match="unreliable"):
        label_shift.estimate_prior(probs, EVEN)
