"""Keeps the rows that are scored, and their clusters, out of what a calibrator is fitted on."""

import numpy as np

from calib_jax.audit import shared_rows
from calib_jax.calibrators import Calibrator
from calib_jax.errors import InputError
from calib_jax.predictions import pairing
from calib_jax.predictions.record import Predictions
from calib_jax.predictions.tables.spellings import name_key

_MOST_LEFT_OUT = 0.5  # with more, the wrong file was probably given
_NEGLIGIBLE = 0.02
_ROUNDING = 0.006  # of a confidence with two decimals
_STANDARD_ERRORS = 4


def without_scored_rows(fitted: Predictions, scored: Predictions) -> Predictions:
    """Leaves out the rows of `fitted` that `scored` has too. If most are shared, it refuses."""
    is_shared = _shared_by_id(fitted, scored)
    smaller = min(len(fitted.labels), len(scored.labels))
    if is_shared.any():
        fitted = _without(fitted, scored, is_shared.sum() / smaller, is_shared)
    # Rows may also have been numbered anew or renamed.
    overlap = shared_rows.between(fitted, scored)
    if overlap.is_shared is not None or overlap.fraction > _NEGLIGIBLE:
        fitted = _without(fitted, scored, *overlap)
    return _without_scored_clusters(fitted, scored)


def require_fitted_elsewhere(calibrator: Calibrator, scored: Predictions) -> None:
    digest = calibrator.fitted_rows_digest
    if digest and (fraction := shared_rows.fraction_in_digest(digest, scored)) > _NEGLIGIBLE:
        raise InputError(
            f"The calibrator was fitted on the very predictions that are scored: its data and "
            f"{scored.name} share about {fraction:.0%} of the smaller one's rows, which would "
            "flatter it. Score other data, or use `split` in place of `load_calibrator`."
        )


def _without(
    fitted: Predictions, scored: Predictions, fraction: float, is_shared: np.ndarray | None
) -> Predictions:
    if fraction > _MOST_LEFT_OUT or is_shared is None:
        remedy = "Give other data, or use evaluate's `split`."
        if fraction <= _MOST_LEFT_OUT:
            remedy += " If both files have a column of IDs, the shared rows are left out for you."
        raise InputError(
            f"{fitted.name} holds the very predictions that are scored: it and {scored.name} share "
            f"about {fraction:.0%} of the smaller one's rows, and a fit to those would flatter "
            f"them. {remedy}"
        )
    return fitted.take(~is_shared).with_warning(
        f"{fitted.name} and {scored.name} share {fraction:.0%} of the smaller one's rows. The "
        f"{is_shared.sum():,} that match are left out of the fit."
    )


def _shared_by_id(fitted: Predictions, scored: Predictions) -> np.ndarray:
    """Equal IDs count only if the rows agree, since each file may number its own from 0."""
    nothing = np.zeros(len(fitted.labels), bool)
    ids = pairing.comparable(pairing.ids_of(fitted), pairing.ids_of(scored))
    if ids is None:
        return nothing
    rows = ids[0].rows_in(ids[1])
    if not (is_shared := rows >= 0).any():
        return nothing
    a, b = fitted.take(is_shared), scored.take(rows[is_shared])
    if pairing.labels_differ(a, b).any():
        return nothing
    are_equal = np.allclose(a.sample.top.confidence, b.sample.top.confidence, 0, _ROUNDING)
    # Another checkpoint or other crops give the same examples other scores, but related ones.
    z_score = pairing.score_correlation(a, b) * np.sqrt(len(a.labels) - len(np.unique(a.labels)))
    return is_shared if are_equal or z_score > _STANDARD_ERRORS else nothing


def _without_scored_clusters(fitted: Predictions, scored: Predictions) -> Predictions:
    if not (fitted.clusters and scored.clusters):
        return fitted
    # Across two files, as within one, case and spacing don't make another cluster.
    our_keys, their_keys = (
        [name_key(x.names[code]) for code in np.unique(x.codes)]
        for x in (fitted.clusters, scored.clusters)
    )
    ours = pairing.Ids.of(fitted.clusters.column, np.array(our_keys, object))
    theirs = pairing.Ids.of(scored.clusters.column, np.array([*dict.fromkeys(their_keys)], object))
    shared = np.unique(fitted.clusters.codes)[ours.rows_in(theirs) >= 0]
    if not len(shared):
        return fitted
    finding = f"{fitted.name} and {scored.name} share {len(shared):,} values of {ours.column!r}."
    if ours.are_row_numbers and theirs.are_row_numbers:
        return fitted.with_warning(
            f"{finding} Both count them from the start, so they are taken to be different "
            "clusters. If they are the same, put the rows in one file and use `split`."
        )
    is_shared = np.isin(fitted.clusters.codes, shared)
    if is_shared.mean() > _MOST_LEFT_OUT:
        raise InputError(
            f"{finding} A fit to the clusters that are scored would flatter them. Put the rows in "
            "one file and use `split`, which keeps each cluster on one side. If they are "
            "different clusters, give them different names."
        )
    return fitted.take(~is_shared).with_warning(
        f"{finding} Their {is_shared.sum():,} rows are left out of the fit."
    )
