"""`data.test_on_unused` enlarges the test split, and never with anything that was fitted on."""

import numpy as np
import pytest
from helpers import config_with, mesh_of, run_data
from PIL import Image

from calib_jax.config.validation import freeze
from calib_jax.data import from_arrays
from calib_jax.data.preparation import prepare_data
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError

KEYS = {"train_size": 20, "validation_size": 10, "test_on_unused": True}


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 8, 8), dtype=np.uint8)


def arrays(images, **options):
    return from_arrays(images, np.arange(len(images)) % 2, **options)


def own_test(count=10):
    return noise(count, seed=1), np.arange(count) % 2


def contents(data, *splits):
    return {x.tobytes() for split in splits for x in np.asarray(data.splits[split].inputs)}


@pytest.mark.parametrize("has_test_part", [False, True])
def test_every_other_image_is_tested_on_and_the_other_splits_stay(has_test_part):
    dataset = arrays(noise(100), test=own_test() if has_test_part else None)
    data = run_data(None, data=dataset, calibration_size=10, **KEYS)
    plain = run_data(None, data=dataset, calibration_size=10, **KEYS | {"test_on_unused": False})
    fitted = ("train", "validation", "calibration")
    for split in fitted:
        assert data.description.fingerprints[split] == plain.description.fingerprints[split]
    labels = {
        image.tobytes(): label
        for part in dataset.parts.values()
        for image, label in zip(part.inputs, part.labels, strict=True)
    }
    test = data.splits["test"]
    assert contents(data, "test") == labels.keys() - contents(data, *fitted)
    assert [labels[x.tobytes()] for x in test.inputs] == test.labels.tolist()
    assert len(set(test.ids.tolist())) == len(test) == 60 + 10 * has_test_part
    assert data.splits_seen_by(data.history()) == []


@pytest.mark.parametrize("is_benchmark", [False, True])
def test_copies_of_fitted_images_are_left_out_even_in_a_benchmark(is_benchmark):
    images = noise(100)
    validation = images[:10], np.arange(10) % 2
    dataset = arrays(np.concatenate([images, images]), validation=validation, test=own_test())
    data = run_data(None, data=dataset.replace(is_benchmark=is_benchmark), **KEYS)
    fitted = contents(data, "train", "validation")
    assert not contents(data, "test") & fitted
    assert len(data.splits["test"]) == 10 + 2 * (100 - len(fitted))
    assert any("unused examples are not tested on" in x for x in data.description.warnings)


def test_copies_that_count_as_independent_are_all_added():
    dataset = arrays(noise(50).repeat(2, axis=0), test=own_test())
    data = run_data(None, data=dataset, keep_copies_together=False, **KEYS)
    assert len(data.splits["test"]) == 80


def test_no_group_is_shared_with_training_and_the_groups_are_kept():
    dataset = arrays(noise(200), groups=np.arange(200) // 4, test=own_test())
    splits = run_data(None, data=dataset, **KEYS).splits
    fitted = {*splits["train"].groups, *splits["validation"].groups}
    assert not fitted & set(splits["test"].groups)
    assert len(splits["test"]) == 10 + 4 * (50 - len(fitted))
    assert len(set(splits["test"].groups)) == 10 + 50 - len(fitted)


def test_what_an_earlier_run_was_fitted_on_is_not_added():
    dataset = arrays(noise(200), test=own_test())
    earlier = run_data(None, data=dataset, train_size=80, validation_size=30, split_seed=1)
    config = freeze(config_with("custom/mit", {f"data.{key}": x for key, x in KEYS.items()}))
    data = prepare_data(config.data, mesh_of(1), dataset, inherited=earlier.history())
    fitted = contents(earlier, "train", "validation") | contents(data, "train", "validation")
    assert not contents(data, "test") & fitted
    assert len(data.splits["test"]) == 210 - len(fitted)


def test_the_rows_that_a_long_tail_drops_do_not_skew_the_test_split():
    data = run_data(None, data=arrays(noise(100), test=own_test()), imbalance_ratio=5, **KEYS)
    assert np.bincount(data.splits["test"].labels).tolist() == [40, 40]


def test_files_of_two_folders_keep_their_names(tmp_path):
    for part, images in (("train", noise(50)), ("test", own_test()[0])):
        for index, image in enumerate(images):
            (folder := tmp_path / part / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{index}.png")
    data = run_data(tmp_path, **KEYS)
    names = data.file_names("test")
    assert [name.partition("/")[0] for name in names] == ["test"] * 10 + ["train"] * 20
    saved = np.stack([Image.open(tmp_path / name) for name in names])
    np.testing.assert_array_equal(data.splits["test"].inputs[..., 0], saved)


def test_parts_in_different_stores_are_joined():
    dataset = arrays(noise(50), test=own_test())
    stored = dataset.test.replace(inputs=StoredImages.in_memory(dataset.test.inputs, "test"))
    expected = run_data(None, data=dataset, **KEYS).splits["test"].inputs
    actual = run_data(None, data=dataset.replace(test=stored), **KEYS).splits["test"].inputs
    np.testing.assert_array_equal(actual, expected)


def test_it_is_refused_when_it_would_add_nothing():
    with pytest.raises(InputError, match="uses every training example"):
        run_data(None, data=arrays(noise(50)), test_on_unused=True)
    dataset = arrays(noise(100), groups=np.arange(100) // 20, test=own_test())
    with pytest.raises(InputError, match="unused examples share a group"):
        run_data(None, data=dataset, **KEYS | {"train_size": 60})
