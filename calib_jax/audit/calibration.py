"""Fits an audit's rule: a calibrator, then its prior, sets and threshold, and last its cut-off."""

import dataclasses

import numpy as np

from calib_jax import calibrators, serving
from calib_jax._utils.storage import Json
from calib_jax.audit import analysis, decisions, guarantees, overlap, priors, shared_rows
from calib_jax.audit.priors import Prior
from calib_jax.audit.readers import FittingData
from calib_jax.audit.request import Request, Settings
from calib_jax.calibrators import Calibrator, Identity
from calib_jax.errors import InputError
from calib_jax.label_shift import PriorShift
from calib_jax.metrics import ties
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions
from calib_jax.serving import Rule
from calib_jax.serving.answers import is_top_label

_NEED_A_FIT = "calibrator objective top_label target_risk coverage per_class_coverage"


@dataclasses.dataclass
class Fit:
    """What was fitted or loaded.

    Attributes:
      calibrator: as it is saved or was loaded, with all that belongs to its rule.
      fitted_on: the rows that the calibrator itself saw.
      decision_threshold: one that the request fixes for a rule that wasn't fitted here.
      remaining: the other scored rows, if the sets or the cut-off took some.
      caveat: why a loaded rule's guarantee doesn't apply to this audit, if it doesn't.
      record: what the results should say about the fit.
    """

    calibrator: Calibrator | None = None
    fitted_on: Predictions | None = None
    prior: Prior | None = None
    decision_threshold: tuple[float, int] | None = None  # and the positive class
    remaining: Predictions | None = None
    caveat: str | None = None
    record: Json = dataclasses.field(default_factory=dict)

    @property
    def rule(self) -> Rule:
        """What is audited. Without a calibrator, it answers with the raw prediction."""
        calibrator = self.calibrator or Identity()
        if self.decision_threshold:
            threshold, positive = self.decision_threshold
            changes: Json = {"decision_threshold": threshold, "positive_class": positive}
            calibrator = dataclasses.replace(calibrator, **changes)
        return Rule(calibrator)

    def as_deployed(self, scored: Predictions) -> Predictions:
        """Scored rows, weighted so that the classes occur as any prior says."""
        if not self.prior or self.prior.is_of_scored_rows:
            return scored
        return priors.reweighted(scored, self.prior.frequencies)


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
    origin = held_out.predictions.origin
    origin.require_same(dataclasses.replace(scored.origin, model=None), scored.name)
    kind = _kind(request, held_out)
    rows = guarantees.divided(scored, held_out, request, kind, settings.seed)
    result = Fit(prior=prior, fitted_on=rows.calibrator, remaining=rows.remaining)
    calibrator = _calibrator(result, rows.calibrator, kind, held_out, request, settings)
    if request.prior is not None:
        probs = analysis.calibrated_probs(rows.calibrator, calibrator)
        source = np.average(probs, 0, rows.calibrator.weights)
        result.prior = prior or priors.estimated(
            request.prior, scored, held_out.predictions, calibrator, source, options
        )
        shift = PriorShift(tuple(source.tolist()), tuple(result.prior.frequencies.tolist()))
        calibrator = dataclasses.replace(calibrator, prior=shift)
    if isinstance(target, dict):
        result.record["decision_target"] = target
        target = _decision_threshold(rows.threshold, calibrator, target)
    calibrator = with_unfamiliar_rate(
        dataclasses.replace(calibrator, decision_threshold=target), request
    )
    if rows.sets:
        calibrator = guarantees.with_sets(calibrator, rows.sets, request, settings.seed)
    if rows.cutoff:
        assert request.target_risk
        calibrator, record = guarantees.with_cutoff(
            calibrator, rows.cutoff, request.target_risk, settings
        )
        result.record |= record
    digest = shared_rows.digest(*(part for part in rows.all_used if len(part.labels)))
    result.calibrator = dataclasses.replace(calibrator, fitted_rows_digest=digest, origin=origin)
    return result


def load(request: Request, predictions: Predictions) -> Calibrator:
    """Loads `load_calibrator`, which must be for the model that made these predictions."""
    assert request.load_calibrator
    calibrator = serving.load(request.load_calibrator).calibrator
    calibrator.origin.require_same(predictions.origin, predictions.name)
    analysis.in_calibrators_order(predictions, calibrator)  # this refuses other classes
    return with_unfamiliar_rate(calibrator, request)


def with_unfamiliar_rate(calibrator: Calibrator, request: Request) -> Calibrator:
    if request.unfamiliar_rate is None:
        return calibrator
    return dataclasses.replace(calibrator, unfamiliar_rate=request.unfamiliar_rate)


def refuse_fitting(request: Request, *others: str) -> None:
    """There are no rows to fit on. `others` name what else the request would need them for."""
    if asked := [*(f"`{x}`" for x in _NEED_A_FIT.split() if getattr(request, x)), *others]:
        remedy = "Give `validation=FILE` or `split`"
        if request.load_calibrator:
            remedy += " in place of `load_calibrator`"
        raise InputError(f"{asked[0]} needs data to fit on. {remedy}.")


def _without_fitting(
    scored: Predictions, request: Request, prior: Prior | None, target: float | Json | None
) -> Fit:
    asked = ["Estimating `prior`"] if request.prior is not None and prior is None else []
    refuse_fitting(request, *asked, *(["`decision_threshold`"] if isinstance(target, dict) else []))
    assert not isinstance(target, dict)
    result, ordered = Fit(prior=prior), scored
    if request.load_calibrator:
        result.calibrator = calibrator = load(request, scored)
        overlap.require_fitted_elsewhere(calibrator, scored)
        ordered = analysis.in_calibrators_order(scored, calibrator)
        if prior and not priors.is_that_of(calibrator, prior, scored.class_names):
            result.caveat = "`prior` differs from the class frequencies that it was fitted for"
        if target not in (None, calibrator.decision_threshold):
            result.caveat = "`decision_threshold` changes the answers that it was fitted for"
    if target is not None:
        saved = result.rule.calibrator
        _require_every_class(request.replace(top_label=is_top_label(saved), prior=None), scored)
        positive = ordered.positive if saved.decision_threshold is None else saved.positive_class
        result.decision_threshold = (target, positive)
    return result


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


def _kind(request: Request, held_out: FittingData) -> str | None:
    """None stands for the default of `analysis.fit_calibrator`."""
    if request.calibrator or request.objective == "ece" or request.top_label:
        return request.calibrator
    # Bayes' rule for a new prior assumes that each class's mean probability is right.
    return "biased_temperature" if request.prior is not None else held_out.calibrator


def _calibrator(
    result: Fit,
    rows: Predictions,
    kind: str | None,
    held_out: FittingData,
    request: Request,
    settings: Settings,
) -> Calibrator:
    if kind == "auto":
        choice = analysis.choose_calibrator(rows, top_label=request.top_label, seed=settings.seed)
        result.record |= {"calibrator_nll": choice.nll, "calibrator_reason": choice.reason}
        return choice.calibrator
    is_the_runs_own = not (request.calibrator or request.objective or request.top_label)
    return analysis.fit_calibrator(
        rows,
        kind,
        objective=request.objective or held_out.objective,
        top_label=request.top_label,
        num_bins=(is_the_runs_own and held_out.num_bins) or settings.num_bins,
    )


def _decision_threshold(rows: Predictions, calibrator: Calibrator, target: Json) -> float:
    rows = priors.as_deployed(rows, calibrator)
    probs = analysis.calibrated_probs(rows, calibrator)[:, rows.positive]
    threshold = calibrators.fit_decision_threshold(
        probs, rows.labels == rows.positive, **target, weights=rows.weights
    )
    repeats = np.where(rows.counts < 2, 1, 2)  # a row with a weight of 2 ties with itself
    return ties.just_below(np.sort(probs.repeat(repeats)), threshold)
