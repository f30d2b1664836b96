import dataclasses
import json

import numpy as np
import pytest
from core_helpers import simulated
from scipy import optimize, special
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from calib_jax import calibrators, metrics
from calib_jax.calibrators import fit_beta, fit_histogram, fit_isotonic, fit_temperature, fit_vector
from calib_jax.calibrators.cutoff import rows_needed
from calib_jax.errors import InputError

PROBS, LABELS = simulated(0, 3000, 3, sharpen=2)
NEW_PROBS, NEW_LABELS = simulated(1, 3000, 3, sharpen=2)
LOGITS = np.log(PROBS) + np.random.default_rng(0).normal(size=(3000, 1))
TOP = {"confidence": PROBS.max(axis=1), "correct": PROBS.argmax(axis=1) == LABELS}
CURVES = [fit_histogram, fit_beta, fit_isotonic]


@pytest.mark.parametrize("fit", [fit_temperature, fit_vector, *CURVES])
@pytest.mark.parametrize("form", ["logits", "probs"])
def test_each_applies_under_jit(fit, form, jax):
    convert = np.log if form == "logits" else np.asarray
    calibrator = fit(**{form: convert(PROBS)}, labels=LABELS)
    compiled = jax.jit(lambda x: calibrator.apply(**{form: x}))(convert(NEW_PROBS))
    np.testing.assert_allclose(compiled, calibrator.apply(**{form: convert(NEW_PROBS)}), atol=2e-3)


@pytest.mark.parametrize("fit", [fit_temperature, fit_vector, *CURVES])
@pytest.mark.parametrize("form", ["logits", "probs"])
def test_each_calibrates_and_survives_saving(fit, form, tmp_path):
    convert = np.log if form == "logits" else np.asarray
    calibrator = fit(**{form: convert(PROBS)}, labels=LABELS)
    calibrated = calibrator.apply(**{form: convert(NEW_PROBS)})
    assert metrics.ece(calibrated, NEW_LABELS) < 0.4 * metrics.ece(NEW_PROBS, NEW_LABELS)
    with_more = dataclasses.replace(
        calibrator, class_names=("é", "b", "c"), cutoff=calibrators.Cutoff(0.9, 0.02)
    )
    for original in (calibrator, with_more):
        original.save(tmp_path / "saved.json")
        assert calibrators.load(tmp_path / "saved.json") == original
    assert json.loads((tmp_path / "saved.json").read_text())["format_version"] == 1


def test_one_made_of_numpy_values_saves_under_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    calibrators.VectorScaling(np.ones(2), np.zeros(2, np.float32)).save("~/saved.json")
    assert calibrators.load(tmp_path / "saved.json") == calibrators.VectorScaling((1, 1), (0, 0))


@pytest.mark.parametrize("fit", [fit_temperature, fit_vector, *CURVES])
def test_zeros_and_ones_stay_distributions(fit):
    rounded = np.round(PROBS[:, 0], 1)
    probs, labels = np.stack([rounded, 1 - rounded], axis=1), (LABELS > 0).astype(int)
    calibrated = fit(probs=probs, labels=labels).apply(probs=probs)
    np.testing.assert_allclose(calibrated.sum(axis=1), 1)
    assert calibrated.min() >= 0


def test_a_temperature_is_the_same_from_logits_and_probabilities():
    from_probs = fit_temperature(probs=PROBS, labels=LABELS)
    assert from_probs.temperature == pytest.approx(
        fit_temperature(LOGITS, LABELS).temperature, rel=1e-5
    )
    np.testing.assert_allclose(from_probs.apply(LOGITS), from_probs.apply(probs=PROBS))


def test_vector_scaling_agrees_with_scipy():
    def calibrated(parameters):
        return special.softmax(LOGITS * parameters[:3] + np.r_[0, parameters[3:]], axis=1)

    best = optimize.minimize(
        lambda x: -np.log(calibrated(x)[np.arange(3000), LABELS]).mean(), [1, 1, 1, 0, 0]
    )
    fit = fit_vector(LOGITS, LABELS)
    assert fit.converged
    np.testing.assert_allclose(fit.apply(LOGITS), calibrated(best.x), atol=1e-3)


def test_histogram_binning_agrees_with_scikit_learn():
    expected, centres = calibration_curve(
        TOP["correct"], TOP["confidence"], n_bins=15, strategy="uniform"
    )
    fit = fit_histogram(**TOP)
    np.testing.assert_allclose(fit.apply(confidence=centres), expected)
    assert fit.apply(confidence=[0.01]) == pytest.approx(1 / 30)  # an empty bin


def test_beta_calibration_agrees_with_scikit_learn_and_never_falls():
    features = np.stack([np.log(TOP["confidence"]), -np.log1p(-TOP["confidence"])], axis=1)
    kept = TOP["confidence"] < 1 - 1e-7
    peer = LogisticRegression(C=np.inf, tol=1e-10).fit(features[kept], TOP["correct"][kept])
    (curve,) = fit_beta(**{name: values[kept] for name, values in TOP.items()}).curves
    assert curve == pytest.approx([*peer.coef_[0], *peer.intercept_], abs=1e-3)
    (backwards,) = fit_beta(confidence=TOP["confidence"], correct=~TOP["correct"]).curves
    assert backwards[:2] == (0, 0)


def test_isotonic_regression_agrees_with_scikit_learn():
    def peer(chance, happened, new):
        return IsotonicRegression(out_of_bounds="clip").fit(chance, happened).predict(new)

    tied, grid = TOP["confidence"].round(2), np.linspace(0, 1, 777)
    ours = fit_isotonic(confidence=tied, correct=TOP["correct"]).apply(confidence=grid)
    np.testing.assert_allclose(ours, peer(tied, TOP["correct"], grid), atol=1e-12)
    by_class = np.stack([peer(PROBS[:, k], k == LABELS, NEW_PROBS[:, k]) for k in range(3)], axis=1)
    expected = by_class / by_class.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        fit_isotonic(LOGITS, LABELS).apply(probs=NEW_PROBS), expected, atol=1e-6
    )


@pytest.mark.parametrize("fit", CURVES)
def test_the_top_label_form_is_the_confidence_form(fit):
    calibrator = fit(probs=PROBS, labels=LABELS, top_label=True)
    assert calibrator == fit(**TOP)
    (top,) = calibrator.apply(confidence=[0.9])
    expected = [[0.8 * (1 - top), top, 0.2 * (1 - top)]]
    np.testing.assert_allclose(calibrator.apply(probs=[[0.08, 0.9, 0.02]]), expected)


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda: fit_temperature(LOGITS, LABELS, probs=PROBS), "exactly one"),
        (lambda: fit_temperature(probs=LOGITS, labels=LABELS), "negative probability"),
        (lambda: calibrators.Temperature(2.0).apply(probs=LOGITS), "negative probability"),
        (
            lambda: calibrators.Temperature(2.0).apply(confidence=[0.5]),
            "histogram, beta or isotonic",
        ),
        (lambda: fit_vector(LOGITS, LABELS).apply(probs=PROBS), "fitted on logits"),
        (lambda: fit_vector(LOGITS, LABELS % 2), "class 2 has none"),
        (lambda: fit_histogram(LOGITS, LABELS).apply(LOGITS[:, :2]), "fitted on 3 classes"),
        (lambda: fit_histogram(LOGITS, LABELS).apply(confidence=[0.5]), "by class"),
    ],
)
def test_misuse_is_explained(action, cause):
    with pytest.raises(InputError, match=cause):
        action()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format_version": 2, "kind": "temperature"}', "Upgrade"),
        ('{"format_version": 1, "kind": "temperature", "temperature": -1}', "above 0"),
        ('{"format_version": 1, "kind": "platt"}', "Unknown kind"),
        ('{"format_version": 1, "kind": "beta", "curves": [[1, null, 0]]}', "finite"),
        ('{"temperature": 1.5}', "no format_version"),
        ('{"format_vers', "damaged"),
        ('{"format_version": 1, "temperature": 2}', "missing the key 'kind'"),
        ('{"format_version": 1, "kind": "temperature"}', "missing the key 'temperature'"),
        ('{"format_version": 1, "kind": "vector", "weights": [1]}', "missing the key 'biases'"),
        ('{"format_version": 1, "kind": "isotonic"}', "missing the key 'curves'"),
        (
            '{"format_version": 1, "kind": "temperature", "temperature": 2, "cutoff": {}}',
            "cutoff is missing the key 'raw_confidence'",
        ),
    ],
)
def test_an_invalid_file_is_explained(content, cause, tmp_path):
    (tmp_path / "saved.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        calibrators.load(tmp_path / "saved.json")


@pytest.mark.parametrize("key", ["curves", "class_names", "cutoff"])
@pytest.mark.parametrize(
    ("depth", "cause"), [(4, "nested too deeply"), (600, "nested too deeply"), (100_000, "damaged")]
)
def test_a_deeply_nested_file_is_refused(key, depth, cause, tmp_path):
    record = {"format_version": 1, "kind": "beta", "curves": [[1, 1, 0]], key: "NESTED"}
    content = json.dumps(record).replace('"NESTED"', "[" * depth + "]" * depth)
    (tmp_path / "saved.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        calibrators.load(tmp_path / "saved.json")


@pytest.mark.parametrize("fit", [fit_histogram, fit_temperature])
def test_too_many_bins_are_refused(fit):
    with pytest.raises(InputError, match=r"num_bins .* at most 100000"):
        fit(LOGITS, LABELS, num_bins=10**9)


@pytest.mark.parametrize(
    ("target_risk", "level", "cause"),
    [(1e-17, 0.95, "target_risk must be at least"), (0.1, 1 - 1e-16, "level must be at most")],
)
def test_an_unattainable_guarantee_is_refused(target_risk, level, cause):
    with pytest.raises(InputError, match=cause):
        calibrators.fit_cutoff(**TOP, target_risk=target_risk, level=level)
    with pytest.raises(InputError, match=cause):
        rows_needed(target_risk, level)


def test_the_most_extreme_guarantees_that_are_allowed_work():
    assert calibrators.fit_cutoff(**TOP, target_risk=1e-9, level=1 - 1e-9) is None
    assert calibrators.fit_cutoff(**TOP, target_risk=0.5, level=1 - 1e-9) is not None
    assert calibrators.fit_cutoff(**TOP, target_risk=0.5, level=1e-17) is not None


def test_isotonic_regression_interpolates_between_subnormals(maybe_jit):
    fit = fit_isotonic(probs=[[1, 0], [1, 3e-310], [0, 1]], labels=[0, 1, 1])
    # Class 0's curve is 1/2 at 1, and class 1's is a third of the way from 0 to 1.
    np.testing.assert_allclose(fit.apply(probs=[[1, 1e-310], [0, 1]]), [[0.6, 0.4], [0, 1]])
    assert np.isfinite(maybe_jit(lambda x: fit.apply(probs=x))(np.float32([[1, 1e-40]]))).all()


@pytest.mark.parametrize("fit", [fit_temperature, fit_vector, *CURVES])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_rounded_and_tiny_probabilities_give_distributions(fit, dtype):
    many, labels = simulated(2, 600, 10, sharpen=1.5)
    rounded = many.round(2)
    assert abs(rounded.sum(axis=1) - 1).max() > 0.015
    tiny = special.softmax(np.log(many) * -np.log(np.finfo(dtype).tiny) / 8, axis=1).astype(dtype)
    assert np.any((tiny > 0) & (tiny < np.finfo(dtype).tiny))
    for probs in (rounded.astype(dtype), tiny):
        calibrated = fit(probs=probs, labels=labels).apply(probs=probs)
        np.testing.assert_allclose(calibrated.sum(axis=1), 1)
        assert metrics.accuracy(calibrated, labels) > metrics.accuracy(many, labels) - 0.03


@pytest.mark.parametrize("fit", CURVES)
def test_a_class_without_examples_is_named_and_keeps_its_probability(fit, maybe_jit, tmp_path):
    with pytest.warns(UserWarning, match="no examples of class 2"):
        calibrator = fit(probs=PROBS[LABELS < 2], labels=LABELS[LABELS < 2])
    calibrated = calibrator.apply(probs=NEW_PROBS)
    np.testing.assert_allclose(calibrated[:, 2], NEW_PROBS[:, 2])
    np.testing.assert_allclose(calibrated.sum(axis=1), 1)
    assert metrics.accuracy(calibrated, NEW_LABELS) > metrics.accuracy(NEW_PROBS, NEW_LABELS) - 0.02
    compiled = maybe_jit(lambda x: calibrator.apply(probs=x))(NEW_PROBS)
    np.testing.assert_allclose(compiled[:, 2], calibrated[:, 2], atol=1e-6)
    calibrator.save(tmp_path / "saved.json")
    assert calibrators.load(tmp_path / "saved.json") == calibrator


def test_a_row_that_every_curve_sends_to_zero_keeps_its_prediction():
    calibrator = calibrators.HistogramBinning(((0.0, 1.0),) * 3)
    np.testing.assert_allclose(calibrator.apply(probs=[[0.2, 0.35, 0.45]]), [[0.2, 0.35, 0.45]])


@pytest.mark.parametrize("fit", [fit_temperature, fit_vector, *CURVES])
def test_probabilities_passed_as_logits_get_a_warning(fit, recwarn):
    calibrator = fit(LOGITS, LABELS)
    assert not recwarn
    for misuse in (lambda: fit(PROBS, LABELS), lambda: calibrator.apply(PROBS)):
        with pytest.warns(UserWarning, match="rows sum to 1"):
            misuse()
