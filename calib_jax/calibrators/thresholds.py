"""Chooses the probability from which a classifier of two classes calls a row positive."""

from collections.abc import Sequence

import numpy as np

from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, ratio, widen
from calib_jax.metrics.classwise import positive_rows


def fit_decision_threshold(
    probs: Array,
    labels: Array,
    *,
    sensitivity: float | None = None,
    specificity: float | None = None,
    precision: float | None = None,
    costs: Sequence[float] | None = None,
    weights: Array | None = None,
) -> float:
    """Finds the best threshold that meets a target on held-out rows. Pass exactly one target.

    New data will miss the target about half of the time, by its sampling noise.

    Args:
      probs: `[N]` probabilities of class 1, or `[N, 2]` probabilities of both classes.
      labels: `[N]` labels, each 0 or 1.
      sensitivity: the highest threshold with at least this sensitivity is chosen.
      specificity: the lowest threshold with at least this specificity is chosen.
      precision: the lowest threshold with at least this precision is chosen.
      costs: the costs of a false positive and of a false negative, whose total is minimised.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      The threshold. A row is called positive if its probability is at least this.

    Raises:
      InputError: if no threshold meets the target, or if a class has no rows.

    Example:
      >>> fit_decision_threshold([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1], sensitivity=0.9)
      0.35
    """
    given = {"sensitivity": sensitivity, "specificity": specificity, "precision": precision}
    targets = {name: value for name, value in given.items() if value is not None}
    if len(targets) + (costs is not None) != 1:
        raise InputError("Pass exactly one of sensitivity, specificity, precision and costs.")
    rows = positive_rows(probs, labels, None, weights)
    probability, is_positive, counts = (x[rows.mask] for x in (*rows.values, rows.counts))
    if is_positive.all() or not is_positive.any():
        raise InputError("Choosing a decision threshold needs examples of both classes.")
    thresholds, level = np.unique(np.minimum(widen(probability), 1), return_inverse=True)
    hits, alarms = (
        np.cumsum(np.bincount(level, counts * x)[::-1])[::-1] for x in (is_positive, ~is_positive)
    )
    if costs is not None:
        if len(costs) != 2:
            raise InputError(
                "costs must be two numbers: a false positive's and a false negative's."
            )
        for cost in costs:
            checks.number("A cost", cost, above=0)
        totals = costs[0] * alarms + costs[1] * (hits[0] - hits)
        is_best_to_call_none = thresholds[-1] < 1 and costs[1] * hits[0] < totals.min()
        return 1.0 if is_best_to_call_none else float(thresholds[totals.argmin()])
    ((name, target),) = targets.items()
    checks.number(name, target, above=0, at_most=1)
    rates = {
        "sensitivity": hits / hits[0],
        "specificity": 1 - alarms / alarms[0],
        "precision": ratio(hits, hits + alarms),
    }[name]
    if not (is_met := rates >= target - 1e-12).any():
        raise InputError(
            f"No threshold reaches a {name} of {target} on the held-out rows. The highest is "
            f"{rates.max():.4g}."
        )
    return float(thresholds[is_met][-1 if name == "sensitivity" else 0])
