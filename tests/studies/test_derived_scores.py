"""A table's columns have the audit's values."""

import numpy as np
import pytest
from core_helpers import simulated

from calib_jax import calibrators
from calib_jax.calibrators.temperature import lowest_ece
from calib_jax.config.evaluation_keys import EvaluationConfig
from calib_jax.metrics.definitions import AUDIT_METRICS, METRICS
from calib_jax.metrics.statistics import significance
from calib_jax.predictions.record import Predictions
from calib_jax.runs.corruption_scores import sets_of, summarize
from calib_jax.runs.scoring import calibrator_of
from calib_jax.studies import derived_scores


def logits_and_labels(num_classes):
    probs, labels = simulated(0, 300, num_classes, sharpen=2.0)
    return np.log(probs), labels


def test_every_metric_of_the_audit_has_the_audits_value():
    logits, labels = logits_and_labels(2)
    predictions = Predictions.from_logits(logits, name="a", labels=labels, class_names=("a", "b"))
    expected = significance.sample_intervals(predictions.sample, None, 0.95, 7, 0.7, 0, p_value=1)
    assert {metric.name for metric in AUDIT_METRICS} < expected.keys()
    keys = EvaluationConfig(num_bins=7, threshold=0.7)
    for name, interval in expected.items():
        found = derived_scores.score(METRICS[name], predictions, keys)
        assert found == pytest.approx(interval.estimate, abs=1e-9), name


def test_temperatures_for_several_subsets_are_those_of_each_alone():
    logits, labels = logits_and_labels(3)
    masks = np.random.default_rng(0).random((3, len(labels))) < 0.5
    expected = [calibrators.fit_temperature(logits[x], labels[x], objective="ece") for x in masks]
    assert lowest_ece(logits, labels, masks, 15) == expected and len(set(expected)) > 1


def test_each_of_the_last_epochs_has_its_own_temperature():
    results = {"temperature": 3.0, "temperature_last_epochs": [1.0, 2.0, 3.0]}
    assert [calibrator_of(results, back).temperature for back in range(3)] == [3, 2, 1]


def test_the_sets_behind_each_corrupted_result():
    rng = np.random.default_rng(0)
    types = ("fog", "jpeg_compression", "snow")
    by_set = {(name, level): {"accuracy": rng.random()} for name in types for level in range(1, 6)}
    for means in ({"mean": types[:2], "mean17": types}, {}):
        results = {f"test/{key}": x for key, x in summarize(by_set, means).items()}
        for key in (key for key in results if key.startswith("test/accuracy_")):
            names = sets_of(results, "test", key.removeprefix("test/accuracy_"))
            assert results[key] == pytest.approx(
                np.mean([results[f"test/accuracy_{x}"] for x in names])
            )
