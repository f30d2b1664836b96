"""Tells from their scores alone whether two sets of predictions share rows.

Rounded or saturated scores often coincide by chance. But a chance pair of equal rows lies within
one file as readily as across the two, while a shared row always makes a pair across them. The test
counts the excess of such pairs. A copy may have been rounded, so it is made at several precisions.
"""

import base64
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from calib_jax.errors import InputError
from calib_jax.predictions.record import Predictions

_DIGEST_SIZE = 200  # hashes at each precision
_MAX_TIED_FRACTION = 0.01
_LOPSIDED_P_VALUE = 1e-6
_NUM_HASHES = 2**32
_SMALLEST_PROBABILITY = 1e-30  # above float32's least, so that a copy in it has the same logarithm


class Overlap(NamedTuple):
    """The rows that two sets of predictions share.

    Attributes:
      fraction: an estimate of their share of the smaller set.
      is_shared: the rows of the first set that match one of the second, or None if ties are common.
    """

    fraction: float
    is_shared: np.ndarray | None = None


class _Tally(NamedTuple):
    """How often each hash occurs, in increasing order of the hashes."""

    hashes: np.ndarray
    counts: np.ndarray


class _Excess(NamedTuple):
    """The excess of pairs across two sets, in standard errors and as a share of the smaller set."""

    z_score: float = 0.0
    fraction: float = 0.0

    @property
    def is_clear(self) -> bool:
        """Chance rarely pairs off nearly every row, so that needs less evidence: 9 rows, not 16."""
        return self.z_score >= (3 if self.fraction > 0.75 else 4)


def between(first: Predictions, second: Predictions) -> Overlap:
    ours, theirs = dict(_row_hashes(first)), dict(_row_hashes(second))
    views = [(ours[name], theirs[name]) for name in ours if name in theirs]
    tallies = [(_tally(a), _tally(b)) for a, b in views]
    if all(map(np.array_equal, *tallies[-1])) and all(map(np.array_equal, *tallies[0])):
        return Overlap(1.0)  # a plain copy, however small or tied
    tests = [_excess_pairs(a, b) for a, b in tallies]
    matches = [
        np.isin(a, b)
        for (a, b), (_, tally), test in zip(views, tallies, tests, strict=True)
        if test.is_clear and len(tally.hashes) >= (1 - _MAX_TIED_FRACTION) * len(b)
    ]
    return Overlap(_estimate(tests), np.any(matches, axis=0) if matches else None)


def digest(*fitted: Predictions) -> str:
    """A sample of the rows' hashes with their counts, which holds no ID, label or class."""
    parts, by_name = [], [dict(_row_hashes(predictions)) for predictions in fitted]
    for name in by_name[0]:
        hashes = np.concatenate([each[name] for each in by_name if name in each])
        sample = np.array(_tally(hashes), "<u4")[:, :_DIGEST_SIZE]
        parts.append(f"{name}:{base64.b64encode(sample.tobytes()).decode()}")
    return " ".join(parts)


def fraction_in_digest(text: str, predictions: Predictions) -> float:
    """As `between(...).fraction`, if only the first set's digest is at hand."""
    try:
        parts = dict(part.split(":") for part in text.split())
        stored = {
            name: _Tally(*np.frombuffer(base64.b64decode(x), "<u4").reshape(2, -1).astype(np.int64))
            for name, x in parts.items()
        }
    except (ValueError, AttributeError) as error:
        raise InputError(
            "The calibrator's fitted_rows_digest is damaged. Restore the file from a copy."
        ) from error
    tests, are_equal = [], []
    for name, hashes in _row_hashes(predictions):
        if name in stored:
            sample, tally = stored[name], _tally(hashes)
            if len(sample.hashes) == _DIGEST_SIZE:
                tally = _Tally(*(x[tally.hashes <= sample.hashes[-1]] for x in tally))
            are_equal.append(all(map(np.array_equal, sample, tally)))
            tests.append(_excess_pairs(sample, tally))
    if are_equal and are_equal[0] and are_equal[-1]:
        return 1.0
    return _estimate(tests)


def _estimate(tests: list[_Excess]) -> float:
    return max((test for test in tests if test.is_clear), default=_Excess()).fraction


def _row_hashes(predictions: Predictions) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each row's hash at each precision. Saved digests rely on these staying as they are.

    The label is left out, since a stratified split makes its counts more even than chance would.
    """
    top = predictions.sample.top
    for decimals in (2, 3, 5):
        yield f"confidence{decimals}", _hashed(top.correct, top.confidence[:, None], decimals)
    if predictions.form == "confidence":
        return
    largest = _largest_log_probabilities(predictions)
    # With two classes, the second largest probability would add nothing to the confidence.
    two = predictions.probs() if predictions.is_binary else np.exp(largest[:, :2])
    for decimals in (2, 3):
        yield f"probabilities{decimals}", _hashed(top.correct, two, decimals)
    # A sharp model's probabilities all round to 0 or 1, but their ratios still differ.
    for decimals in (1, 4):
        yield f"log_ratios{decimals}", _hashed(top.correct, np.diff(largest), decimals)


def _largest_log_probabilities(predictions: Predictions) -> np.ndarray:
    """`[N, 3]`, or `[N, 2]` with two classes, in decreasing order."""
    count = min(3, predictions.values.shape[1])
    largest = np.partition(predictions.values, -count, axis=1)[:, -count:]
    largest = np.sort(largest.astype(float), axis=1)[:, ::-1]
    if predictions.form == "logits":
        largest = np.exp(largest - largest[:, :1]) * predictions.sample.top.confidence[:, None]
    return np.log(np.maximum(largest, _SMALLEST_PROBABILITY))


def _hashed(correct: np.ndarray, values: np.ndarray, decimals: int) -> np.ndarray:
    # The offset keeps the boundaries away from round values, which float32 would move across them.
    cells = np.floor(values.astype(float) * 10**decimals + 0.5123).astype(np.int64)
    state = correct.astype(np.uint64)
    for column in cells.T.astype(np.uint64):
        for word in (np.uint64(1), column):
            state = (state + word) * np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(29)
    return (state % np.uint64(_NUM_HASHES)).astype(np.int64)


def _tally(hashes: np.ndarray) -> _Tally:
    return _Tally(*np.unique(hashes, return_counts=True))


def _excess_pairs(first: _Tally, second: _Tally) -> _Excess:
    hashes = np.union1d(first.hashes, second.hashes)
    a, b = np.zeros((2, len(hashes)))
    a[np.searchsorted(hashes, first.hashes)] = first.counts
    b[np.searchsorted(hashes, second.hashes)] = second.counts
    if not (a.any() and b.any()):
        return _Excess()
    # A value that is far more common in one set, as under a shift, would hide the others' excess.
    share = a.sum() / (a.sum() + b.sum())
    totals = (a + b).astype(int)
    tails = special.bdtr(a, totals, share), special.bdtr(b, totals, 1 - share)
    is_even = np.minimum(*tails) > _LOPSIDED_P_VALUE
    a, b = a[is_even], b[is_even]
    if not (a.any() and b.any()):
        return _Excess()
    size, ratio = a + b, b.sum() / a.sum()
    # If the sets are independent samples, its mean is at most 0 and its variance is the number of
    # pairs. Each shared row adds 1.
    excess = a * b - a * (a - 1) * ratio / 2 - b * (b - 1) / ratio / 2
    weights = 1 / np.maximum(size - 1, 1)
    noise = np.sqrt(np.sum(weights**2 * size * (size - 1) / 2))
    total = weights @ excess
    return _Excess(total / max(noise, 1), min(1.0, total / (weights @ (a if ratio > 1 else b))))
