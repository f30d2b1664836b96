"""Checks that every family learns on this device, and that its arithmetic agrees with the CPU's."""

import concurrent.futures
import multiprocessing
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import calib_jax
from benchmarks import check_methods, records
from calib_jax import calibrators, images, metrics
from calib_jax._jax import platforms
from calib_jax.metrics import definitions

FAMILIES = (
    "deterministic",
    "mixup",
    "mit",
    "augmix",
    "adversarial",
    "autolabel",
    "dropout",
    "batchensemble",
    "mimo",
    "sngp",
    "recommended",
)
_METRIC_TOLERANCE = 1e-5
_MAX_DIFFERING_PIXELS = 0.005  # a fraction: sampling near a pixel's edge depends on rounding


def learning(tiny: bool) -> dict[str, Any]:
    """Two epochs of each family on the embedded data, side by side."""
    platform = records.machine()["platform"]
    configs = {
        name: calib_jax.get_config(f"quickstart/{name}") for name in FAMILIES[: 1 if tiny else None]
    }
    for config in configs.values():
        config.num_epochs, config.data.test_size = 1 if tiny else 2, 500
        config.dtype = "float32" if platform == "cpu" else "bfloat16"
    workers = 1 if platform == "tpu" else platforms.num_cores()
    with concurrent.futures.ProcessPoolExecutor(
        workers, multiprocessing.get_context("spawn")
    ) as pool:
        accuracies = pool.map(check_methods.accuracy_of, [x.to_dict() for x in configs.values()])
        by_family = dict(zip(configs, accuracies, strict=True))
    passed = all(x >= check_methods.LEAST_ACCURACY for x in by_family.values())
    return {"status": "passed" if passed else "failed", "accuracy": by_family}


def agreement() -> dict[str, Any]:
    errors, pixels = _metric_errors(), _differing_pixels()
    passed = all(x <= _METRIC_TOLERANCE for x in errors.values())
    passed &= all(x <= _MAX_DIFFERING_PIXELS for x in pixels.values())
    return {"status": "passed" if passed else "failed", "metrics": errors, "operations": pixels}


def _metric_errors() -> dict[str, float]:
    """Compiled in float32 on this device, against NumPy's float64 on the host."""
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((10_000, 100), np.float32)
    labels = (logits / 1.5 + rng.gumbel(size=logits.shape)).argmax(axis=1)
    probs, errors = special.softmax(logits, axis=1), {}
    functions = {x.name: definitions.function_of(x) for x in definitions.RUN_METRICS}
    for name, function in (functions | {"classwise_ece": metrics.classwise_ece}).items():
        values = logits if function is metrics.nll_from_logits else probs
        errors[name] = abs(
            float(jax.jit(function)(values, labels)) - float(function(values, labels))
        )
    scale = calibrators.fit_temperature(logits, labels).apply
    errors["temperature"] = float(abs(np.asarray(jax.jit(scale)(logits)) - scale(logits)).max())
    return errors


def _differing_pixels() -> dict[str, float]:
    """For each image operation, the fraction of pixels over one grey level from the CPU's."""
    rng = np.random.default_rng(0)
    inputs = (rng.integers(30, 220, (64, 32, 32, 3)) / 255).astype(np.float32)
    levels, depths = rng.uniform(-10, 10, (64, 1)).astype(np.float32), np.ones(64, np.int32)
    apply, differing = jax.jit(images.apply_chains), {}
    for index, name in enumerate(images.OPERATIONS):
        arguments = inputs, np.full((64, 1), index, np.int32), levels, depths
        on_cpu = np.asarray(apply(*jax.device_put(arguments, jax.devices("cpu")[0])))
        here = np.asarray(apply(*map(jnp.asarray, arguments)))
        differing[name] = float(np.mean(abs(here - on_cpu) > 1.5 / 255))
    return differing
