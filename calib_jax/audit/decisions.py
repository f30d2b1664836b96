"""Reads `decision_threshold`, and measures the decisions of a classifier of two classes."""

import re
from typing import Any

import numpy as np

from calib_jax._utils import checks
from calib_jax._utils.storage import Json
from calib_jax.audit import analysis
from calib_jax.audit.request import number_or_percentage
from calib_jax.errors import InputError
from calib_jax.metrics.statistics.dependence import Design
from calib_jax.metrics.statistics.standard_errors import proportion
from calib_jax.predictions.record import Predictions

RATES = ("sensitivity", "specificity", "precision")
_SYNONYMS = {"recall": "sensitivity", "ppv": "precision", "cost": "costs"}


def parse(value: Any) -> float | Json:
    """Returns a fixed threshold, or the keyword of `fit_decision_threshold` with its value."""
    name, _, text = str(value).lower().replace(" ", "").rpartition("=")
    name = _SYNONYMS.get(name, name)
    try:
        numbers = list(map(number_or_percentage, re.split("[,:]", text)))
    except ValueError:
        numbers = []
    if name not in ("", "costs", *RATES) or len(numbers) != (2 if name == "costs" else 1):
        raise InputError(
            f"`decision_threshold` can't be {value!r}. Give a probability such as 0.3; a target "
            "such as sensitivity=0.95, specificity=0.9 or precision=0.8; or the costs of a false "
            "positive and of a false negative, as in costs=1,20."
        )
    if name != "costs":
        checks.number("`decision_threshold`", numbers[0], at_least=0, at_most=1)
    return {name: numbers if name == "costs" else numbers[0]} if name else numbers[0]


def measure(
    predictions: Predictions, is_called: np.ndarray, level: float, whole: Predictions | None = None
) -> Json:
    """`whole` is all the rows, if these are one group of them."""
    design = analysis.sample_of(predictions, whole).design
    is_positive, record = predictions.labels == predictions.positive, dict[str, Any]()
    for name, among in zip(RATES, (is_positive, ~is_positive, is_called), strict=True):
        # Only the precision mixes the classes, and so depends on how each is weighted.
        class_weight = design.class_weight if name == "precision" else 0.0
        rows = Design(design.weights * among, design.clusters, class_weight)
        rate = proportion(is_called == is_positive, rows, level)
        record |= {name: rate.estimate, f"{name}_interval": [rate.low, rate.high]}
    return record
