import re

import numpy as np
import pytest
from core_helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

from calib_jax import metrics
from calib_jax.calibrators import fit_temperature

LOGITS, LABELS, BEST = np.array([[2.0, 0.0]] * 4), [0, 0, 0, 1], 2 / np.log(3)


def overconfident(seed, size=500, num_classes=5, factor=2.0):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(size, num_classes))
    return factor * logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1, 0.01, 0.25, 50])
def test_worked_value_at_any_scale(dtype, scale):
    fit = fit_temperature((scale * LOGITS).astype(dtype), LABELS)
    assert fit.converged
    assert fit.temperature == pytest.approx(scale * BEST, rel=1e-6)


@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min])
def test_an_impossible_class_changes_nothing(masked):
    logits = np.column_stack([LOGITS, np.full(4, masked)]).astype(np.float32)
    assert fit_temperature(logits, LABELS).temperature == pytest.approx(BEST, rel=1e-6)


@pytest.mark.parametrize("labels", [[0, 1], [1, 0]])
def test_with_no_optimum_the_logits_are_left_alone(labels):
    fit = fit_temperature([[2.0, 0.0], [0.0, 2.0]], labels)
    assert (fit.temperature, fit.converged) == (1.0, False)


@given(st.integers(0, 1000), st.sampled_from([3, 40]), st.floats(-3, 3))
def test_nll_never_rises(seed, size, log_factor):
    logits, labels = overconfident(seed, size, factor=10**log_factor)
    scaled = logits / fit_temperature(logits, labels).temperature
    assert metrics.nll_from_logits(scaled, labels) <= metrics.nll_from_logits(logits, labels) + 1e-9


@pytest.mark.parametrize("size", [500, 60_000])
def test_agrees_with_scipy(size):
    logits, labels = overconfident(0, size)

    def nll(temperature):
        return -special.log_softmax(logits / temperature, 1)[np.arange(len(labels)), labels].mean()

    best = optimize.minimize_scalar(nll, bounds=(0.1, 10), options={"xatol": 1e-8}).x
    assert fit_temperature(logits, labels).temperature == pytest.approx(best, rel=1e-5)


def test_the_ece_objective_takes_the_best_of_the_grid():
    logits, labels = overconfident(1)
    grid = np.arange(1, 500) / 100
    errors = [metrics.ece(special.softmax(logits / t, 1), labels) for t in grid]
    assert fit_temperature(logits, labels, objective="ece").temperature == grid[np.argmin(errors)]


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="NaN"):
        fit_temperature([[np.nan, 0.0]], [0])
    with pytest.raises(ValueError, match="objective"):
        fit_temperature(LOGITS, LABELS, objective="brier")


def test_the_numbers_in_the_guide():
    page = (ROOT / "docs/guide.md").read_text()
    names = {}
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)), names)
    assert names["before"] == pytest.approx(0.17)
    assert names["noise"].floor == pytest.approx(0.024, abs=5e-4)
    assert names["calibrator"].temperature == pytest.approx(2)
    assert names["after"] == pytest.approx(0.02)
