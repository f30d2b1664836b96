"""Prediction sets that hold the true class at a chosen rate (split conformal prediction).

The rate holds on average over new examples that are drawn like those the threshold was fitted on.
Those rows must not have been used for training, or for fitting a calibrator. This runs in NumPy.
"""

import dataclasses
import math
import warnings
import zlib
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from calib_jax._utils import checks
from calib_jax.errors import InputError
from calib_jax.metrics import ties
from calib_jax.metrics.arrays import Array, row_blocks, widen
from calib_jax.metrics.rows import as_floats, checked_probabilities, only_labels, pick, read

__all__ = ["PredictionSets", "fit", "rows_needed"]

SCORES = ("lac", "aps", "raps")
_TUNING_FRACTION = 0.3
_WAVES_PER_LOG_ODDS, _MOST_TIED = 37.1, 0.01
_PENALTIES = (0.001, 0.01, 0.1, 0.2, 0.5)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictionSets:
    """A fitted rule that turns probabilities into sets of classes, as returned by `fit`.

    Attributes:
      thresholds: one for all classes, or one for each. A class is in a row's set if its score is at
        most its threshold. None means that there were too few rows, so the class is in every set.
      num_rows: the number of rows that each threshold was fitted on.
      num_classes: the number of classes.
      coverage, score, randomized, include_top, seed: as they were given to `fit`.
      draws_from_values: whether rows differ enough for their probabilities to stand in for IDs.
      penalty, free_ranks: RAPS adds `penalty` to a score for each rank beyond `free_ranks`.
    """

    thresholds: tuple[float | None, ...]
    num_rows: tuple[int, ...]
    num_classes: int
    coverage: float
    score: str = "lac"
    randomized: bool = True
    include_top: bool = False
    seed: int = 0
    penalty: float = 0.0
    free_ranks: int = 0
    draws_from_values: bool = False

    def __post_init__(self) -> None:
        checks.number("coverage", self.coverage, above=0, below=1)
        checks.choice("score", self.score, SCORES)
        checks.integer("num_classes", self.num_classes, at_least=2)
        checks.integer("seed", self.seed, at_least=0, below=2**32)
        checks.number("penalty", self.penalty, at_least=0)
        checks.integer("free_ranks", self.free_ranks, at_least=0)
        checks.boolean("randomized", self.randomized)
        checks.boolean("include_top", self.include_top)
        checks.boolean("draws_from_values", self.draws_from_values)
        if {len(self.thresholds), len(self.num_rows)} not in ({1}, {self.num_classes}):
            raise InputError("thresholds and num_rows must have one entry, or one for each class.")
        for threshold in self.thresholds:
            checks.number("A threshold", 0 if threshold is None else threshold)

    @property
    def per_class(self) -> bool:
        """Whether each class has a threshold, and so a guarantee, of its own."""
        return len(self.thresholds) > 1

    @property
    def is_random(self) -> bool:
        return self.randomized and self.score != "lac"

    def sets(self, probs: Array, *, ids: Any = None) -> np.ndarray:
        """Computes the prediction sets.

        Args:
          probs: `[N, K]` probabilities, from the model and calibrator that `fit` was given.
          ids: optional `[N]` identifiers, from which APS and RAPS take each row's random draw.

        Returns:
          `[N, K]` booleans, true where a class is in a row's set. A set can be empty.
        """
        probs = checked_probabilities(probs)
        if ids is None and not self.draws_from_values:
            return self.largest_sets(probs)
        return self._sets(probs, _hash_ids(ids, len(probs)))

    def largest_sets(self, probs: np.ndarray) -> np.ndarray:
        return self._sets(probs, None, draw=0.0)

    def _sets(
        self, probs: np.ndarray, keys: np.ndarray | None, draw: float | None = None
    ) -> np.ndarray:
        if probs.shape[1] != self.num_classes:
            raise InputError(
                f"These sets were fitted on {self.num_classes} classes, but the predictions have "
                f"{probs.shape[1]}."
            )
        thresholds = np.array([np.inf if x is None else x for x in self.thresholds], float)
        thresholds += ties.tolerance(thresholds)
        members = np.empty(probs.shape, bool)
        for rows, block, draws in self._blocks(probs, keys, draw):
            members[rows] = self._members(block, draws, thresholds)
        if self.include_top:
            members[np.arange(len(probs)), probs.argmax(axis=1)] = True
        return members

    def _blocks(
        self, probs: np.ndarray, keys: np.ndarray | None, draw: float | None = None
    ) -> Iterator[tuple[slice, np.ndarray, Any]]:
        """Yields a slice of rows, their float64 probabilities, and u (1 unless randomised)."""
        for rows in row_blocks(probs):
            draws: Any = draw if self.is_random else 1.0
            if draws is None:
                draws = (
                    _draws_from_values(probs[rows], self.seed)
                    if keys is None
                    else _uniform(keys[rows], self.seed)
                )
            yield rows, widen(probs[rows]), draws

    def _members(self, probs: np.ndarray, draws: Any, thresholds: np.ndarray) -> np.ndarray:
        if self.score == "lac":
            return 1 - probs <= thresholds
        if self.per_class:
            order, scores = np.argsort(-probs, axis=1, kind="stable"), np.empty(probs.shape)
            by_rank = self._scores_by_rank(np.take_along_axis(probs, order, axis=1), draws)
            np.put_along_axis(scores, order, by_rank, axis=1)
            return scores <= thresholds
        # Scores rise with rank, so a set is the top classes. Sorting values is faster than argsort.
        descending = np.sort(probs, axis=1)[:, ::-1]
        sizes = np.count_nonzero(self._scores_by_rank(descending, draws) <= thresholds, axis=1)
        lowest = np.where(sizes > 0, pick(descending, sizes - 1), np.inf)[:, None]
        members = probs >= lowest
        if (surplus := np.count_nonzero(members, axis=1) - sizes).any():
            is_tied = probs == lowest
            from_last = np.cumsum(is_tied[:, ::-1], axis=1)[:, ::-1]
            members &= ~(is_tied & (from_last <= surplus[:, None]))
        return members

    def _label_scores(
        self, probs: np.ndarray, labels: np.ndarray, keys: np.ndarray | None
    ) -> np.ndarray:
        """The true classes' scores, by the same arithmetic as `sets`, so that ties stay ties."""
        if self.score == "lac":
            return 1 - widen(pick(probs, labels))
        scores = np.empty(len(probs))
        for rows, block, draws in self._blocks(probs, keys):
            by_rank = self._scores_by_rank(np.sort(block, axis=1)[:, ::-1], draws)
            scores[rows] = pick(by_rank, _ranks(block, labels[rows]))
        return scores

    def _scores_by_rank(self, descending: np.ndarray, draws: Any) -> np.ndarray:
        scores = descending * draws
        scores[:, 1:] += np.cumsum(descending[:, :-1], axis=1)
        # An impossible class would otherwise tie with the last possible one, and fill the set.
        scores += descending == 0
        if self.penalty:
            scores += self.penalty * np.maximum(
                np.arange(self.num_classes) + 1 - self.free_ranks, 0
            )
        return scores


def fit(
    probs: Array,
    labels: Array,
    *,
    coverage: float = 0.9,
    score: str = "lac",
    per_class: bool = False,
    randomized: bool = True,
    include_top: bool = False,
    ids: Any = None,
    seed: int = 0,
) -> PredictionSets:
    """Fits the threshold at which sets hold the true class at the rate `coverage`.

    Of n rows' scores, the threshold is the k-th smallest, with `k = ceil((n + 1) * coverage)`. The
    expected coverage is then `k / (n + 1)`. If other scores tie with that one, it is more, and the
    threshold lies just above them. With too few rows, every set holds every class, and a warning
    says so.

    Args:
      probs: `[N, K]` probabilities of held-out examples.
      labels: `[N]` integer classes.
      coverage: the rate to guarantee.
      score: "lac" gives the smallest sets on average. "aps" gives larger ones, whose coverage is
        more even between easy and hard examples. "raps" is APS with a penalty on long sets, which
        it tunes on a separate 30% of the rows.
      per_class: whether to guarantee the rate for each true class, with a threshold for each. That
        guarantee survives a change in the classes' frequencies.
      randomized: whether APS and RAPS include the last class at random, which makes the coverage
        exact. A row's draw depends only on `seed` and its ID, or else its probabilities. If many
        rows have equal probabilities, one without an ID gets the largest set of any draw.
      include_top: whether to add the most probable class to every set, so that none is empty.
      ids: optional `[N]` identifiers, which give identical rows different draws.
      seed: the seed of those draws, and of RAPS's split.

    Returns:
      A `PredictionSets`, whose `sets(probs)` is a boolean `[N, K]` array.

    Example:
      >>> probs = [[0.9, 0.1, 0.0], [0.6, 0.3, 0.1], [0.5, 0.3, 0.2]]
      >>> fit(probs, [0, 1, 0], coverage=0.75).sets([[0.45, 0.35, 0.2]]).tolist()
      [[True, True, False]]
    """
    checks.boolean("per_class", per_class)
    (labels,) = read(only_labels, "probs", probs, labels, None).values
    probs, keys = np.asarray(as_floats(probs)), _hash_ids(ids, len(labels))
    rule = PredictionSets(
        thresholds=(None,),
        num_rows=(0,),
        num_classes=probs.shape[1],
        coverage=coverage,
        score=score,
        randomized=randomized,
        include_top=include_top,
        seed=seed,
    )
    rule = dataclasses.replace(rule, coverage=float(_exact(coverage)))
    if rule.is_random:
        draws = np.concatenate([_draws_from_values(probs[x], seed) for x in row_blocks(probs)])
        if len(np.unique(draws)) >= (1 - _MOST_TIED) * len(draws):
            rule = dataclasses.replace(rule, draws_from_values=True)
        elif keys is None:
            keys = np.arange(len(labels), dtype=np.uint64)
    if score == "raps":
        order = np.random.default_rng(seed).permutation(len(labels))
        tuning, kept = np.split(order, [int(_TUNING_FRACTION * len(labels))])
        rule = _tuned(rule, probs[tuning], labels[tuning]) if len(tuning) else rule
        probs, labels, keys = probs[kept], labels[kept], None if keys is None else keys[kept]
    parts = [rule._label_scores(probs, labels, keys)]
    if per_class:
        ends = np.cumsum(np.bincount(labels, minlength=rule.num_classes))
        parts = np.split(parts[0][np.argsort(labels)], ends[:-1])
    thresholds = tuple(_threshold(part, rule.coverage) for part in parts)
    rule = dataclasses.replace(rule, thresholds=thresholds, num_rows=tuple(map(len, parts)))
    if lacking := [k for k, threshold in enumerate(rule.thresholds) if threshold is None]:
        outcome = "every set holds every class"
        if per_class:
            outcome = f"{len(lacking)} classes, such as class {lacking[0]}, are in every set"
        warnings.warn(
            f"A coverage of {coverage} needs a threshold from at least {rows_needed(coverage)} rows"
            f"{' of each class' if per_class else ''}, so {outcome}.",
            stacklevel=2,
        )
    return rule


def rows_needed(coverage: float) -> int:
    """Computes the fewest rows that give a finite threshold.

    Args:
      coverage: the rate to guarantee.

    Returns:
      `ceil(1 / (1 - coverage)) - 1`.

    Example:
      >>> rows_needed(0.9)
      9
    """
    checks.number("coverage", coverage, above=0, below=1)
    return math.ceil(1 / (1 - _exact(coverage))) - 1


def _exact(coverage: float) -> Fraction:
    """The fraction that the user meant. In floats, `10 * (1 - 0.7)` is above 3."""
    written = Fraction(str(coverage))
    simple = written.limit_denominator(10**9)
    return simple if 0 < simple < 1 else written


def _threshold(scores: np.ndarray, coverage: float) -> float | None:
    rank = math.ceil((len(scores) + 1) * _exact(coverage))
    ascending = np.sort(scores)
    return ties.just_above(ascending, ascending[rank - 1]) if rank <= len(scores) else None


def _tuned(rule: PredictionSets, probs: np.ndarray, labels: np.ndarray) -> PredictionSets:
    """Chooses RAPS's free ranks and the penalty that gives these rows the smallest sets."""
    ranks = _ranks(probs, labels)
    free_ranks = int(_threshold(ranks + 1, rule.coverage) or rule.num_classes)
    excess = np.maximum(np.arange(rule.num_classes) + 1 - free_ranks, 0)
    scores = np.empty(probs.shape)
    for rows, block, draws in rule._blocks(probs, None):
        scores[rows] = rule._scores_by_rank(np.sort(block, axis=1)[:, ::-1], draws)

    def total_size(penalty: float) -> int:
        threshold = _threshold(pick(scores, ranks) + penalty * excess[ranks], rule.coverage)
        return 0 if threshold is None else int(np.sum(scores <= threshold - penalty * excess))

    return dataclasses.replace(rule, free_ranks=free_ranks, penalty=min(_PENALTIES, key=total_size))


def _ranks(probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each label's place from 0, by falling probability, with ties in the order of the columns."""
    own, is_earlier = pick(probs, labels)[:, None], np.arange(probs.shape[1]) < labels[:, None]
    return np.count_nonzero((probs > own) | ((probs == own) & is_earlier), axis=1)


def _hash_ids(ids: Any, size: int) -> np.ndarray | None:
    if ids is None:
        return None
    if np.shape(ids) != (size,):
        raise InputError(f"ids must have shape ({size},), one for each row, got {np.shape(ids)}.")
    # 17, 17.0 and "17" are one ID, since a change of file format turns each into the others.
    texts = (str(x).strip().removesuffix(".0") for x in np.asarray(ids).tolist())
    return np.fromiter((zlib.crc32(x.encode(errors="replace")) for x in texts), np.uint64, size)


def _draws_from_values(probs: np.ndarray, seed: int) -> np.ndarray:
    """A `[N, 1]` number in [0, 1] that depends on no other row, and hardly on the number format.

    It is a fast triangle wave of the log-odds between the row's two most probable classes.
    """
    second, first = np.partition(widen(probs), -2, axis=1)[:, -2:].T
    with np.errstate(divide="ignore", invalid="ignore"):
        phase = _WAVES_PER_LOG_ODDS * np.log(first / second) + seed * math.sqrt(2)
        return np.nan_to_num(abs(2 * (phase % 1) - 1))[:, None]


def _uniform(keys: np.ndarray, seed: int) -> np.ndarray:
    """A `[N, 1]` number in (0, 1] for each key."""
    bits = _scrambled(_scrambled(keys) + np.uint64(seed)) >> np.uint64(11)
    return (bits[:, None] + 1.0) / 2.0**53


def _scrambled(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's mixing function."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(31))
