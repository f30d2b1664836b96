"""Checks the monitor: its false alarms, how it dates a fault, its estimates, and its cost.

With a run directory that has saved its generated corruptions' logits, it checks the estimated
accuracy. With --cost, it times a year of rows. Otherwise it simulates months.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn import datasets, linear_model
from tabulate import tabulate

from benchmarks import audit_checks
from calib_jax import monitor
from calib_jax._utils.text import collecting_warnings

FIRST_DAY, NUM_DAYS, DAY_OF_THE_FAULT = np.datetime64("2026-11-01"), 30, 18
Columns = dict[str, np.ndarray]


class Design(NamedTuple):
    """An unchanged month. A cluster's rows are equal, and lie within `days_of_a_cluster` days."""

    num_classes: int = 10
    rows_a_day: int = 150
    reference_rows: int = 2000
    decimals: int | None = None
    cluster_spread: float | None = None  # the deviation of the logarithm of the clusters' sizes
    days_of_a_cluster: int = 1
    num_inputs: int | None = None  # if the new rows are drawn again and again from so many


DESIGNS = {
    "10 classes": Design(),
    "2 classes": Design(num_classes=2),
    "1,000 classes": Design(num_classes=1000),
    "A reference of 100 rows": Design(reference_rows=100),
    "3 rows a day": Design(rows_a_day=3),
    "New rows rounded to 2 decimals": Design(num_classes=3, decimals=2),
    "1,500 inputs that recur, unmarked": Design(num_inputs=1500),
    "Clusters of 5 equal rows": Design(cluster_spread=0),
    "Uneven clusters": Design(cluster_spread=1.2),
    "Uneven clusters, each over 10 days": Design(cluster_spread=1.2, days_of_a_cluster=10),
}


def draw(design: Design, size: int, rng: np.random.Generator) -> Columns:
    clusters = np.arange(size)
    if design.cluster_spread is not None:
        sizes = np.ceil(rng.lognormal(1.5, design.cluster_spread, size)).astype(int)
        clusters = clusters.repeat(sizes)[:size]
    count = clusters[-1] + 1
    labels = rng.integers(design.num_classes, size=count)
    logits = rng.standard_normal((count, design.num_classes), np.float32)
    logits[np.arange(count), labels] += 1.5 + np.log(design.num_classes) / 2
    days = rng.integers(NUM_DAYS, size=count)[clusters] + rng.integers(
        design.days_of_a_cluster, size=size
    )
    columns = {"logits": 4 * logits[clusters], "label": labels[clusters], "patient": clusters}
    return columns | {"date": FIRST_DAY + days % NUM_DAYS}


def has_false_alarm(design: Design, rng: np.random.Generator) -> bool:
    reference = draw(design, design.reference_rows, rng)
    new = draw(design, NUM_DAYS * design.rows_a_day, rng)
    del new["label"]
    if design.num_inputs:
        new["logits"] = new["logits"][rng.integers(design.num_inputs, size=len(new["logits"]))]
    if design.decimals:
        new["probs"] = special.softmax(new.pop("logits"), axis=1).round(design.decimals)
    options = {} if design.cluster_spread is None else {"cluster_column": "patient"}
    return monitor.check(reference, new, time_column="date", **options).has_alarm


class Digits:
    """scikit-learn's digits, with a sensor that can lose pixels, column by column from the left."""

    def __init__(self) -> None:
        images, labels = datasets.load_digits(return_X_y=True)
        train, self._rest = np.split(np.random.default_rng(0).permutation(len(labels)), [600])
        self._images, self._labels = images / 16, labels
        self._model = linear_model.LogisticRegression(max_iter=500)
        self._model.fit(self._images[train], labels[train])

    def month(self, dead_pixels: int, rng: np.random.Generator) -> tuple[Columns, Columns]:
        """The reference, and 150 labelled rows a day."""
        days = FIRST_DAY + np.arange(NUM_DAYS).repeat(150)
        is_faulty = days >= FIRST_DAY + DAY_OF_THE_FAULT - 1
        new = self._rows(is_faulty, dead_pixels, rng) | {"date": days, "id": np.arange(len(days))}
        return self._rows(np.zeros(600, bool), 0, rng), new

    def _rows(self, is_faulty: np.ndarray, dead_pixels: int, rng: np.random.Generator) -> Columns:
        rows = rng.choice(self._rest, len(is_faulty))
        images = self._images[rows] + 0.05 * rng.normal(size=(len(rows), 64))
        is_dead = np.arange(64).reshape(8, 8).T.ravel() < dead_pixels
        images[np.ix_(is_faulty, is_dead)] = 0
        return {"logits": self._model.decision_function(images), "label": self._labels[rows]}


def dating(repeats: int) -> Iterator[list[Any]]:
    digits, rng = Digits(), np.random.default_rng(0)
    for dead_pixels in (16, 19, 22):
        found, accuracies = [], []
        for _ in range(repeats):
            results = monitor.check(*digits.month(dead_pixels, rng), time_column="date").results
            found.append(results["drift_since"])
            accuracies.append([results["periods"][day]["accuracy"] for day in (0, -1)])
        is_found = np.array([day is not None for day in found])
        errors = np.array(found, "datetime64[D]")[is_found] - (FIRST_DAY + DAY_OF_THE_FAULT - 1)
        rates = (is_found.mean(), np.sum(abs(errors.astype(int)) <= 1) / repeats)
        change = "{:.0%} to {:.0%}".format(*np.mean(accuracies, axis=0))
        yield [dead_pixels, change, *(f"{rate:.1%}" for rate in rates)]


def estimates(run: Path) -> list[list[str]]:
    """The reference is the validation split, since the corrupted images are test images."""
    reference, errors = run / "predictions/validation.npz", {}
    for file in sorted((run / "predictions/generated").glob("*.npz")):
        results = monitor.check(reference, file).results
        (period,) = results["periods"]
        guesses = np.array([period["estimated_accuracy"], results["reference"]["accuracy"]])
        errors[file.stem] = 100 * abs(guesses - period["accuracy"])
    table = np.array(list(errors.values()))
    return [
        [name, f"{len(x)}", f"{x.mean():.1f}", f"{x.max():.1f} ({[*errors][x.argmax()]})"]
        for name, x in zip(("The estimate", "Assuming no change"), table.T, strict=True)
    ]


def cost(size: int = 10_000_000) -> list[str]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        reference, year = Path(folder, "reference.npz"), Path(folder, "year.npz")
        for path, rows in ((reference, 10_000), (year, size)):
            columns = draw(Design(), rows, rng)
            seconds = np.sort(rng.integers(365 * 86_400, size=rows))
            times = np.datetime64("2026-01-01T00:00:00") + seconds
            np.savez(path, logits=columns["logits"], label=columns["label"], time=times)
        del columns, seconds, times
        commands = ["evaluate", year], ["monitor", reference, year, "--time_column=time"]
        return [
            f"{size:,} x 10",
            *audit_checks.compared(*(audit_checks.launch(*x) for x in commands)),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", type=Path)
    parser.add_argument("--cost", action="store_true")
    parser.add_argument("--repeats", type=int, default=300)
    flags = parser.parse_args()

    def show(rows: Any, *header: str) -> None:
        with collecting_warnings(quiet=True):
            print(tabulate(list(rows), header, "github", disable_numparse=True), end="\n\n")

    if flags.run:
        show(estimates(flags.run), "", "Sets", "Mean error", "Worst error")
    elif flags.cost:
        show([cost()], "Size", "`evaluate`", "`monitor`", "Time ratio", "Memory ratio")
    else:
        rng, repeats = np.random.default_rng(0), range(flags.repeats)
        rates = {x: np.mean([has_false_alarm(y, rng) for _ in repeats]) for x, y in DESIGNS.items()}
        show(([x, f"{rate:.1%}"] for x, rate in rates.items()), "Unchanged month", "Any alarm")
        show(dating(flags.repeats), "Dead pixels", "Accuracy", "Found", "Dated to within a day")


if __name__ == "__main__":
    main()
