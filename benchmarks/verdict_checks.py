"""Checks by simulation how often the audit's verdict is wrong. It is seeded.

python -m benchmarks.verdict_checks
"""

import argparse
import itertools
from collections.abc import Callable

import numpy as np
from scipy import special
from tabulate import tabulate

from calib_jax.audit import analysis
from calib_jax.audit.request import Settings
from calib_jax.results.predictions import Predictions, numbered

Draw = Callable[[np.random.Generator, int, int], tuple[np.ndarray, np.ndarray]]
CLASSES, ROWS = (2, 10, 100), (200, 1000, 5000, 20_000)


def calibrated(rng: np.random.Generator, size: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """From a weak model to a sharp one, on balanced or on long-tailed classes."""
    logits = rng.choice([0.5, 2, 5]) * rng.standard_normal((size, classes), np.float32)
    logits -= rng.choice([0, 4]) * np.linspace(0, 1, classes, dtype=np.float32)
    probs = special.softmax(logits.astype(float), axis=1)
    return probs, _labels(rng, probs)


def rounded(rng: np.random.Generator, size: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    probs, labels = calibrated(rng, size, classes)
    return probs.round(2), labels


def rare_class_overstated(factor: float) -> Draw:
    """The last class occurs 2% of the time, and its probability is `factor` times too high."""

    def draw(rng: np.random.Generator, size: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
        rare = rng.beta(2, 48, (size, 1)) / 2
        others = special.softmax(2 * rng.standard_normal((size, classes - 1)), axis=1)
        stated = np.minimum(factor * rare, 1)
        labels = _labels(rng, np.hstack([(1 - rare) * others, rare]))
        return np.hstack([(1 - stated) * others, stated]), labels

    return draw


def verdicts(draw: Draw, size: int, classes: int, runs: int) -> list[bool | None]:
    """`miscalibrated`, as `calib-jax evaluate` gives it, for each of `runs` sets of predictions."""
    rng, found = np.random.default_rng([size, classes]), []
    for seed in range(runs):
        probs, labels = draw(rng, size, classes)
        saved = Predictions(
            name="simulated",
            form="probs",
            values=probs,
            labels=labels,
            predicted=probs.argmax(axis=1),
            class_names=numbered(classes),
        )
        settings = Settings(num_bins=15, threshold=0.6, level=0.95, seed=seed)
        found.append(analysis.assessment(saved, settings).miscalibrated)
    return found


def _labels(rng: np.random.Generator, probs: np.ndarray) -> np.ndarray:
    passed = probs.cumsum(axis=1) < rng.random((len(probs), 1))
    return np.minimum(passed.sum(axis=1), probs.shape[1] - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500, help="for each number of rows and classes")
    runs = parser.parse_args().runs
    for title, draw, count in (
        ("Calibrated", calibrated, runs),
        ("Calibrated, saved with two decimals", rounded, runs // 5),
        ("A 2% class overstated threefold", rare_class_overstated(3), runs // 5),
        ("A 2% class overstated by half", rare_class_overstated(1.5), runs // 5),
    ):
        cells = {x: verdicts(draw, x[1], x[0], count) for x in itertools.product(CLASSES, ROWS)}
        pooled = list(itertools.chain(*cells.values()))
        print(f"{title}: {pooled.count(True) / len(pooled):.1%} of {len(pooled):,} are called")
        for outcome, name in ((True, "Miscalibrated"), (None, "Too few rows")):
            rows = [
                [k, *(f"{cells[k, n].count(outcome) / count:.1%}" for n in ROWS)] for k in CLASSES
            ]
            print(tabulate(rows, [name, *(f"{n:,} rows" for n in ROWS)], "github"), flush=True)


if __name__ == "__main__":
    main()
