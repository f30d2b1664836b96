"""Prediction sets."""

import math
from fractions import Fraction

import numpy as np
import pytest
from core_helpers import simulated
from scipy import stats

from calib_jax import conformal, metrics

SCORES = ["lac", "aps", "raps"]


def coverages(num_splits, num_rows, **options):
    probs, labels = simulated(0, 5000, 4, sharpen=1.5)
    rng = np.random.default_rng(0)
    for seed in range(num_splits):
        fitted, scored = np.split(rng.choice(5000, num_rows + 200, replace=False), [num_rows])
        rule = conformal.fit(probs[fitted], labels[fitted], seed=seed, **options)
        yield rule, metrics.set_metrics(rule.sets(probs[scored]), labels[scored])


@pytest.mark.parametrize("score", SCORES)
def test_mean_coverage_is_k_over_n_plus_one(score):
    rules, results = zip(*coverages(2000, 34, score=score), strict=True)
    (size,), observed = rules[0].num_rows, [x.coverage for x in results]
    assert size == (24 if score == "raps" else 34)
    rank = math.ceil((size + 1) * Fraction(9, 10))
    assert np.mean(observed) == pytest.approx(rank / (size + 1), abs=3 * stats.sem(observed))
    # Between splits it follows a beta distribution, blurred by the 200 scored rows.
    spread = stats.betabinom(200, rank, size + 1 - rank).std() / 200
    assert np.std(observed) == pytest.approx(spread, rel=0.07)


@pytest.mark.parametrize("score", SCORES)
def test_sets_for_each_class_cover_every_class(score):
    by_class = [x.coverage_by_class for _, x in coverages(300, 150, score=score, per_class=True)]
    assert np.all(np.mean(by_class, axis=0) > 0.9 - 3 * stats.sem(by_class))
    assert np.all(np.mean(by_class, axis=0) < 0.94)


@pytest.mark.parametrize(
    ("size", "coverage", "rank"), [(9, 1 - 0.7, 3), (9, 0.9, 9), (19, np.float32(0.8), 16)]
)
def test_the_threshold_is_exactly_the_kth_score(size, coverage, rank):
    chance = 1 - np.arange(1, size + 1) / 64
    rule = conformal.fit(np.stack([chance, 1 - chance], 1), np.zeros(size), coverage=coverage)
    assert rule.thresholds == (rank / 64,)


def test_too_few_rows_give_full_sets_and_say_how_many_are_needed():
    probs, labels = simulated(0, 5, 3)
    with pytest.warns(UserWarning, match="at least 9 rows"):
        assert conformal.fit(probs, labels).sets(probs).all()
    probs, labels = simulated(0, 300, 3)
    with pytest.warns(UserWarning, match="class 2, are in every set"):
        rule = conformal.fit(probs[labels < 2], labels[labels < 2], per_class=True)
    assert rule.sets(probs).all(axis=0).tolist() == [False, False, True]


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("score", ["aps", "raps"])
def test_deterministic_sets_match_a_plain_loop_even_with_ties(score, per_class):
    rng = np.random.default_rng(0)
    probs, labels = (rng.multinomial(11, [0.2] * 5, 400) + 1) / 16, rng.integers(5, size=400)
    options = {"score": score, "per_class": per_class, "randomized": False}
    rule, scores = conformal.fit(probs, labels, coverage=0.5, **options), np.empty((400, 5))
    for row, values in enumerate(probs):
        order = sorted(range(5), key=lambda k: (-values[k], k))
        penalties = rule.penalty * np.maximum(np.arange(1, 6) - rule.free_ranks, 0)
        scores[row, order] = np.cumsum(values[order]) + penalties
    np.testing.assert_array_equal(rule.sets(probs), scores <= np.array([rule.thresholds]))
    if score == "aps" and not per_class:
        tied = np.sort(scores[np.arange(400), labels])[200]
        assert tied < rule.thresholds[0] < tied + 1 / 16


@pytest.mark.parametrize("randomized", [False, True])
@pytest.mark.parametrize("score", SCORES)
def test_one_hot_rows_give_neither_full_nor_wrong_sets(score, randomized):
    predicted = np.arange(600) % 4
    labels, probs = np.where(np.arange(600) < 20, 0, predicted), np.eye(4, dtype="f2")[predicted]
    rule = conformal.fit(probs, labels, score=score, randomized=randomized)
    np.testing.assert_array_equal(rule.sets(probs), probs == 1)


def test_a_rows_draw_depends_on_its_id_or_its_values_and_never_on_its_batch():
    probs, labels = simulated(0, 500, 6)
    rule, order = conformal.fit(probs, labels, score="aps"), np.arange(500)[::-7]
    np.testing.assert_array_equal(rule.sets(probs[order]), rule.sets(probs)[order])
    same, ids = np.tile([1.0, 0.0], (2000, 1)), np.arange(2000)
    rule = conformal.fit(same[:1000], np.zeros(1000), score="aps", ids=ids[:1000])
    assert rule.sets(same, ids=ids)[1000:, 0].mean() == pytest.approx(0.9, abs=0.04)


def test_adding_the_top_class_leaves_no_set_empty():
    probs, labels = simulated(0, 500, 3)
    plain = conformal.fit(probs, labels, coverage=0.3).sets(probs)
    filled = conformal.fit(probs, labels, coverage=0.3, include_top=True).sets(probs)
    assert not plain.any(axis=1).all() and filled.any(axis=1).all() and np.all(filled >= plain)


def test_set_metrics_worked_by_hand():
    sets = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 0], [1, 1, 0]], bool)
    result = metrics.set_metrics(sets, [0, 1, 1, 0], coverage=0.8)
    assert result[:3] == (0.75, 1.25, 0.25) and result[4:] == pytest.approx((0.25, 0.3))
    np.testing.assert_array_equal(result.coverage_by_class, [1, 0.5, np.nan])
