"""Scores of unfamiliar inputs, against plain NumPy and scikit-learn."""

import tracemalloc

import numpy as np
import pytest

from calib_jax import unfamiliar
from calib_jax.calibrators import Cutoff, Temperature
from calib_jax.errors import InputError
from calib_jax.serving import Rule, guarantees


def sample(seed, size, width=12, num_classes=3):
    rng, labels = np.random.default_rng(seed), np.arange(size) % num_classes
    centres = np.random.default_rng(0).normal(2, 2, (num_classes, width))
    return centres[labels] + rng.normal(size=(size, width)) * np.linspace(0.2, 2, width), labels


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("size", [9, 300], ids=["fewer rows than features", "more"])
def test_the_score_uses_scikit_learns_ledoit_wolf_covariance(size):
    covariance = pytest.importorskip("sklearn.covariance")
    (features, labels), new = sample(1, size), 3 * sample(2, 20)[0]
    means = np.array([unit(features)[labels == k].mean(axis=0) for k in range(3)])
    peer = covariance.LedoitWolf(assume_centered=True).fit(unit(features) - means[labels])
    expected = np.min([peer.mahalanobis(unit(new) - mean) for mean in means], axis=0)
    chunks = [(features[x], np.array(["c", "b", "a"])[labels[x]]) for x in (np.s_[:4], np.s_[4:])]
    for detector in (unfamiliar.fit(features, labels), unfamiliar.fit_in_chunks(chunks)):
        np.testing.assert_allclose(detector.scores(new), expected, rtol=1e-8)


@pytest.mark.parametrize("k", [1, 7, 99])
def test_knn_is_the_kth_smallest_distance(k):
    (training, _), (new, _) = sample(1, 50), sample(2, 10)
    distances = np.sort(np.linalg.norm(unit(new)[:, None] - unit(training), axis=2))
    scores = unfamiliar.knn_scores(new, np.array_split(training, 12), k=k)
    np.testing.assert_allclose(scores, distances[:, min(k, 50) - 1])


@pytest.mark.parametrize(("num_held_out", "expected"), [(18, 0), (19, 1 / 20), (50, 2 / 51)])
def test_familiar_rows_are_flagged_at_the_stated_rate(num_held_out, expected):
    fitted, rates = unfamiliar.fit(*sample(0, 60)), []
    for seed in range(1, 400):
        rows = np.random.default_rng(seed).permutation(sample(seed, 300)[0])
        p_values = fitted.with_held_out(rows[:num_held_out]).p_values(rows[num_held_out:])
        rates.append(np.mean(p_values <= 0.05))
    assert np.mean(rates) == pytest.approx(expected, abs=0.007)
    assert unfamiliar.rows_needed(0.05) == 19


def test_dead_and_broken_features_are_scored():
    detector = unfamiliar.fit(np.zeros((6, 4)), np.arange(6) % 2).with_held_out(np.zeros((19, 4)))
    rows = [[0, 0, 0, 0], [1, 0, 0, 0], [np.nan, 0, 0, 0], [np.inf, 0, 0, 0]]
    assert detector.p_values(rows).tolist() == [1, 0.05, 0.05, 0.05]
    for features, labels, cause in (
        (np.ones(4), np.ones(4), "shape"),
        (np.ones((4, 2)), np.ones(3), "one label for each row"),
        (np.full((4, 2), np.nan), np.ones(4), "finite"),
        (np.ones((0, 2)), [], "no class"),
    ):
        with pytest.raises(InputError, match=cause):
            unfamiliar.fit(features, labels)
    with pytest.raises(InputError, match="fitted on 4 features, got 3"):
        detector.scores(np.ones((1, 3)))


def test_a_class_of_one_example_can_be_left_out():
    features, labels = sample(1, 30)
    detector = unfamiliar.fit_in_chunks([(features, np.r_[9, labels[1:]])], min_class_size=2)
    assert abs(detector.means - unit(features)[0]).max(axis=1).min() > 0.01


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(unfamiliar, "_VALUES_AT_ONCE", 2**15)
    whole = sample(1, 20_000, 64)
    tracemalloc.start()
    detector = unfamiliar.fit(*whole)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    monkeypatch.undo()
    assert peak < whole[0].nbytes / 4
    new = sample(2, 50, 64)[0]
    np.testing.assert_allclose(detector.scores(new), unfamiliar.fit(*whole).scores(new), rtol=0.01)


def test_a_rule_passes_unfamiliar_rows_on_only_if_it_can_ask():
    scores = {"probs": [[0.9, 0.1], [0.9, 0.1], [0.6, 0.4]], "familiarity": [0.05, 0.06, 0.01]}
    plain = Rule(Temperature(1.0)).apply(**scores)
    assert plain["unfamiliar"].tolist() == [True, False, True] and not plain["ask_a_person"].any()
    cutoff = Cutoff(0.8, target_risk=0.1)
    asking = Rule(Temperature(1.0, cutoff=cutoff)).apply(**scores)
    assert asking["answer"].tolist() == ["", "0", ""]
    assert asking["reason"].tolist() == ["unfamiliar input", "", "unfamiliar input"]
    turned_off = Rule(Temperature(1.0, cutoff=cutoff, unfamiliar_rate=0)).apply(**scores)
    assert "unfamiliar" not in turned_off and turned_off["answer"].tolist() == ["0", "0", ""]
    for allowed, has_caveat in (0, True), (0.05, False):
        calibrator = Temperature(1.0, cutoff=cutoff, cutoff_unfamiliar_rate=allowed)
        assert ("fitted without" in guarantees.of_unfamiliar(calibrator)[-1]) == has_caveat


@pytest.mark.parametrize("flags_right_rows", [True, False])
def test_a_cutoff_holds_with_and_without_the_flag(flags_right_rows):
    """The flag takes 40% of only the right answers, or of only the wrong ones."""
    from calib_jax.audit.guarantees import with_cutoff
    from calib_jax.audit.request import Settings
    from calib_jax.predictions.record import Predictions

    failures, thresholds = 0, []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        confidence = rng.uniform(0.5, 1, 1500)
        is_right = rng.random(1500) < confidence
        is_flagged = (is_right == flags_right_rows) & (rng.random(1500) < 0.4)
        rows = Predictions.from_logits(
            np.log(np.c_[confidence, 1 - confidence]),
            name="rows",
            labels=1 - is_right,
            class_names=("a", "b"),
            familiarity=np.where(is_flagged, 0.01, 1),
        )
        calibrator, _ = with_cutoff(Temperature(1.0), rows, 0.1, Settings())
        thresholds.append(calibrator.cutoff.threshold)
        error = (1 - thresholds[-1]) / 2  # of all rows above the cut-off
        failures += error / (error + (1 - error) * (0.6 if flags_right_rows else 1)) > 0.1
    assert failures <= 6 and np.mean(np.less(thresholds, 1)) > 0.4
