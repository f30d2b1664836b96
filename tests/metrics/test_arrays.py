"""The core never imports JAX, and works with JAX's arrays whichever was imported first."""

import subprocess
import sys

import pytest

CORE = """
import sys
import numpy as np
from calib_jax import calibrators, metrics

probs, labels = np.array([[0.75, 0.25], [0.875, 0.125]]), np.array([0, 1])
state = metrics.Streaming.empty(num_bins=4, threshold=0.8).update(probs, labels)
calibrator = calibrators.Temperature(2.0)
"""
WITH_JAX = """
# The first thing to meet JAX is a state that may be older than the import.
results = jax.jit(metrics.Streaming.update)(state, probs, labels).compute()
assert (results["num_examples"], results["ece"], results["thresholded_ece"]) == (4, 0.5625, 0.875)

def add_shard(probs, labels):
    return state.update(probs, labels, axis_name="devices").compute()["ece"]

assert jax.pmap(add_shard, "devices")(probs[None], labels[None]) == 0.5625
assert metrics.ece(probs.astype(jax.numpy.bfloat16), labels, num_bins=4) == 0.5625
assert np.isclose(jax.jit(metrics.aurc)(probs, labels, weights=np.ones(2)), 0.75)
assert np.allclose(jax.jit(calibrator.apply)(np.log([[9, 1]])), [[0.75, 0.25]])
"""
HEAVY = {"flax", "orbax", "tensorflow_datasets", "tensorflow", "matplotlib"}


def packages_loaded_by(code):
    code += "\nimport sys; print(*{name.partition('.')[0] for name in sys.modules})"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_metrics_and_calibrators_load_nothing_heavy():
    assert not packages_loaded_by(CORE) & {"jax", *HEAVY}


@pytest.mark.usefixtures("jax")
@pytest.mark.parametrize(
    "imports",
    [CORE + "import jax", "import jax, calib_jax.methods" + CORE],
    ids=["core first", "JAX first"],
)
def test_jax_arrays_work_in_either_order_of_imports(imports):
    assert not packages_loaded_by(imports + WITH_JAX) & HEAVY
