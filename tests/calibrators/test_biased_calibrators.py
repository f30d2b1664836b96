"""The calibrators that have a bias for each class, and the choice among them."""

import dataclasses

import numpy as np
import pytest
from core_helpers import EVEN, gaussians, simulated
from scipy import optimize, special

from calib_jax import calibrators, conformal, label_shift


def test_biases_undo_balanced_training_and_match_each_frequency():
    prior = np.array([0.8, 0.15, 0.05])
    logits, labels = gaussians(20_000, prior)
    fit = calibrators.fit_biased_temperature(3 * logits, labels)
    assert fit.temperature == pytest.approx(3, rel=0.04)
    np.testing.assert_allclose(fit.biases, np.log(prior) - np.log(prior).mean(), atol=0.08)
    frequencies = np.bincount(labels) / 20_000
    np.testing.assert_allclose(fit.apply(3 * logits).mean(axis=0), frequencies, atol=1e-5)


@pytest.mark.parametrize("kind", ["biased_temperature", "svs", "sms"])
def test_absent_impossible_and_separated_classes_are_safe(kind):
    fit, (logits, labels) = getattr(calibrators, f"fit_{kind}"), gaussians(300, [0.5, 0.5, 0])
    assert fit(logits, labels).apply([[0, 0, 12.0]])[0, 2] > (0.05 if kind == "sms" else 0.5)
    rounded = special.softmax(logits, axis=1).round(2)
    assert np.isfinite(fit(probs=rounded, labels=labels).apply(probs=rounded)).all()
    for extreme in (logits.argmax(axis=1), logits.argmin(axis=1)):
        assert np.isfinite(fit(logits, extreme).apply(logits)).all()


@pytest.mark.parametrize("has_matrix", [False, True])
def test_structured_scaling_minimises_its_published_objective(has_matrix, maybe_jit):
    logits, labels = gaussians(200, [0.6, 0.3, 0.1])
    temperature = calibrators.fit_temperature(logits, labels).temperature
    x = np.log(special.softmax(logits / temperature, axis=1) * 200 / 201 + 1 / 201 / 3)

    def corrected(parameters):
        matrix = parameters[6:].reshape(3, 3) * (1 - np.eye(3)) * has_matrix
        return special.softmax(x + parameters[:3] * x + x @ matrix.T + parameters[3:6], axis=1)

    def objective(parameters):
        nll = -np.log(corrected(parameters)[np.arange(200), labels]).mean()
        return nll + 3 / 200 * np.sum(parameters[:6] ** 2) + 6 / 200 * np.sum(parameters[6:] ** 2)

    expected = corrected(optimize.minimize(objective, np.zeros(15)).x)
    fit = (calibrators.fit_sms if has_matrix else calibrators.fit_svs)(logits, labels)
    np.testing.assert_allclose(maybe_jit(fit.apply)(logits), expected, atol=1e-4)


def test_auto_takes_a_bias_only_where_one_is_needed():
    probs, labels = simulated(0, 3000, 3, sharpen=2)
    assert calibrators.choose(probs=probs, labels=labels).calibrator.kind == "temperature"
    choice = calibrators.choose(*gaussians(3000, [0.8, 0.15, 0.05]))
    assert choice.calibrator.kind == "biased_temperature" and "cross-validated" in choice.reason
    assert list(choice.nll) == ["none", "temperature", "biased_temperature", "svs", "sms"]
    assert "too few rows" in calibrators.choose(*gaussians(10)).reason


@pytest.mark.parametrize("kind", ["biased_temperature", "svs", "sms"])
def test_a_calibrator_is_saved_with_its_prior_and_sets(kind, tmp_path):
    logits, labels = gaussians(300)
    plain = getattr(calibrators, f"fit_{kind}")(logits, labels)
    with pytest.warns(UserWarning, match="in every set"):
        rule = conformal.fit(plain.apply(logits[:27]), labels[:27], per_class=True)
    prior = label_shift.PriorShift(tuple(EVEN), (0.8, 0.1, 0.1))
    whole = dataclasses.replace(plain, prior=prior, prediction_sets=rule)
    whole.save(tmp_path / "saved.json")
    assert calibrators.load(tmp_path / "saved.json") == whole
    expected = label_shift.adjust(plain.apply(logits), EVEN, [0.8, 0.1, 0.1])
    np.testing.assert_allclose(whole.apply(logits), expected)
