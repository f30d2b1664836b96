"""Tests whether two models differ on the same examples, as each would be served."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from calib_jax._utils.storage import Json
from calib_jax.audit import (
    calibration,
    folds,
    held_out_rows,
    priors,
    readers,
    regressions,
    rule_results,
    served,
)
from calib_jax.audit.calibration import Fit
from calib_jax.audit.readers import Source
from calib_jax.audit.request import Request, Settings
from calib_jax.audit.served import Served
from calib_jax.errors import InputError
from calib_jax.metrics.statistics import significance
from calib_jax.metrics.statistics.differences import Difference, Rate, of_rates
from calib_jax.predictions.pairing import aligned
from calib_jax.predictions.readers import plausibility
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions

Pair = Sequence[Predictions]
Names = Sequence[str] | None  # of the probabilities' metrics to compare; None stands for all


class Models(NamedTuple):
    """Where A's and B's inputs are. `validation` and `calibrators` are empty if there are none."""

    scored: Sequence[Source]
    validation: Sequence[Source] = ()
    calibrators: Sequence[Path] = ()


class Outcome(NamedTuple):
    """The differences between two models, and what they were measured on.

    Attributes:
      served: the scored rows, in the same order, after any calibrators.
      fits: under `split`, those of one of the folds.
    """

    differences: dict[str, Difference]
    served: Pair
    fits: Sequence[Fit]

    def tested(self, level: float) -> Json:
        record: Json = {"num_examples": len(self.served[0].labels)}
        for key, difference in self.differences.items():
            test = difference.tested(level)
            if key in served.ANSWER_METRICS and key != "set_size" and np.isfinite(test.high):
                test = test._replace(low=max(test.low, -1.0), high=min(test.high, 1.0))
            record[key] = test._asdict()
        return record


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The paired tests' results. `all_rows` has both models' predictions as they were read."""

    all_rows: Pair
    outcome: Outcome
    record: Json
    request: Request
    settings: Settings


def compare(
    models: Models, fail_if_worse: Any, request: Request, options: ReadOptions, settings: Settings
) -> Comparison:
    """The weights and the clusters of the scored rows are those of the first file."""
    gated = regressions.parse(fail_if_worse)
    request.require_one_way_to_fit(models.validation, models.calibrators)
    if priors.names_predictions(request.prior):
        raise InputError(
            "A file as `prior` holds only one model's predictions. Give the class frequencies, "
            "which calib-jax evaluate estimates from such a file."
        )
    among = [*models.scored, *models.validation]
    first = readers.read_scored(models.scored[0], options, among)
    unweighted = options.replace(weight_column=None, cluster_column=None)
    second = readers.read_scored(models.scored[1], unweighted, among)
    shared: Json = {name: getattr(first, name) for name in ("weights", "clusters", "positive")}
    pair = [
        x.replace(**shared, row_numbers=np.arange(len(first.labels))).without_weightless_rows()
        for x in (first, aligned(first, second))
    ]
    warnings = [warning for x in pair for warning in plausibility.warnings_about(x)]
    if request.split:
        outcome = out_of_fold(pair, request, options, settings)
    else:
        fits, about_fits = _fit_each(pair, models, request, options, settings)
        outcome, warnings = under_rules(pair, fits, settings), [*warnings, *about_fits]
    record = outcome.tested(settings.level) | {"warnings": list(dict.fromkeys(warnings))}
    if gated:
        record |= regressions.judge(gated, record, settings.level)
    return Comparison((first, second), outcome, record, request, settings)


def under_rules(
    pair: Pair, fits: Sequence[Fit], settings: Settings, names: Names = None
) -> Outcome:
    """Scores the rows by rules that were fitted elsewhere."""
    pair = _as_deployed(pair, fits[0])
    results = [served.by(fit, rows, fits) for fit, rows in zip(fits, pair, strict=True)]
    found = _of_probabilities(pair, names, settings) | _of_answers(results)
    if fits[0].calibrator:
        found |= _of_probabilities([x.predictions for x in results], names, settings, "calibrated_")
    return Outcome(found, [x.predictions for x in results], fits)


def out_of_fold(
    pair: Pair, request: Request, options: ReadOptions, settings: Settings, names: Names = None
) -> Outcome:
    """Scores every row by rules that were fitted on other rows, and averages several rounds."""
    assert request.split
    order, rounds, of_folds = folds.standard_order(*pair), [], []
    pair = [rows.take(order) for rows in pair]
    for seed in folds.seeds(pair[0]):
        fixed = settings.replace(seed=seed)
        division, parts = list(folds.divide(pair[0], request.split, seed)), []
        for fold in division:
            scored, held_out = zip(*(held_out_rows.separated(x, *fold) for x in pair), strict=True)
            sides = zip(scored, held_out, strict=True)
            fits = [calibration.fit(*side, request, options, fixed) for side in sides]
            parts.append([served.by(x, rows, fits) for x, rows in zip(fits, scored, strict=True)])
            of_folds.append(_of_answers([_weighted(x, fits[0]) for x in parts[-1]]))
        results = [
            _weighted(served.pooled(rows, own, division), fits[0])
            for rows, own in zip(pair, zip(*parts, strict=True), strict=True)
        ]
        calibrated = [x.predictions for x in results]
        rounds.append(
            _of_probabilities(calibrated, names, fixed, "calibrated_") | _of_answers(results)
        )
    found = _of_probabilities(_as_deployed(pair, fits[0]), names, settings.replace(seed=0))
    found |= {key: Difference.mean([x[key] for x in rounds]) for key in rounds[0]}
    for key in of_folds[0]:
        changes = [x[key].a - x[key].b for x in of_folds]
        found[key] = _with_the_fits_noise(found[key], changes, request.split, len(rounds))
    return Outcome(found, calibrated, fits)


def _fit_each(
    pair: Pair, models: Models, request: Request, options: ReadOptions, settings: Settings
) -> tuple[list[Fit], list[str]]:
    """Each model's rule, as `evaluate` fits or loads it, and any warnings."""
    requests = [request.replace(load_calibrator=x) for x in models.calibrators] or [request] * 2
    held_out, warnings = [], []
    for index, rows in enumerate(pair):
        sources, validation = ([*x[index : index + 1]] for x in (models.scored, models.validation))
        found, about = held_out_rows.read(
            rows, sources, validation, requests[index], options, among=models.scored
        )
        held_out.append(found)
        warnings += about
    if any(held_out) and not all(held_out):
        held_out = [None, None]
        warnings.append(
            "Only one of the models has held-out rows of its own, so neither is calibrated. Give "
            "`validation` for each, or `split`."
        )
    fits = [
        calibration.fit(*side, options, settings)
        for side in zip(pair, held_out, requests, strict=True)
    ]
    for name, rows, fit in zip("AB", pair, fits, strict=True):
        results = rule_results.measure(fit.as_deployed(rows), fit, settings.level)
        if results.get("guarantee_broken"):
            warnings.append(f"These rows clearly contradict the guarantee of model {name}'s rule.")
    return fits, warnings


def _as_deployed(pair: Pair, fit: Fit) -> Pair:
    """Both models' rows are weighted alike, because a prior that weights them is a given one."""
    return [fit.as_deployed(rows) for rows in pair]


def _weighted(result: Served, fit: Fit) -> Served:
    rows = result.predictions.replace(row_numbers=np.arange(len(result.predictions.labels)))
    rows = fit.as_deployed(rows)  # this drops any class that the prior rules out
    kept = rows.row_numbers
    return Served(rows, {k: Rate(x.values[kept], x.among[kept]) for k, x in result.rates.items()})


def _of_probabilities(
    pair: Pair, names: Names, settings: Settings, prefix: str = ""
) -> dict[str, Difference]:
    a, b = (rows.sample for rows in pair)
    found = significance.differences(
        a, b, names, settings.num_bins, settings.threshold, settings.seed
    )
    return {prefix + name: difference for name, difference in found.items()}


def _of_answers(results: Sequence[Served]) -> dict[str, Difference]:
    (rows, a), (_, b) = results
    return {name: of_rates(a[name], b[name], rows.sample.design) for name in a}


def _with_the_fits_noise(
    difference: Difference, by_fold: Sequence[float], fraction: float, num_rounds: int
) -> Difference:
    """A cut-off or a threshold varies with the rows that fit it, often more than the scored do.

    The variance between fits on a fraction of the rows, scaled as in the delete-d jackknife, is
    that of their mean.
    """
    if len(known := [x for x in by_fold if np.isfinite(x)]) < 2:
        return difference
    spread = float(np.std(known, ddof=1) * np.sqrt(fraction / (1 - fraction)))
    if not spread > difference.spread:
        return difference
    return difference._replace(spread=spread, freedom=min(difference.freedom, num_rounds))
