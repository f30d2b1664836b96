"""Checks by simulation that a rule's final answers and its sets keep their guarantees.

Each repeat fits a rule as `evaluate --validation` does, and measures it on a large population.
"""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from tabulate import tabulate

from calib_jax.audit import analysis, calibration
from calib_jax.audit.readers import FittingData
from calib_jax.audit.request import Request, Settings
from calib_jax.metrics.rows import pick
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions, as_clusters

COVERAGE, PREVALENCE = 0.95, 0.15
_PRIOR: dict[str, Any] = {"prior": [1 - PREVALENCE, PREVALENCE]}
_SETS: dict[str, Any] = {"coverage": COVERAGE}
_THRESHOLD: dict[str, Any] = {"decision_threshold": "sensitivity=0.9"}


class Design(NamedTuple):
    """`keywords` are `evaluate`'s, beside `risk`, which is low enough to need a cut-off."""

    keywords: dict[str, Any]
    has_ties: bool = False
    has_clusters: bool = False
    risk: float = 0.08


DESIGNS = {
    "A temperature": Design({}),
    "Ties": Design({}, has_ties=True),
    "Ties, isotonic regression": Design({"calibrator": "isotonic"}, has_ties=True),
    "Clusters": Design({}, has_clusters=True),
    "A prior": Design(_PRIOR, risk=0.04),
    "Sets": Design(_SETS, risk=0.04),
    "A decision threshold": Design(_THRESHOLD),
    "All together": Design(_PRIOR | _SETS | _THRESHOLD, True, True, 0.04),
    "All together, with APS and auto": Design(
        _PRIOR | _SETS | _THRESHOLD | {"set_score": "aps", "calibrator": "auto"}, True, True, 0.04
    ),
}


class Outcome(NamedTuple):
    answered: float
    error: float
    coverage: float


def draw(design: Design, size: int, prevalence: float, rng: np.random.Generator) -> Predictions:
    """An overconfident detector. A cluster's rows are nearly equal, and large ones are harder."""
    sizes = rng.choice([1, 2, 4], size) if design.has_clusters else np.ones(size, int)
    labels = (rng.random(size) < prevalence).astype(int)
    evidence = (2 * labels - 1) * np.where(sizes == 4, 0.9, 1.2) + rng.normal(size=size)
    clusters = np.arange(size).repeat(sizes)
    probs = special.expit(3.5 * (evidence[clusters] + 0.1 * rng.normal(size=len(clusters))) + 0.5)
    probs = np.clip(probs.round(1), 0.02, 0.98) if design.has_ties else probs
    return Predictions(
        name="simulated",
        form="probs",
        values=np.stack([1 - probs, probs], axis=1),
        labels=labels[clusters],
        predicted=(probs > 0.5).astype(int),
        class_names=("well", "ill"),
        clusters=as_clusters(clusters) if design.has_clusters else None,
    )


def outcomes(design: Design, repeats: int, size: int, population_size: int) -> Iterator[Outcome]:
    rng, request = np.random.default_rng(0), Request(target_risk=design.risk, **design.keywords)
    population = draw(design, population_size, PREVALENCE if request.prior else 0.5, rng)
    for seed in range(repeats):
        held_out = FittingData(draw(design, size, 0.5, rng))
        fit = calibration.fit(population, held_out, request, ReadOptions(), Settings(seed=seed))
        answers = analysis.answers(population, fit.rule.calibrator)
        is_wrong = (answers.answer != population.labels)[answers.accepted]
        coverage = np.nan if answers.sets is None else pick(answers.sets, population.labels).mean()
        yield Outcome(answers.accepted.mean(), is_wrong.sum() / max(len(is_wrong), 1), coverage)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--size", type=int, default=6000, help="Independent held-out units.")
    flags, rows = parser.parse_args(), []
    for name, design in DESIGNS.items():
        answered, error, coverage = np.array(
            [*outcomes(design, flags.repeats, flags.size, 10**5)]
        ).T
        rates = (
            np.mean(error > design.risk),
            np.mean(answered > 0),
            np.median(answered),
            coverage.mean(),
        )
        rows.append(
            [
                name,
                f"{design.risk:.1%}",
                *("" if np.isnan(rate) else f"{rate:.1%}" for rate in rates),
            ]
        )
    header = ["Design", "Risk", "Over it", "Cut-off found", "Median answered", "Sets' coverage"]
    print(tabulate(rows, header, "github"))


if __name__ == "__main__":
    main()
