"""Times ECE and the temperature fit against torchmetrics and scikit-learn, and how costs grow.

It needs the `benchmark` extra. Contenders take turns, and each figure is a median.
"""

import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy import special
from sklearn.calibration import _TemperatureScaling
from tabulate import tabulate
from torchmetrics.functional.classification import multiclass_calibration_error

from calib_jax import calibrators, metrics


def predictions(size: int, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Float32 logits that need a temperature of 1.5."""
    rng = np.random.default_rng(0)
    logits = 4 * rng.standard_normal((size, num_classes), np.float32)
    return 1.5 * logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def seconds(*contenders: Callable[[], Any], rounds: int = 5) -> list[float]:
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(1 + rounds):  # the first compiles
        for taken, contender in zip(times, contenders, strict=True):
            started = time.perf_counter()
            jax.block_until_ready(contender())
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken[1:]) for taken in times]


def against_peers(size: int, num_classes: int) -> list[list[str]]:
    logits, labels = predictions(size, num_classes)
    probs = special.softmax(logits, axis=1)
    tensors = torch.from_numpy(probs), torch.from_numpy(labels)
    fits = seconds(
        partial(_TemperatureScaling().fit, logits, labels),
        partial(calibrators.fit_temperature, logits, labels),
        partial(calibrators.fit_temperature, jnp.asarray(logits), jnp.asarray(labels)),
        rounds=3,
    )
    errors = seconds(
        partial(multiclass_calibration_error, *tensors, num_classes),
        partial(metrics.ece, probs, labels),
        partial(metrics.ece, jnp.asarray(probs), jnp.asarray(labels)),
        rounds=9,
    )
    return [
        [
            name,
            f"{size:,} x {num_classes:,}",
            f"{peer:.3f} s",
            *(f"{x:.3f} s ({peer / x:.1f}x)" for x in ours),
        ]
        for name, (peer, *ours) in (("Temperature", fits), ("ECE", errors))
    ]


def growth() -> list[list[str]]:
    """Time and peak NumPy memory at 1,000,000 x 10, over those at 100,000 x 10."""
    logits, labels = predictions(1_000_000, 10)
    probs = special.softmax(logits, axis=1)
    names = ("ece", "brier", "classwise_ece", "smooth_ece", "adaptive_ece", "auroc", "intervals")
    rows = []
    for name in names:
        calls = [
            partial(getattr(metrics, name), probs[:n], labels[:n]) for n in (100_000, 1_000_000)
        ]
        small, large = seconds(*calls)
        peaks = []
        for call in calls:
            tracemalloc.start()
            call()
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        rows.append([name, f"{large / small:.1f}x", f"{peaks[1] / peaks[0]:.1f}x"])
    return rows


def command_seconds() -> float:
    logits, labels = predictions(50_000, 1000)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "predictions.npz"), logits=logits, labels=labels)
        command = [Path(sys.executable).with_name("calib-jax"), "evaluate", path]
        return seconds(partial(subprocess.check_output, command), rounds=3)[0]


def main() -> None:
    rows = [*against_peers(50_000, 1000), *against_peers(1_000_000, 10)]
    print(tabulate(rows, ["", "Size", "Peer", "Ours, NumPy input", "Ours, JAX input"], "github"))
    print(tabulate(growth(), ["Ten times the rows", "Time", "Memory"], "github"))
    print(f"calib-jax evaluate on 50,000 x 1,000 logits: {command_seconds():.1f} s")


if __name__ == "__main__":
    main()
