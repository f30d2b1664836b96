"""Rare classes: balancing them, undoing that in the calibration, and the usual benchmarks."""

import jax
import numpy as np
import pytest
from helpers import image_batch, make_context, run_data, small_config
from sklearn.metrics import balanced_accuracy_score, recall_score

import calib_jax
from calib_jax import methods, metrics
from calib_jax.data import from_arrays
from calib_jax.data.order import TrainingOrder
from calib_jax.data.run_splits import long_tailed_rows
from calib_jax.errors import InputError
from calib_jax.methods.logit_adjustment import log_prior, with_logit_adjustment


def blobs(size, seed):
    rng = np.random.default_rng(seed)
    labels = (rng.random(size) < 0.1).astype(int)
    return (rng.normal(size=(size, 3)) + labels[:, None]).astype("f4"), labels


@pytest.mark.parametrize("balance", ["sampling", "logit_adjustment"])
def test_raw_logits_are_balanced_and_calibration_brings_the_prevalence_back(
    balance, tmp_path, audit
):
    inputs, labels = blobs(3000, 2)
    data = from_arrays(*blobs(1600, 0), validation=blobs(1500, 1), test=(inputs, labels))
    sizes = {f"data.{split}_size": None for split in ("train", "validation", "test")}
    config = small_config(**sizes, **{"data.balance": balance, "num_epochs": 4})
    results, predictor = (
        calib_jax.train(config, tmp_path / "run", data=data),
        calib_jax.load(tmp_path / "run"),
    )
    # The best possible is 81% if the classes are balanced, and 66% if they aren't.
    assert results["test/balanced_accuracy"] > 0.77
    probs, raw = predictor.probabilities(inputs), predictor.logits(inputs).argmax(axis=1)
    assert probs[:, 1].mean() == pytest.approx(0.1, abs=0.02) and raw.mean() > 0.2
    assert results["test/balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, raw))
    assert results["test/recall_by_class"] == pytest.approx(recall_score(labels, raw, average=None))
    assert results["test/calibrated_accuracy"] == pytest.approx(metrics.accuracy(probs, labels))
    assert audit(tmp_path / "run")["calibrated_brier"] == pytest.approx(
        results["test/calibrated_brier"]
    )


def test_balance_needs_held_out_data(tmp_path):
    with pytest.raises(InputError, match="only held-out data"):
        calib_jax.train(
            small_config(**{"data.balance": "sampling", "data.validation_size": 0}), tmp_path
        )


def test_balanced_sampling_draws_each_class_equally():
    labels = np.repeat([0, 1, 3], [2900, 90, 10])
    order = TrainingOrder(labels, batch_size=3000, seed=0, partners=True, balanced=True)
    rows, partners = order.rows(0)
    np.testing.assert_allclose(np.bincount(labels[rows]), [1000, 1000, 0, 1000], atol=80)
    np.testing.assert_array_equal(labels[partners], labels[rows])


@pytest.mark.parametrize("method", [methods.erm(), methods.mit()], ids=["erm", "mit"])
def test_logit_adjustment_is_the_method_on_a_network_with_those_biases(method):
    batch, offsets = image_batch(8), log_prior(np.arange(1, 11))
    kernel = np.random.default_rng(0).standard_normal((784, 10), "f4") / 28

    def loss(method, bias):
        stages = [lambda x, key=None: x.reshape(len(x), -1) @ kernel + bias]
        return method.loss(make_context(), stages, batch)[0]

    @jax.jit
    def both():
        biases = np.log(np.arange(1, 11) / 55)[None]
        return loss(with_logit_adjustment(method, offsets), 0.0), loss(method, biases)

    adjusted, expected = both()
    np.testing.assert_allclose(adjusted, expected, rtol=1e-5)


@pytest.mark.parametrize(("num_classes", "total"), [(10, 12_406), (100, 10_847)])
def test_long_tailed_cifar_has_the_published_sizes(num_classes, total):
    assert len(long_tailed_rows(np.arange(50_000) % num_classes, num_classes, 100, 0)) == total


def test_the_tail_spares_the_test_split_and_the_noise_spares_validation_too():
    tailed = run_data(None, "quickstart/deterministic", imbalance_ratio=10)
    counts = tailed.description.class_counts
    assert [(x[0] // x[-1]) for x in map(counts.get, ("train", "validation", "test"))] == [
        10,
        10,
        1,
    ]
    noisy = run_data(None, "quickstart/deterministic", imbalance_ratio=10, label_noise=0.25)
    changed = {x: np.mean(noisy.splits[x].labels != tailed.splits[x].labels) for x in counts}
    assert changed == pytest.approx({"train": 0.25, "validation": 0, "test": 0}, abs=1e-3)
