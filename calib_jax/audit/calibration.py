"""Fits what an audit can save: a calibrator, with its prior, cut-off, sets and threshold."""

import dataclasses
from pathlib import Path

import numpy as np

from calib_jax import calibrators
from calib_jax._utils.storage import Json
from calib_jax.audit import analysis, decisions, overlap, prediction_sets, priors, shared_rows
from calib_jax.audit.held_out_rows import split_rows
from calib_jax.audit.priors import Prior
from calib_jax.audit.readers import FittingData
from calib_jax.audit.request import Request, Settings
from calib_jax.calibrators import Calibrator
from calib_jax.errors import InputError
from calib_jax.label_shift import PriorShift
from calib_jax.predictions.independence import independent_rows
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions

_NEED_A_FIT = "calibrator objective top_label target_risk coverage per_class_coverage"


@dataclasses.dataclass
class Fit:
    """What was fitted or loaded.

    Attributes:
      fitted_on: the rows that the calibrator itself saw.
      usable_for_conformal: `[N]` booleans, false for any scored rows that the sets' threshold took.
      record: what the results should say about the fit.
    """

    calibrator: Calibrator | None = None
    fitted_on: Predictions | None = None
    prior: Prior | None = None
    decision_threshold: float | None = None
    usable_for_conformal: np.ndarray | None = None
    record: Json = dataclasses.field(default_factory=dict)


def fit(
    scored: Predictions,
    held_out: FittingData | None,
    request: Request,
    options: ReadOptions,
    settings: Settings,
) -> Fit:
    if request.prior is not None and not scored.has_classes:
        raise InputError(
            f"`prior` needs each row's true class, and {scored.name} says only whether each "
            "prediction was right."
        )
    threshold = request.decision_threshold
    target = None if threshold is None else decisions.parse(threshold)
    prior = None if request.prior is None else priors.given(request.prior, scored.class_names)
    if held_out is None:
        return _without_fitting(scored, request, prior, target)
    _require_every_class(request, scored, held_out.predictions)
    if request.target_risk and not held_out.unseen:
        raise InputError(
            "`target_risk` needs data that training never saw, and this run set none aside: a "
            "method may learn from its validation split. Train with `config`.data.calibration_size"
            "=N, or use `split` to fit on part of the test split."
        )
    result = Fit(prior=prior)
    rows, set_rows = _divided(result, scored, held_out, request, settings.seed)
    calibrator = _calibrator(result, rows, held_out, request, settings)
    if request.prior is not None:
        source = np.average(analysis.calibrated_probs(rows, calibrator), 0, rows.weights)
        result.prior = prior or priors.estimated(request.prior, scored, calibrator, source, options)
        shift = PriorShift(tuple(source.tolist()), tuple(result.prior.frequencies.tolist()))
        calibrator = dataclasses.replace(calibrator, prior=shift)

    def as_deployed(part: Predictions) -> Predictions:
        return priors.reweighted(part, result.prior.frequencies) if result.prior else part

    borrowed = [set_rows] if set_rows and not held_out.unseen else []
    digest = shared_rows.digest(held_out.predictions, *borrowed)
    extras: Json = {"decision_threshold": target, "fitted_rows_digest": digest}
    if request.target_risk:
        top = independent_rows(as_deployed(held_out.predictions), settings.seed).sample.top
        extras["cutoff"] = calibrators.fit_cutoff(
            top.confidence, top.correct, target_risk=request.target_risk, level=settings.level
        )
        if extras["cutoff"] is None:
            result.record["cutoff_rows"] = len(top.correct)
    if set_rows:
        extras["prediction_sets"] = prediction_sets.fit(
            as_deployed(set_rows), calibrator, request, settings.seed
        )
    if isinstance(target, dict):
        everything = as_deployed(held_out.predictions)
        probs = analysis.calibrated_probs(everything, calibrator)[:, everything.positive]
        extras["decision_threshold"] = calibrators.fit_decision_threshold(
            probs, everything.labels == everything.positive, **target, weights=everything.weights
        )
        result.record["decision_target"] = target
    result.calibrator, result.fitted_on = dataclasses.replace(calibrator, **extras), rows
    result.decision_threshold = extras["decision_threshold"]
    return result


def load(path: Path) -> Calibrator:
    if not Path(path).is_file():
        raise InputError(f"There is no calibrator file {path}.")
    return calibrators.load(path)


def _without_fitting(
    scored: Predictions, request: Request, prior: Prior | None, target: float | Json | None
) -> Fit:
    asked = [f"`{name}`" for name in _NEED_A_FIT.split() if getattr(request, name)]
    asked += ["Estimating `prior`"] if request.prior is not None and prior is None else []
    if asked or isinstance(target, dict):
        remedy = "Give `validation=FILE` or `split`"
        if request.load_calibrator:
            remedy += " in place of `load_calibrator`"
        raise InputError(f"{[*asked, '`decision_threshold`'][0]} needs data to fit on. {remedy}.")
    calibrator = load(request.load_calibrator) if request.load_calibrator else None
    if calibrator:
        overlap.require_fitted_elsewhere(calibrator, scored)
    if target is not None:
        is_top_label = bool(calibrator and analysis.is_top_label(calibrator))
        _require_every_class(request.replace(top_label=is_top_label, prior=None), scored)
    elif calibrator:
        target = calibrator.decision_threshold
    return Fit(calibrator, prior=prior, decision_threshold=target)


def _require_every_class(request: Request, *files: Predictions) -> None:
    needs = {
        "`coverage`": request.set_coverage,
        "`prior`": request.prior,
        "`decision_threshold`": request.decision_threshold,
    }
    for keyword in (keyword for keyword, value in needs.items() if value is not None):
        if request.top_label:
            raise InputError(
                f"{keyword} needs a calibrator of every class, not of the top label alone."
            )
        for predictions in files:
            if predictions.form == "confidence":
                raise InputError(
                    f"{keyword} needs every class's probability, and {predictions.name} has only "
                    "the top one."
                )
            if keyword == "`decision_threshold`" and not predictions.is_binary:
                raise InputError(
                    f"{keyword} is for two classes, and {predictions.name} has "
                    f"{len(predictions.class_names):,}."
                )


def _divided(
    result: Fit, scored: Predictions, held_out: FittingData, request: Request, seed: int
) -> tuple[Predictions, Predictions | None]:
    """Returns the rows for the calibrator, and other rows for the sets' threshold."""
    if not request.set_coverage:
        return held_out.predictions, None
    # A method may have learned from a run's validation split, so the test split lends the rows.
    divided = held_out.predictions if held_out.unseen else scored
    first, second = split_rows(divided, 0.5, seed)
    if not (len(first) and len(second)):
        raise InputError(f"`coverage` needs more rows than {divided.name} has.")
    if held_out.unseen:
        return divided.take(first), divided.take(second)
    result.usable_for_conformal = np.isin(np.arange(len(scored.labels)), first)
    return held_out.predictions, scored.take(second)


def _calibrator(
    result: Fit, rows: Predictions, held_out: FittingData, request: Request, settings: Settings
) -> Calibrator:
    if request.calibrator == "auto":
        choice = analysis.choose_calibrator(rows, top_label=request.top_label, seed=settings.seed)
        result.record |= {"calibrator_nll": choice.nll, "calibrator_reason": choice.reason}
        return choice.calibrator
    # Bayes' rule for a new prior assumes that each class's mean probability is right.
    default = "biased_temperature" if request.prior is not None else held_out.calibrator
    is_for_another_kind = request.objective == "ece" or request.top_label
    return analysis.fit_calibrator(
        rows,
        request.calibrator or (None if is_for_another_kind else default),
        objective=request.objective or held_out.objective,
        top_label=request.top_label,
        num_bins=settings.num_bins,
    )
