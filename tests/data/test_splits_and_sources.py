import importlib.resources

import jax
import numpy as np
import pytest
from data_helpers import split_dataset
from helpers import fashion, mesh_of
from user_code import Perceptron

from calib_jax.data import Examples, from_arrays
from calib_jax.data.order import TrainingOrder
from calib_jax.data.sources import DeviceEvaluationSource, DeviceTrainingSource, TrainingView
from calib_jax.data.statistics import channel_moments, data_info
from calib_jax.errors import InputError
from calib_jax.evaluation.passes import Pass
from calib_jax.models import Classifier


def numbered(size):
    rows = np.arange(size, dtype=np.int32)
    return Examples(inputs=rows[:, None].astype(np.float32), labels=rows % 2, ids=rows)


def test_the_embedded_sample_is_small_balanced_and_credited():
    folder = importlib.resources.files("calib_jax.data") / "fashion_mnist"
    assert len((folder / "sample.npz").read_bytes()) < 5_000_000
    assert "Zalando" in (folder / "LICENSE").read_text()
    splits = split_dataset(fashion(), validation_size=1000)
    counts = {name: set(np.bincount(examples.labels)) for name, examples in splits.items()}
    assert counts == {"train": {500}, "validation": {100}, "test": {400}}


def test_splits_are_disjoint_and_depend_on_their_seed_alone():
    def ids(**settings):
        splits = split_dataset(fashion(), validation_size=500, **settings)
        return {name: set(examples.ids.tolist()) for name, examples in splits.items()}

    first = ids(calibration_size=0.05)
    assert len(first["calibration"]) == 300
    assert len(first["train"] | first["validation"] | first["calibration"]) == 6000
    assert len(first["train"]) == 5200
    assert ids(train_size=100)["validation"] == first["validation"]
    assert ids(split_seed=1)["validation"] != first["validation"]


def test_arrays_with_no_test_part_give_one_up():
    splits = split_dataset(from_arrays(np.zeros((100, 4, 4), np.uint8), np.arange(100) % 2))
    assert {name: len(x) for name, x in splits.items()} == {
        "train": 80,
        "validation": 10,
        "test": 10,
    }
    assert splits["train"].inputs.shape[1:] == (4, 4, 1)


@pytest.mark.parametrize(
    ("inputs", "labels", "cause"),
    [
        (np.zeros((3, 2)), [0, 1], r"labels \[N\]"),
        (np.zeros((2, 2)), [0, 0], "one class"),
        (np.zeros((2, 2)), ["cat", "dog"], "class_names"),
        (np.zeros((2, 2)), [0, -1], "whole numbers from 0"),
        (np.full((2, 2), np.nan), [0, 1], "NaN"),
        (np.zeros((2, 2), np.int64), [0, 1], "uint8"),
    ],
)
def test_bad_arrays_are_refused(inputs, labels, cause):
    with pytest.raises(InputError, match=cause):
        from_arrays(inputs, labels)


def test_channel_moments_agree_with_numpy():
    pixels = np.random.default_rng(0).integers(256, size=(2000, 32, 32, 3), dtype=np.uint8)
    mean, std = channel_moments(Examples(inputs=pixels, labels=np.zeros(2000), ids=np.zeros(2000)))
    np.testing.assert_allclose(mean, pixels.mean(axis=(0, 1, 2)) / 255)
    np.testing.assert_allclose(std, pixels.std(axis=(0, 1, 2)) / 255)


def test_a_batch_depends_on_the_seed_and_step_and_not_on_the_devices():
    def source(count, seed=0):
        examples = fashion().train.take(np.arange(70))
        order = TrainingOrder(examples.labels, batch_size=16, seed=seed)
        return DeviceTrainingSource(examples, 10, mesh_of(count), order, TrainingView(2, True))

    four = source(4)
    epochs = [np.concatenate([four.batch(4 * e + i).ids for i in range(4)]) for e in range(2)]
    assert [len(set(ids)) for ids in epochs] == [64, 64]
    assert not np.array_equal(*epochs)
    np.testing.assert_array_equal(source(1).batch(2).inputs, four.batch(2).inputs)
    assert not np.array_equal(source(1, seed=1).batch(2).ids, four.batch(2).ids)
    assert len(four.batch(0).inputs.sharding.device_set) == 4


@pytest.mark.parametrize(
    ("size", "batch_size", "devices"),
    [(5, 4, 1), (5, 4, 2), (5, 4, 4), (10_000, 512, 4), (7, 3, 4), (3, 100, 4)],
)
def test_every_example_is_evaluated_exactly_once(size, batch_size, devices):
    def nan_in_the_padding(key, predict, batch, shared):
        return jax.numpy.where(batch.mask, batch.inputs[:, 0], np.nan)

    mesh = mesh_of(devices)
    batches = DeviceEvaluationSource(numbered(size), 2, mesh).batches(batch_size)
    seen = Pass(Classifier(Perceptron(2)).logits, mesh, nan_in_the_padding)({}, batches)
    np.testing.assert_array_equal(seen, np.arange(size))


def test_a_partner_is_another_example_of_the_same_class():
    order = TrainingOrder(numbered(40).labels, batch_size=40, seed=0, partners=True)
    source = DeviceTrainingSource(numbered(40), 2, mesh_of(4), order, TrainingView())
    first, second = (source.batch(step) for step in range(2))
    difference = np.ravel(first.extras["partner"] - first.inputs)
    assert np.all(difference % 2 == 0) and np.all(difference != 0)
    by_id = [np.asarray(b.extras["partner"])[np.argsort(b.ids)] for b in (first, second)]
    assert not np.array_equal(*by_id)


def test_means_are_supplied_on_the_models_scale():
    examples = from_arrays(np.uint8([[0, 255], [102, 255], [51, 255]]), [0, 0, 1]).train
    info = data_info(examples, 3, needs=("mean_image", "mean_label"))
    np.testing.assert_allclose(info.mean_image, [0.2, 1])
    np.testing.assert_allclose(info.mean_label, [2 / 3, 1 / 3, 0])
