"""Streamed data gives the batches, and so the runs, that data on the devices gives."""

import time

import jax
import numpy as np
import pytest
from helpers import (
    assert_same_run,
    assert_trees_close,
    fashion,
    mesh_of,
    save_classes,
    slow,
    tiny_config,
)

import calib_jax
from calib_jax.data import Examples, read_dataset
from calib_jax.data.order import TrainingOrder
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.sources import DeviceEvaluationSource, DeviceTrainingSource, TrainingView
from calib_jax.data.stored import NUM_THREADS, StoredImages
from calib_jax.data.streamed_sources import Stream, StreamedTrainingSource
from calib_jax.errors import InputError

VIEW = Preprocessing(height=28, width=28, channels=1)


def stored(count=210):
    examples = fashion().train.take(np.arange(count))
    inputs = StoredImages.in_memory(examples.inputs, "sample").replace(preprocessing=VIEW)
    return examples.replace(inputs=inputs)


def streamed(examples, devices=4, partners=False, **options):
    order = TrainingOrder(examples.labels, batch_size=96, seed=3, partners=partners)
    stream = Stream(examples, 10, mesh_of(devices), **options)
    return StreamedTrainingSource(stream, order, TrainingView(2, True), num_steps=1000)


@pytest.mark.parametrize("num_workers", [0, slow(2)])
def test_training_batches_are_those_on_the_devices_from_any_step(num_workers):
    source = streamed(stored(), partners=True, num_workers=num_workers)
    resident = DeviceTrainingSource(stored(), 10, mesh_of(4), source.order, TrainingView(2, True))
    for step in (5, 6, 7, 8, 1, 2):
        assert_trees_close(source.batch(step), resident.batch(step))
    assert len(source.batch(3).inputs.sharding.device_set) == 4
    source.close()


def test_evaluation_batches_are_those_on_the_devices():
    sources = (
        Stream(stored(), 10, mesh_of(4)),
        DeviceEvaluationSource(stored(), 10, mesh_of(4)),
    )
    first, second = (list(source.batches(50, shuffle_seed=1)) for source in sources)
    assert_trees_close(first, second)
    assert sum(batch.mask.sum() for batch in first) == 210


def test_random_crops_depend_on_the_seed_and_step_alone():
    def inputs(devices, steps, seed=0):
        source = streamed(stored(), devices, min_crop_area=0.2, seed=seed)
        last = [jax.device_get(source.batch(step).inputs) for step in steps][-1]
        source.close()
        return last

    np.testing.assert_array_equal(inputs(4, range(4)), inputs(1, [3]))
    assert not np.array_equal(inputs(1, [3], seed=1), inputs(1, [3]))


def test_reading_ahead_is_bounded_whatever_the_datas_size():
    class Counting:
        reads = 0

        def read(self, row):
            Counting.reads += 1
            return np.zeros(VIEW.shape, np.uint8)

        name = str

    source = streamed(
        Examples.numbered(StoredImages(Counting(), np.arange(10**6), VIEW), np.zeros(10**6))
    )
    source.batch(0)
    time.sleep(0.5)
    source.close()
    assert 96 < Counting.reads <= 5 * 96 + 32 * (2 * NUM_THREADS + 1)


def test_an_unreadable_image_in_a_stream_is_named(tmp_path):
    save_classes(tmp_path, {"a": 1, "b": 2})
    (tmp_path / "b/b_1.png").write_text("junk")
    train = read_dataset("custom", tmp_path).train
    stream = Stream(train.replace(inputs=train.inputs.replace(preprocessing=VIEW)), 2, mesh_of(1))
    with pytest.raises(InputError, match=r"b_1\.png can't be read"):
        list(stream.batches(2))


def test_a_streamed_autolabel_run_is_the_same_run(finished_run, tmp_path):
    changes = {"num_epochs": 3, "evaluation.last_epochs": 2, "data.streaming": True}
    calib_jax.train(tiny_config("autolabel", **changes), tmp_path)
    assert_same_run(tmp_path, finished_run[0])
