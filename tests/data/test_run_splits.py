"""Identical images never straddle the splits that we draw, and every file is fingerprinted."""

import itertools
import json
import os
import shutil

import numpy as np
import pytest
from helpers import config_with, fashion, run_data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import calib_jax
from calib_jax.cli import main
from calib_jax.data import from_arrays, stored
from calib_jax.data.splits import split_rows
from calib_jax.errors import InputError

TINY = {"num_epochs": 1, "batch_size": 8, "model.name": "user_code:Perceptron"}


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 8, 8), dtype=np.uint8)


def save_noise(root, images, forms=(("png", "L"),)):
    for (index, image), (copy, (suffix, mode)) in itertools.product(
        enumerate(images), enumerate(forms)
    ):
        (folder := root / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).convert(mode).save(folder / f"{copy}_{index:04d}.{suffix}")
    return root


def contents(data):
    return {name: {x.tobytes() for x in split.inputs} for name, split in data.splits.items()}


def assert_apart(data):
    for first, second in itertools.combinations(contents(data).values(), 2):
        assert not first & second


@pytest.mark.parametrize(
    "forms", [[("png", "L")] * 3, [("png", "L"), ("bmp", "L"), ("tif", "RGB")]], ids=str
)
def test_copies_stay_together_however_they_were_saved(forms, tmp_path):
    data = run_data(save_noise(tmp_path, noise(100), forms), calibration_size=0.1)
    assert_apart(data)
    sizes = {"test": 30, "validation": 30, "calibration": 30, "train": 210}
    assert data.description.sizes == sizes and data.splits["test"].labels.sum() == 15
    (warning,) = data.description.warnings
    assert "200 of the 300 images are copies" in warning


def test_copies_among_arrays_and_with_other_labels():
    labels = np.random.default_rng(0).integers(3, size=300)
    data = run_data(None, data=from_arrays(noise(100).repeat(3, axis=0), labels))
    assert_apart(data)
    assert "identical copies with another label" in " ".join(data.description.warnings)


@given(st.lists(st.integers(1, 30), min_size=8, max_size=60), st.integers(0, 99))
def test_groups_of_any_sizes_are_whole_and_no_row_is_lost(sizes, seed):
    groups = np.random.default_rng(seed).permutation(np.repeat(range(len(sizes)), sizes))
    dataset = from_arrays(np.zeros((len(groups), 1)), groups % 2)
    rows = {k: x for k, (_, x) in split_rows(dataset, {"train": groups}, split_seed=seed).items()}
    assert sorted(np.concatenate(list(rows.values()))) == list(range(len(groups)))
    assert sum(len(set(groups[x])) for x in rows.values()) == len(sizes)
    assert len(rows) == 3 and set(groups[rows["train"]] % 2) == {0, 1}


def test_the_users_own_splits_are_kept_and_reported(tmp_path):
    save_noise(tmp_path / "train", noise(60))
    save_noise(tmp_path / "test", [*noise(60)[:40], *noise(10, seed=1)])
    data = run_data(tmp_path)
    assert len(data.splits["test"]) == 50
    assert not contents(data)["validation"] & contents(data)["test"]
    warning = data.description.warnings[0]
    assert "40 of the 50 test images are identical to a train image" in warning
    assert f"{tmp_path}/test/a/0_0000.png is a copy of {tmp_path}/train/a/0_0000.png" in warning


def test_too_few_different_images_are_refused_unless_a_key_allows_copies(tmp_path):
    save_noise(tmp_path, noise(2), [("png", "L")] * 10)
    with pytest.raises(InputError, match=r"only 2 different ones.*keep_copies_together"):
        run_data(tmp_path)
    allowed = run_data(tmp_path, keep_copies_together=False)
    assert "2 of the 2 test images are identical" in allowed.description.warnings[0]


def test_a_built_in_set_keeps_its_splits_even_with_copies():
    train = fashion().train
    doubled = fashion().replace(train=train.replace(inputs=train.inputs[np.arange(6000) // 2]))
    plain, same = (run_data(None, data=x).splits["validation"].ids for x in (fashion(), doubled))
    np.testing.assert_array_equal(plain, same)
    assert_apart(run_data(None, data=doubled, keep_copies_together=True))


def test_a_second_launch_reads_only_the_files_that_changed(tmp_path, monkeypatch):
    save_noise(tmp_path, noise(3000))
    first, reads = run_data(tmp_path, streaming=True).description, set()
    monkeypatch.setattr("calib_jax.data.dataset.SAMPLE_SIZE", 10)
    plain_read = stored.Files.read
    monkeypatch.setattr(stored.Files, "read", lambda x, row: reads.add(row) or plain_read(x, row))
    assert (
        run_data(tmp_path, streaming=True).description.full_fingerprints == first.full_fingerprints
    )
    assert len(reads) <= 50
    # The same size and time of modification, as after `cp -p`.
    before = (path := tmp_path / "a/0_0002.png").stat()
    Image.fromarray(noise(1, seed=5)[0]).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    changed = run_data(tmp_path, streaming=True).description.full_fingerprints
    assert changed != first.full_fingerprints


@pytest.mark.slow
def test_every_file_counts_in_the_fingerprint(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("calib_jax.data.dataset.SAMPLE_SIZE", 10)
    monkeypatch.setattr("calib_jax.evaluation.clean_splits.SAMPLE_SIZE", 10)
    photos, run, other = tmp_path / "photos", tmp_path / "run", tmp_path / "other"
    save_noise(photos / "train", noise(20))
    save_noise(photos / "test", noise(40, seed=1))
    config = config_with("custom/deterministic", TINY)
    calib_jax.train(config, run, data_dir=photos)
    results = (run / "results.json").read_text()
    moved = shutil.copytree(photos, tmp_path / "moved")
    assert main(["train", "--eval_only", f"--output_dir={run}", f"--data_dir={moved}"]) == 0

    Image.new("L", (8, 8), 255).save(photos / "test/a/0_0002.png")  # one that isn't sampled
    assert main(["train", "--eval_only", f"--output_dir={run}"]) == 2
    assert "fingerprints differ" in capsys.readouterr().err
    calib_jax.train(config, other, data_dir=photos)
    first, second = (json.loads((x / "config.json").read_text()) for x in (run, other))
    assert first["dataset"]["fingerprints"] == second["dataset"]["fingerprints"]
    assert main(["compare", str(run), str(other)]) == 2
    assert "fingerprints differ" in capsys.readouterr().err

    # As the first release stored it, where only the saved logits can tell.
    del first["dataset"]["full_fingerprints"], first["dataset"]["skipped"]
    (run / "config.json").write_text(json.dumps(first | {"format_version": 1}))
    arrays = dict(np.load(run / "predictions/test.npz"))
    del arrays["full_fingerprint"]
    np.savez(run / "predictions/test.npz", **arrays)
    assert main(["train", "--eval_only", f"--output_dir={run}"]) == 2
    assert "1 of its test images no longer give" in capsys.readouterr().err
    assert (run / "results.json").read_text() == results
