"""Measures how well confidence ranks correct predictions above wrong ones."""

import numpy as np

from calib_jax.metrics.arrays import Array, digamma, namespace, ratio, widen
from calib_jax.metrics.bins import sort_averaging_ties

_NEARLY_ONE = 1 - 1e-4


def sort_keys(probs: Array, column: int | None = None) -> Array:
    """`[N]` keys that order the rows by one column of `[N, K]` probabilities, or by the top one.

    Probabilities near 1 tie once they are rounded to a float, but the other classes' don't. So
    there the key comes from the sum of the others.
    """
    xp, probs = namespace(probs), widen(probs)
    chosen = probs.max(axis=1) if column is None else probs[:, column]
    others = xp.where(probs < _NEARLY_ONE, probs, 0).sum(axis=1)
    beyond_one = 1 - xp.log(xp.clip(others, xp.finfo(probs.dtype).tiny, 1))
    return xp.where(chosen < _NEARLY_ONE, chosen, beyond_one)


def log_odds(logits: np.ndarray, column: int | None = None) -> np.ndarray:
    """The `[N]` log-odds of one class, or of the top one, which don't tie as probabilities do."""
    from scipy import special

    others, rows = logits.astype(np.float64), np.arange(len(logits))
    columns = others.argmax(axis=1) if column is None else column
    chosen = others[rows, columns]
    others[rows, columns] = -np.inf
    # Finite, because masked rows are sorted as infinity.
    return np.nan_to_num(chosen - special.logsumexp(others, axis=1))


def auroc(confidence: Array, correct: Array, counts: Array) -> Array:
    xp = namespace(confidence)
    _, right, counts = sort_averaging_ties(confidence, correct, counts)
    right, wrong = right * counts, (1 - right) * counts
    wrong_below = xp.cumsum(wrong) - wrong / 2
    return ratio((right * wrong_below).sum(), right.sum() * wrong.sum())


def aurc(confidence: Array, correct: Array, counts: Array) -> Array:
    xp = namespace(confidence)
    error_rate, counts = _most_confident_first(confidence, correct, counts)
    errors, accepted = xp.cumsum(error_rate * counts), xp.cumsum(counts)
    if counts.dtype == bool:
        return ratio(ratio(errors, accepted, empty=0).sum(), counts.sum())
    # The risk summed over a row's copies, with the sum of 1 / k as a difference of digammas.
    harmonic = digamma(accepted + 1) - digamma(accepted - counts + 1)
    risks = error_rate * counts + (errors - error_rate * accepted) * harmonic
    return ratio(risks.sum(), counts.sum())


def augrc(confidence: Array, correct: Array, counts: Array) -> Array:
    error_rate, counts = _most_confident_first(confidence, correct, counts)
    shares = ratio(counts, counts.sum(), empty=0)
    errors = error_rate * shares
    return ((namespace(errors).cumsum(errors) - errors / 2) * shares).sum()


def average_precision(scores: Array, is_positive: Array, counts: Array) -> Array:
    xp = namespace(scores)
    positives = is_positive * counts
    precision = ratio(sum_at_or_above(scores, positives), sum_at_or_above(scores, counts), 0)
    return ratio(xp.sum(precision * positives), positives.sum())


def sum_at_or_above(scores: Array, values: Array) -> Array:
    """For each row, sums `values` over the rows whose score is at least its own."""
    xp = namespace(scores)
    keys = -widen(scores)
    order = xp.argsort(keys)
    in_order = xp.cumsum(values[order])[xp.searchsorted(keys[order], keys[order], "right") - 1]
    if xp is not np:
        return xp.zeros_like(in_order).at[order].set(in_order)
    sums = np.empty_like(in_order)
    sums[order] = in_order
    return sums


def _most_confident_first(confidence: Array, correct: Array, counts: Array) -> tuple[Array, Array]:
    _, right, counts = sort_averaging_ties(confidence, correct, counts)
    return 1 - right[::-1], counts[::-1]
