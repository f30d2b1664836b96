"""Scores a run on random halves of its held-out data, which measures that data's noise."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from calib_jax import calibrators
from calib_jax._utils.storage import Json
from calib_jax.audit import analysis
from calib_jax.audit.readers import held_out_of
from calib_jax.calibrators.temperature import lowest_ece
from calib_jax.config import user_modules
from calib_jax.evaluation.user_defined import load_metrics
from calib_jax.metrics.definitions import Metric
from calib_jax.predictions.record import Predictions
from calib_jax.runs import corruption_scores
from calib_jax.runs.keys import ResultKey
from calib_jax.runs.scoring import BIASES, calibrator_of
from calib_jax.studies import derived_scores
from calib_jax.studies.comparability import FinishedRun
from calib_jax.studies.records import Values
from calib_jax.studies.verdict_rule import halves

_DECIMALS = 6
_TOLERANCE = 1e-4  # between a stored result and the same one from its saved logits


def is_supported(key: ResultKey) -> bool:
    """Whether the result can be computed from predictions that a run saves."""
    if key.metric.name not in derived_scores.SCORABLE and not _is_users(key):
        return False
    return bool(key.corruption) or key.subset == "test" or key.subset.startswith("test_pgd_")


def measure(run: FinishedRun, keys: Sequence[ResultKey], values: Values) -> dict[str, Json]:
    """For each column: its `values` on the halves, and the `num_units` that were halved.

    A column is left out unless the saved predictions give the value that the run has for it.
    """
    scorer, measured = _Scorer(run), {}
    for key in keys:
        if (stored := values.get(key.column)) is not None and (found := scorer.score(key)):
            whole, *on_halves = found[0].tolist()
            if math.isclose(whole, stored, abs_tol=_TOLERANCE):
                rounded = [round(x, _DECIMALS) for x in on_halves]
                measured[key.column] = {"num_units": found[1], "values": rounded}
    return measured


class _Scorer:
    def __init__(self, run: FinishedRun):
        self._run, self._settings = run.stored, run.config.evaluation

    def score(self, key: ResultKey) -> tuple[np.ndarray, int] | None:
        """The value on all the data and then on each half, and the number of units."""
        names = self._prediction_files(key)
        metric = self._user_metrics.get(key.metric.name) if _is_users(key) else key.metric
        if (
            not metric
            or not names
            or not all(self._run.predictions_file(name).exists() for name in names)
        ):
            return None
        by_file = []
        for name in names:
            whole = self._run.load_predictions(name).replace(columns={})
            units = _units(whole)
            parts = [whole, *map(whole.take, halves(units))]
            if key.is_calibrated:
                parts = list(map(analysis.calibrated, parts, self._calibrators))
            by_file.append([derived_scores.score(metric, x, self._settings) for x in parts])
        sizes = [units.max(), *([_units(self._held_out).max()] if key.is_calibrated else [])]
        return np.mean(by_file, axis=0), int(min(sizes)) + 1

    def _prediction_files(self, key: ResultKey) -> list[str]:
        if not key.corruption:
            return [key.subset]
        folder = "generated" if key.subset == "generated" else "corrupted"
        sets = corruption_scores.sets_of(self._run.results.values, key.subset, key.corruption)
        return [f"{folder}/{name}" for name in sets]

    @functools.cached_property
    def _user_metrics(self) -> dict[str, Metric]:
        user_modules.announce(self._settings.metrics, self._run.path)
        return {metric.name: metric for metric in load_metrics(self._settings.metrics)}

    @functools.cached_property
    def _held_out(self) -> Predictions:
        held_out = held_out_of(self._run)
        assert held_out, "a run with calibrated results has one"
        return held_out.predictions

    @functools.cached_property
    def _calibrators(self) -> list[calibrators.Calibrator]:
        """The run's own, and one fitted again on each half, since its data is noisy too."""
        logits, labels = self._held_out.logits, self._held_out.labels
        masks, own = halves(_units(self._held_out)), calibrator_of(self._run.results.values)
        assert own
        has_biases = BIASES in self._run.results.values
        if self._settings.temperature_objective == "ece" and not has_biases:
            return [own, *lowest_ece(logits, labels, masks, self._settings.num_bins)]
        fit = calibrators.fit_biased_temperature if has_biases else calibrators.fit_temperature
        with analysis.without_library_warnings():
            return [own, *(fit(logits[mask], labels[mask]) for mask in masks)]


def _is_users(key: ResultKey) -> bool:
    return type(key.metric) is Metric


def _units(predictions: Predictions) -> np.ndarray:
    """A group of images, such as a patient's, goes into a half as a whole."""
    return (
        predictions.clusters.codes if predictions.clusters else np.arange(len(predictions.labels))
    )
