"""Finds the predictions that a calibrator is fitted on."""

from collections.abc import Sequence

import numpy as np

from calib_jax._utils.stratification import stratified_order
from calib_jax._utils.text import notify
from calib_jax.audit import overlap, readers
from calib_jax.audit.readers import FittingData, Source
from calib_jax.audit.request import Request
from calib_jax.errors import InputError
from calib_jax.predictions.pairing import ensemble
from calib_jax.predictions.readers import plausibility
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.record import Predictions


def split(predictions: Predictions, fraction: float, seed: int) -> tuple[Predictions, FittingData]:
    """Returns the rows to score, and the `fraction` of each class to fit on."""
    return separated(predictions, *split_rows(predictions, fraction, seed))


def separated(
    predictions: Predictions, fitted: np.ndarray, scored: np.ndarray
) -> tuple[Predictions, FittingData]:
    if not (len(fitted) and len(scored)):
        raise InputError(
            f"`split` of {len(predictions.labels):,} rows leaves one of the two parts empty."
        )
    held_out = predictions.take(fitted).replace(name=f"a separate part of {predictions.name}")
    return predictions.take(scored), FittingData(held_out)


def split_rows(
    predictions: Predictions, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `fraction` of each class's rows, and the rest. A cluster stays on one side."""
    is_first = positions(predictions, seed) <= round(fraction * len(predictions.labels))
    return np.flatnonzero(is_first), np.flatnonzero(~is_first)


def positions(predictions: Predictions, seed: int) -> np.ndarray:
    """Places the rows at random between 0 and N, so that any range has the classes in proportion.

    A cluster's rows all get the position of its middle.
    """
    clusters = predictions.sample.clusters if predictions.clusters else None
    if clusters is None:
        return np.argsort(stratified_order(predictions.labels, seed)) + 0.5
    # A cluster counts as its rarest class, which is the hardest to share out fairly.
    rarity = np.argsort(np.argsort(np.bincount(predictions.labels), kind="stable"))
    rarest, sizes = np.full(clusters.max() + 1, len(rarity)), np.bincount(clusters)
    np.minimum.at(rarest, clusters, rarity[predictions.labels])
    order = stratified_order(rarest, seed, sizes)
    return (np.cumsum(sizes[order]) - sizes[order] / 2)[np.argsort(order)][clusters]


def nothing(scored: Predictions, request: Request) -> FittingData | None:
    """A run without held-out rows gets no calibrator, but its test rows can lend a guarantee."""
    others = (request.objective, request.prior, request.decision_threshold)
    needs_rows = request.calibrator not in (None, "none") or any(x is not None for x in others)
    if needs_rows or request.top_label or not (request.target_risk or request.set_coverage):
        return None
    return FittingData(scored.take(slice(0)), unseen=False, calibrator="none")


def read(
    predictions: Predictions,
    sources: Sequence[Source],
    validation: Sequence[Source],
    request: Request,
    options: ReadOptions,
    among: Sequence[Source] = (),
) -> tuple[FittingData | None, list[str]]:
    """The validation files' predictions, or else the runs' own, and any warnings about them.

    `among` is any other files that the same `options` describe.
    """
    if request.load_calibrator:
        return None, []
    if not (validation or all(map(readers.is_run, sources))):
        if any(map(readers.is_run, sources)):
            notify(
                "No calibrator is fitted, because only some of the members are runs. Give "
                "`validation` for each, or `split`."
            )
        return None, []
    options, places = options.replace(labels=request.validation_labels), validation or sources
    among = [*among, *sources, *places]
    members = [x for place in places if (x := readers.read_held_out(place, options, among))]
    if len(members) < len(places):
        if validation:
            raise InputError("A run given as `validation` has no validation or calibration split.")
        return nothing(predictions, request), []
    fitted = ensemble([member.predictions for member in members])
    if predictions.form != "confidence":
        fitted = fitted.in_class_order(predictions.class_names, predictions.name)
        fitted = fitted.replace(positive=predictions.positive)
    if validation:  # a run's own splits are separate by construction
        fitted = overlap.without_scored_rows(fitted, predictions)
    warnings = list(plausibility.warnings_about(fitted))
    is_unseen = all(member.unseen for member in members)
    fitted = fitted.without_weightless_rows()
    return members[0]._replace(predictions=fitted, unseen=is_unseen), warnings
