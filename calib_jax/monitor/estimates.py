"""Estimates the accuracy of rows that have no labels, from their calibrated confidence."""

import numpy as np

from calib_jax.metrics import ties


def chance_of_being_right(
    confidence: np.ndarray, reference: np.ndarray, is_right: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """`[N]` numbers whose mean estimates the accuracy. On the reference itself, it is exact.

    The mean confidence tends to be too high under a shift, and ATC too low, so they are averaged.
    """
    accuracy = np.average(is_right, weights=weights)
    shifted = confidence + (accuracy - np.average(reference, weights=weights))
    shifted += _thresholded(confidence, reference, weights, accuracy)
    return shifted / 2


def _thresholded(
    confidence: np.ndarray, reference: np.ndarray, weights: np.ndarray, accuracy: float
) -> np.ndarray:
    """Average thresholded confidence (Garg et al., 2022). A tie counts in part."""
    threshold = np.quantile(reference, 1 - accuracy, weights=weights, method="inverted_cdf")
    above, at_least = (
        np.average(compare(reference, threshold), weights=weights)
        for compare in (ties.is_above, ties.is_at_least)
    )
    part = (accuracy - above) / (at_least - above)
    return np.where(
        ties.is_above(confidence, threshold), 1, part * ties.is_at_least(confidence, threshold)
    )
