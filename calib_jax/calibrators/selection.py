"""Chooses a calibrator by cross-validation."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from calib_jax._utils import checks
from calib_jax.calibrators.base import Calibrator, fitting_rows, one_of
from calib_jax.calibrators.beta import fit_beta
from calib_jax.calibrators.biased_temperature import fit_biased_temperature
from calib_jax.calibrators.histogram import fit_histogram
from calib_jax.calibrators.identity import fit_identity
from calib_jax.calibrators.isotonic import fit_isotonic
from calib_jax.calibrators.structured import fit_sms, fit_svs
from calib_jax.calibrators.temperature import fit_temperature
from calib_jax.calibrators.vector import fit_vector
from calib_jax.metrics.arrays import Array
from calib_jax.metrics.rows import pick
from calib_jax.metrics.statistics.dependence import Design, cluster_numbers
from calib_jax.metrics.statistics.standard_errors import linearise

FITS: dict[str, Callable[..., Calibrator]] = {
    "none": fit_identity,
    "temperature": fit_temperature,
    "biased_temperature": fit_biased_temperature,
    "svs": fit_svs,
    "sms": fit_sms,
    "vector": fit_vector,
    "histogram": fit_histogram,
    "beta": fit_beta,
    "isotonic": fit_isotonic,
}
_NUM_FOLDS, _MIN_ROWS = 5, 20
_MAX_CLASSES_FOR_SMS = 200
_LOWEST_PROBABILITY = 1e-12  # so that one impossible label doesn't make every NLL infinite
_STANDARD_ERRORS = 1.0


class Choice(NamedTuple):
    """The result of `choose`.

    Attributes:
      calibrator: the chosen kind, fitted on all the rows.
      nll: each candidate's cross-validated NLL, by kind, from the simplest to the most flexible.
      reason: a sentence that explains the choice.
    """

    calibrator: Calibrator
    nll: dict[str, float]
    reason: str


def choose(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    confidence: Array | None = None,
    correct: Array | None = None,
    weights: Array | None = None,
    clusters: Array | None = None,
    seed: int = 0,
) -> Choice:
    """Fits the simplest calibrator whose 5-fold NLL is within a standard error of the best.

    The candidates are none at all, a temperature, a temperature with biases, SVS, and SMS for up to
    200 classes. For two classes, beta calibration takes the place of the last two. For confidences
    alone, they are none, beta calibration and isotonic regression.

    Args:
      logits: `[N, K]` logits of held-out examples.
      labels: `[N]` integer classes.
      probs: `[N, K]` probabilities, in place of `logits`.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.
      confidence, correct: `[N]` top probabilities and whether each prediction is correct, in place
        of `logits` and `labels`.
      clusters: optional `[N]` identifiers, such as patients. A cluster stays within one fold.
      seed: the seed of the folds.

    Returns:
      A `Choice`, with the fitted `calibrator` and the `reason` for it.
    """
    checks.integer("seed", seed, at_least=0)
    form, values = one_of(logits=logits, probs=probs, confidence=confidence)
    if form == "confidence":
        values, labels, counts = fitting_rows(form, values, correct, weights)
        kinds = ["none", "beta", "isotonic"]
    else:
        values, labels, counts = fitting_rows(form, values, labels, weights)
        kinds = ["none", "temperature", "biased_temperature"]
        kinds += ["beta"] if values.shape[1] == 2 else ["svs"]
        kinds += ["sms"] if 2 < values.shape[1] <= _MAX_CLASSES_FOR_SMS else []
    is_kept = np.ones(len(counts), bool) if weights is None else np.asarray(weights) > 0
    units = np.arange(len(counts)) if clusters is None else cluster_numbers(clusters, is_kept)
    assert units is not None

    def fit(kind: str, rows: Any) -> Calibrator:
        targets = {"correct" if form == "confidence" else "labels": labels[rows]}
        return FITS[kind](**{form: values[rows]}, **targets, weights=counts[rows])

    design = Design(counts, units)
    if round(design.freedom + 1) < _MIN_ROWS:
        reason = f"There are too few rows to compare calibrators, so {kinds[1]} is used."
        return Choice(fit(kinds[1], slice(None)), {}, reason)
    losses = {kind: np.empty(len(counts)) for kind in kinds}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for is_held_out in _folds(labels, units, seed):
            for kind in kinds:
                calibrated = fit(kind, ~is_held_out).apply(**{form: values[is_held_out]})
                losses[kind][is_held_out] = _losses(calibrated, labels[is_held_out])
    kind, nll, reason = _simplest_adequate(losses, design)
    return Choice(fit(kind, slice(None)), nll, reason)


def _folds(labels: np.ndarray, units: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Deals the units out in turn, class by class, so that a rare class reaches every fold."""
    unit_labels = np.empty(units.max() + 1, int)
    unit_labels[units] = labels
    order = np.lexsort((np.random.default_rng(seed).random(len(unit_labels)), unit_labels))
    folds = (np.argsort(order) % _NUM_FOLDS)[units]
    return (folds == fold for fold in range(_NUM_FOLDS))


def _losses(calibrated: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if calibrated.ndim == 1:
        calibrated = np.stack([1 - calibrated, calibrated], axis=1)
    return -np.log(np.maximum(pick(calibrated, labels.astype(int)), _LOWEST_PROBABILITY))


def _simplest_adequate(
    losses: dict[str, np.ndarray], design: Design
) -> tuple[str, dict[str, float], str]:
    nll = {kind: float(np.average(rows, weights=design.weights)) for kind, rows in losses.items()}
    best = min(nll, key=nll.__getitem__)

    def ties_with_the_best(kind: str) -> bool:
        excess = nll[kind] - nll[best]
        error, _ = linearise(excess, losses[kind] - losses[best], design).spread()
        return excess <= _STANDARD_ERRORS * error + 1e-6

    chosen = next(filter(ties_with_the_best, nll))
    why = "it has the lowest cross-validated NLL"
    if chosen != best:
        why = f"it is simpler than {best}, and their cross-validated NLLs are within noise"
    scores = ", ".join(f"{kind} {value:.4f}" for kind, value in nll.items())
    return chosen, nll, f"The choice is {chosen}, because {why} ({scores})."
