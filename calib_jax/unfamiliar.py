"""Scores how unlike the training data an input is, from a network's features. It needs NumPy alone.

A higher score is less familiar. Features are scaled to length 1 first, as Mueller and Hein (2025)
recommend for the Mahalanobis distance.
"""

import dataclasses
import io
import math
import zipfile
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from calib_jax._utils import checks, storage
from calib_jax._utils.records import Record
from calib_jax.errors import InputError

__all__ = ["Detector", "fit", "fit_in_chunks", "knn_scores"]

DEFAULT_RATE = 0.05
_FORMAT_VERSION = 1
_VALUES_AT_ONCE = 2**22
_SMALLEST_VARIANCE = 1e-12
# Scores this close count as equal, so that another runtime's rounding changes no p-value of an
# image that was itself held out.
_TIE = 1e-3


@dataclasses.dataclass(frozen=True, eq=False)
class Detector(Record):
    """The Mahalanobis score, as `fit` returns it. It holds no single example's features.

    Attributes:
      means: `[K, D]`, each class's mean unit feature vector.
      whitening: `[D, D]`, a matrix W such that W W' is the inverse of their shared covariance.
      held_out_scores: the sorted scores of familiar examples that it wasn't fitted on.
    """

    means: np.ndarray
    whitening: np.ndarray
    held_out_scores: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))

    def scores(self, features: Any) -> np.ndarray:
        """Computes the squared Mahalanobis distance to the nearest class's mean.

        Args:
          features: `[N, D]`. A row that isn't finite gets an infinite score.

        Returns:
          `[N]` scores.
        """
        features, centre = _checked(features), self.means.mean(axis=0)
        if features.shape[1] != len(centre):
            raise InputError(
                f"The detector was fitted on {len(centre)} features, got {features.shape[1]}."
            )
        means, scores = (self.means - centre) @ self.whitening, np.empty(len(features))
        for rows in _blocks(len(features), max(means.shape)):
            with np.errstate(invalid="ignore"):
                whitened = (_unit(features[rows]) - centre) @ self.whitening
            scores[rows] = _squared_distances(whitened, means).min(axis=1)
        return np.where(np.isnan(scores), np.inf, scores)

    def with_held_out(self, features: Any) -> Self:
        """Sets what `p_values` compares with.

        Args:
          features: `[N, D]`, of independent familiar examples that training never saw.

        Returns:
          A copy that has their scores.
        """
        return self.replace(held_out_scores=np.sort(self.scores(features)))

    def p_values(self, features: Any) -> np.ndarray:
        """Ranks each example among the held-out ones (Bates et al., 2023).

        Flagging those whose p-value is at most a rate wrongly flags at most that fraction of
        familiar examples, on average. It flags none with under 1 / rate - 1 held-out examples.

        Args:
          features: `[N, D]`.

        Returns:
          `[N]` p-values: (1 + the number of held-out scores at least as high) / (their number + 1).
        """
        size = len(self.held_out_scores)
        num_lower = np.searchsorted(self.held_out_scores, self.scores(features) * (1 - _TIE))
        return (1 + size - num_lower) / (size + 1)


def fit(features: Any, labels: Any) -> Detector:
    """Fits each class's mean, and one covariance that is shrunk by Ledoit and Wolf's rule.

    Args:
      features: `[N, D]`, of the training examples in evaluation mode, without augmentation.
      labels: `[N]` classes, of any type.

    Returns:
      A `Detector`.

    Example:
      >>> features = np.random.default_rng(0).normal([9, 0, 0], 1, (200, 3))
      >>> detector = fit(features[:100], np.zeros(100)).with_held_out(features[100:199])
      >>> (detector.p_values([[9, 0, 0], [0, 9, 0]]) <= 0.05).tolist()
      [False, True]
    """
    return fit_in_chunks([(features, labels)])


def fit_in_chunks(chunks: Iterable[tuple[Any, Any]], *, min_class_size: int = 1) -> Detector:
    """As `fit`, in one pass that never holds all the features.

    Beyond 4 million values, the amount of shrinkage is estimated from evenly spaced rows.

    Args:
      chunks: pairs of features and labels.
      min_class_size: smaller classes get no mean. That of one example is its own features.

    Returns:
      A `Detector`.
    """
    moments = _Moments()
    for features, labels in chunks:
        features, labels = _checked(features), np.asarray(labels)
        if labels.shape != features.shape[:1] or not np.isfinite(features).all():
            raise InputError("To fit on, features must be finite, with one label for each row.")
        for rows in _blocks(*features.shape):
            moments.add(_unit(features[rows]), labels[rows])
    kept = [label for label, count in moments.counts.items() if count >= min_class_size]
    if not kept:
        raise InputError(f"There is no class with at least {min_class_size} examples to fit on.")
    lower = np.linalg.cholesky(moments.shrunk_covariance())
    return Detector(moments.means(kept), np.linalg.inv(lower).T)


def knn_scores(features: Any, training_chunks: Iterable[Any], *, k: int = 1) -> np.ndarray:
    """Computes the distance to the k-th nearest training example (Sun et al., 2022).

    Args:
      features: `[N, D]`.
      training_chunks: arrays of training features, each `[M, D]`, which are read one at a time.
      k: with fewer training examples, the farthest one counts.

    Returns:
      `[N]` distances between unit vectors.
    """
    checks.integer("k", k, at_least=1)
    queries = _unit(_checked(features))
    nearest = np.empty((len(queries), 0))
    for chunk in map(_checked, training_chunks):
        for rows in _blocks(len(chunk), len(queries)):
            nearest = np.hstack([nearest, _squared_distances(queries, _unit(chunk[rows]))])
            if nearest.shape[1] > k:
                nearest = np.partition(nearest, k - 1, axis=1)[:, :k]
    return np.sqrt(nearest.max(axis=1))


def rows_needed(rate: float) -> int:
    """The fewest held-out examples with which a p-value can be as low as `rate`."""
    return math.ceil(round(1 / rate, 9)) - 1


def encode(detector: Detector, **others: np.ndarray) -> bytes:
    arrays: Any = {name: getattr(detector, name).astype("f4") for name in ("means", "whitening")}
    arrays |= {"held_out_scores": detector.held_out_scores, **others}
    np.savez(content := io.BytesIO(), format_version=_FORMAT_VERSION, **arrays)
    return content.getvalue()


def decode(content: bytes, path: Any) -> tuple[Detector, dict[str, np.ndarray]]:
    """The inverse of `encode`."""
    try:
        arrays = dict(np.load(io.BytesIO(content)))
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    storage.check_version(
        np.asarray(arrays.pop("format_version", None)).item(), path, _FORMAT_VERSION
    )
    names = [field.name for field in dataclasses.fields(Detector)]
    storage.require_keys(arrays, names, path)
    return Detector(*(arrays.pop(name).astype(float) for name in names)), arrays


class _Moments:
    """Sums over the rows so far, and every `_stride`-th row for Ledoit and Wolf's fourth moment."""

    def __init__(self) -> None:
        self.counts, self._sums = dict[Any, int](), dict[Any, np.ndarray]()
        self._products: Any = 0.0
        self._sample: list[tuple[np.ndarray, Any]] = []
        self._size, self._stride = 0, 1

    def add(self, rows: np.ndarray, labels: np.ndarray) -> None:
        if self._size and rows.shape[1] != len(self._products):
            raise InputError("Every chunk must have the same number of features.")
        self._products += rows.T @ rows
        for row, label in zip(rows, labels.tolist(), strict=True):
            self.counts[label] = self.counts.get(label, 0) + 1
            self._sums[label] = self._sums.get(label, 0) + row
            if self._size % self._stride == 0:
                self._sample.append((row.copy(), label))
            self._size += 1
        while len(self._sample) > max(1, _VALUES_AT_ONCE // rows.shape[1]):
            self._sample, self._stride = self._sample[::2], 2 * self._stride

    def means(self, labels: Iterable[Any]) -> np.ndarray:
        return np.array([self._sums[label] / self.counts[label] for label in labels])

    def shrunk_covariance(self) -> np.ndarray:
        means, counts = self.means(self.counts), np.array(list(self.counts.values()))
        covariance = (self._products - (means.T * counts) @ means) / self._size
        rows, labels = zip(*self._sample, strict=True)
        fourth_moment = np.mean(_squared_lengths(np.array(rows) - self.means(labels)) ** 2)
        variance, squares = np.trace(covariance) / len(covariance), np.vdot(covariance, covariance)
        noise, distance = (
            (fourth_moment - squares) / self._size,
            squares - len(covariance) * variance**2,
        )
        shrinkage = np.clip(noise / distance, 0, 1) if distance > 0 else 1.0
        covariance *= 1 - shrinkage
        covariance[np.diag_indices_from(covariance)] += max(
            shrinkage * variance, _SMALLEST_VARIANCE
        )
        return covariance


def _checked(features: Any) -> np.ndarray:
    features = np.asarray(features)
    if features.ndim != 2 or not features.shape[1] or features.dtype.kind in "OSU":
        raise InputError(f"features must be numbers of shape [N, D], got {features.shape}.")
    return features


def _unit(features: np.ndarray) -> np.ndarray:
    features = features.astype(float)
    lengths = np.linalg.norm(features, axis=1, keepdims=True)
    return features / np.where(lengths > 0, lengths, 1)


def _blocks(size: int, width: int) -> list[slice]:
    step = max(1, _VALUES_AT_ONCE // max(width, 1))
    return [slice(start, start + step) for start in range(0, size, step)]


def _squared_lengths(rows: np.ndarray) -> np.ndarray:
    return np.einsum("nd,nd->n", rows, rows)


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(_squared_lengths(a)[:, None] - 2 * a @ b.T + _squared_lengths(b), 0)
