"""The results that limits are judged by under `split`: every row's, and not one random part's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from calib_jax._utils.storage import Json
from calib_jax.audit import analysis, calibration, folds, held_out_rows, records, rule_results
from calib_jax.audit.calibration import Fit
from calib_jax.audit.request import Request, Settings
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions


def results(
    rows: Predictions,
    keys: Sequence[str],
    request: Request,
    options: ReadOptions,
    settings: Settings,
) -> Json:
    """An audit's record, with at least those of `keys` that depend on the split.

    Raw results are of all the rows at once. Calibrated ones are of all the rows out of fold, and
    the rule's are each fold's own. Both are averaged over several rounds of folds.
    """
    rows, record, rounds = rows.take(folds.standard_order(rows)), Json(), []
    for seed in folds.seeds(rows):
        fixed = settings.replace(seed=seed)
        division, parts, of_folds = list(folds.divide(rows, request.split or 0, seed)), [], []
        for fold in division:
            scored, held_out = held_out_rows.separated(rows, *fold)
            fit = calibration.fit(scored, held_out, request, options, fixed)
            assert fit.calibrator
            parts.append(analysis.calibrated(scored, fit.calibrator))
            of_rule = rule_results.measure(fit.as_deployed(scored), fit, settings.level)
            of_folds.append(records.of_calibrator(fit) | of_rule)
        raw = fit.as_deployed(rows)
        record = record or records.of_raw(raw, fixed)
        if record.keys() >= set(keys):
            return record
        if any(key.startswith("calibrated_") for key in keys):
            calibrated = fit.as_deployed(folds.pooled(rows, parts, division))
            pooled = records.of_calibrated(calibrated, raw, fixed, Fit())
            of_folds = [records.merged(x, pooled) for x in of_folds]
        rounds += of_folds
    return records.merged(record, _averaged(rounds))


def _averaged(parts: Sequence[Json]) -> Json:
    keys = dict.fromkeys(key for record in parts for key in record)
    averages: Json = {key: _average([record.get(key) for record in parts]) for key in keys}
    if "groups" in keys:  # a group counts only in the folds that scored some of its rows
        of_each = [record["groups"] for record in parts]
        names = dict.fromkeys(name for found in of_each for name in found)
        averages["groups"] = {x: _averaged([y[x] for y in of_each if x in y]) for x in names}
    return averages


def _average(values: Sequence[Any]) -> float | bool | None:
    """The mean of numbers, or the majority of booleans. None unless most could be measured."""
    known = [x for x in values if isinstance(x, int | float) and not math.isnan(x)]
    if 2 * len(known) <= len(values):
        return None
    if len(set(known)) == 1:  # a mean could miss it by a rounding error
        return known[0]
    return bool(np.mean(known) >= 0.5) if isinstance(known[0], bool) else float(np.mean(known))
