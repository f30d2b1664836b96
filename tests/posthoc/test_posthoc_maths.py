"""The post-hoc methods against plain NumPy, without a run."""

import numpy as np
import pytest
from scipy import special

from calib_jax import posthoc
from calib_jax.errors import InputError
from calib_jax.posthoc import last_layer_laplace as laplace

RNG = np.random.default_rng(0)
IMAGES = RNG.random((3, 5, 6, 1), np.float32)
WEIGHTS = RNG.normal(size=(30, 4)).astype(np.float32)


class Linear:
    def logits(self, images):
        return images.reshape(len(images), -1) @ WEIGHTS


def test_one_view_is_the_plain_model():
    np.testing.assert_array_equal(
        posthoc.tta().logits({}, Linear(), IMAGES), Linear().logits(IMAGES)
    )


def test_with_the_mirror_an_image_and_its_mirror_agree():
    logits = posthoc.tta(flip=True, shift=1).logits
    mirrored = logits({}, Linear(), IMAGES[:, :, ::-1])
    np.testing.assert_allclose(logits({}, Linear(), IMAGES), mirrored, atol=1e-5)


def test_views_are_averaged_as_probabilities():
    views = np.zeros((5, *IMAGES.shape), np.float32)
    views[0] = IMAGES
    views[1, :, 2:], views[2, :, :-2] = IMAGES[:, :-2], IMAGES[:, 2:]
    views[3, :, :, 2:], views[4, :, :, :-2] = IMAGES[:, :, :-2], IMAGES[:, :, 2:]
    expected = np.mean([special.softmax(Linear().logits(x), axis=1) for x in views], axis=0)
    logits = posthoc.tta(shift=2).logits({}, Linear(), IMAGES)
    np.testing.assert_allclose(np.exp(logits), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "inputs", "message"),
    [({"shift": 5}, IMAGES, "5 x 6"), ({"flip": True}, np.zeros((2, 30)), "needs images")],
)
def test_views_that_make_no_sense_are_refused(keys, inputs, message):
    with pytest.raises(InputError, match=message):
        posthoc.tta(**keys).logits({}, Linear(), inputs)


@pytest.mark.parametrize("precision", [1e-3, 1.0, 50.0])
def test_variances_are_those_of_the_whole_kronecker_product(precision):
    rng = np.random.default_rng(1)
    features, logits, new = (rng.normal(size=x) for x in [(40, 5), (40, 3), (4, 5)])
    probs = special.softmax(logits, axis=1)
    of_classes = np.mean([np.diag(p) - np.outer(p, p) for p in probs], axis=0)
    covariance = np.linalg.inv(np.kron(of_classes, features.T @ features) + precision * np.eye(15))
    jacobians = [np.kron(np.eye(3), h) for h in new]
    expected = np.array([np.diag(x @ covariance @ x.T) for x in jacobians])

    factors = laplace.kronecker_factors([(features[:7], logits[:7]), (features[7:], logits[7:])])
    np.testing.assert_allclose(laplace.variances(factors, precision, new), expected, rtol=1e-8)
    scaled = laplace.probit_logits(factors, precision, new, logits[:4])
    np.testing.assert_allclose(scaled, logits[:4] / np.sqrt(1 + np.pi * expected / 8))


def test_the_prior_softens_only_an_overconfident_model():
    rng = np.random.default_rng(2)
    features = rng.normal(size=(4000, 4))
    logits = features @ rng.normal(size=(4, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)

    def chosen(scale):
        factors = laplace.kronecker_factors([(features[:50], scale * logits[:50])])
        return laplace.best_precision(factors, features, scale * logits, labels)

    assert chosen(0.5) == 1e4
    assert chosen(4) < 1
