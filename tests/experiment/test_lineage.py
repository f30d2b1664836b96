"""A run never holds out what the runs that it learns from have seen."""

import hashlib
import json
import os
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, mesh_of, save_untidy_scans, small_config
from PIL import Image

import calib_jax
from calib_jax.config.validation import freeze
from calib_jax.data import from_arrays
from calib_jax.data.history import History
from calib_jax.data.preparation import prepare_data
from calib_jax.errors import InputError, Stopped
from calib_jax.experiment import evaluate_run, provenance
from calib_jax.experiment.lineage import Lineage

IMAGES = np.random.default_rng(0).integers(256, size=(600, 12, 12, 3), dtype=np.uint8)
LABELS = np.random.default_rng(1).permutation(600) % 2
SIZES = {f"data.{split}_size": None for split in ("train", "validation", "test")}


def config(**changes):
    keys = {"model.name": "user_code:Perceptron", "data.name": "custom", "num_epochs": 1}
    plain = {"data.flip": False, "data.crop_padding": 0}
    return small_config(**{**SIZES, **keys, **plain, **changes})


def splits(rows, *earlier, labels=LABELS, groups=None, test=None, **keys):
    """The data of a run on these rows of IMAGES, after the `earlier` ones."""
    section = freeze(config(**{f"data.{key}": x for key, x in keys.items()})).data
    own_test = None if test is None else (IMAGES[test], labels[test])
    data = from_arrays(IMAGES[rows], labels[rows], groups=groups, test=own_test)
    histories = [x for run in earlier for x in (run.history(), run.inherited) if x]
    inherited = History.merged(histories) if earlier else None
    return prepare_data(section, mesh_of(1), data, inherited=inherited)


def images(data, *names):
    return {image.tobytes() for name in names for image in data.splits[name].inputs}


def save(root, rows):
    for row in rows:
        (folder := root / "ab"[LABELS[row]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[row]).save(folder / f"{row * 7919 % 1000:03}.png")
    return root


@pytest.mark.parametrize(
    ("rows", "changes"),
    [
        (np.arange(404), {}),
        (np.arange(600), {"calibration_size": 0.1}),
        (np.arange(30, 400), {}),
        (np.arange(400)[::-1], {}),
        (np.r_[:400, :100], {}),
        (np.arange(400), {"labels": np.roll(LABELS, 1)}),
        (np.arange(400), {"split_seed": 1}),
        (np.arange(400), {"test_size": 0.3}),
        (np.arange(404), {"train_size": 100, "keep_copies_together": False}),
    ],
)
def test_no_change_of_the_data_or_its_keys_holds_out_a_training_image(rows, changes):
    first = splits(np.arange(400))
    assert images(first, "train") & images(splits(rows, **changes), "validation", "test")
    second = splits(rows, first, **changes)
    held_out = second.splits.keys() - {"train"}
    assert not images(second, *held_out) & images(first, "train")
    assert not images(second, "test") & images(first, "validation")
    assert not images(second, *held_out) & images(second, "train")
    assert min(len(second.splits[name]) for name in held_out) >= 30
    assert sum(map(len, second.splits.values())) == len(rows) or "train_size" in changes


def test_unchanged_data_keeps_its_splits_and_new_images_are_trained_on():
    first = splits(np.arange(400))
    same, more = splits(np.arange(400), first), splits(np.arange(404), first)
    assert same.description.fingerprints == first.description.fingerprints
    assert {image.tobytes() for image in IMAGES[400:404]} <= images(more, "train")
    assert not more.description.warnings


def test_an_image_is_recognised_as_floats_and_in_a_file(tmp_path):
    first, section = splits(np.arange(100)), freeze(config()).data
    for data in (from_arrays(IMAGES[:104] / 255, LABELS[:104]), None):
        folder = None if data else save(tmp_path, range(104))
        second = prepare_data(section, mesh_of(1), data, data_dir=folder, inherited=first.history())
        test = second.splits["test"].inputs
        pixels = np.rint(255 * test).astype(np.uint8) if data else test
        assert {image.tobytes() for image in pixels} == images(first, "test")


def test_a_chain_remembers_images_that_a_run_in_between_lacked():
    first = splits(np.arange(200))
    second = splits(np.arange(200, 400), first)
    third = splits(np.arange(420), second)
    trained = images(first, "train") | images(second, "train")
    assert not images(third, "validation", "test") & trained


def test_new_images_of_a_group_that_was_trained_on_are_not_held_out():
    first = splits(np.arange(200), groups=[f"P{row // 4}" for row in range(200)])
    second = splits(np.arange(200, 440), first, groups=[f"p{row // 4}" for row in range(240)])
    held_out = {x.upper() for name in ("validation", "test") for x in second.splits[name].groups}
    assert len(held_out) >= 10 and not held_out & set(first.splits["train"].groups)


def test_a_users_own_test_split_loses_the_images_that_were_trained_on():
    first = splits(np.arange(200), test=np.arange(500, 540))
    moved = first.splits["train"].ids[:10]
    second = splits(np.setdiff1d(np.arange(200), moved), first, test=np.r_[500:540, moved])
    assert images(second, "test") == images(first, "test")
    assert "test split has 40 examples instead of 50" in second.description.warnings[0]


def test_a_run_is_refused_if_nothing_is_left_to_hold_out():
    first = splits(np.arange(200), test_size=0)
    with pytest.raises(InputError, match=r"Nothing is left for the test split.*test_size to 0"):
        splits(np.arange(200), first)
    assert splits(np.arange(200), first, test_size=0).splits.keys() == {"train", "validation"}
    assert len(splits(np.arange(220), first).splits["test"]) >= 15


@pytest.fixture(scope="module")
def memorised(tmp_path_factory):
    """A run that has learned 400 images of noise by heart, and their folder with 4 more."""
    root = tmp_path_factory.mktemp("noise")
    keys = {"num_epochs": 60, "optimizer": {"name": "adamw", "learning_rate": 0.003}}
    calib_jax.train(config(**keys), root / "first", data_dir=save(root / "data", range(400)))
    assert (
        calib_jax.load(root / "first").logits(IMAGES[:400]).argmax(1) == LABELS[:400]
    ).mean() > 0.8
    return root / "first", save(root / "data", range(400, 404))


def follow(source, **changes):
    return config(init_from=str(source), schedule={"name": "user_code:frozen"}, **changes)


def held_out_ids(run):
    return [np.load(run / f"predictions/{x}.npz")["ids"].tolist() for x in ("validation", "test")]


def test_init_from_scores_chance_on_noise_and_outlives_its_source(memorised, tmp_path):
    source, data_dir = shutil.copytree(memorised[0], tmp_path / "source"), memorised[1]
    second, run = follow(source, num_epochs=2), tmp_path / "second"

    def stop(record):
        raise Stopped(2)

    with pytest.raises(Stopped):
        calib_jax.train(second, run, data_dir=data_dir, on_epoch=stop)
    before = json.loads((source / "results.json").read_text())["test/accuracy"]
    shutil.rmtree(source)
    results, ids = calib_jax.train(second, run, data_dir=data_dir), held_out_ids(run)
    assert results["test/accuracy"] == pytest.approx(before) and before < 0.68
    assert evaluate_run(run)["test/accuracy"] == results["test/accuracy"]
    assert held_out_ids(run) == ids
    (run / "history.json").unlink()
    with pytest.raises(InputError, match=r"lost its history\.json"):
        evaluate_run(run)


def test_a_source_without_a_history_is_recovered_or_refused(memorised, tmp_path):
    source = shutil.copytree(memorised[0], tmp_path / "source")
    recorded = json.loads((source / "history.json").read_text())["own"]
    (source / "history.json").unlink()
    assert Lineage(None, None).seen_by([str(source)]).to_json() == recorded

    stored = json.loads((source / "config.json").read_text())
    stored["dataset"]["data_dir"] = os.fspath(changed := save(tmp_path / "changed", range(9, 404)))
    (source / "config.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match=r"--eval_only --output_dir=.* --data_dir=COPY"):
        calib_jax.train(follow(source), tmp_path / "second", data_dir=changed)
    assert not (tmp_path / "second").exists()
    evaluate_run(source, data_dir=save(tmp_path / "copy", range(400)))
    assert Lineage(None, changed).seen_by([str(source)]).to_json() == recorded


def test_the_history_of_a_first_release_run_is_recovered_from_moved_data(tmp_path):
    run = FIXTURES / "format_1_scans"
    history = Lineage(None, save_untidy_scans(tmp_path)).seen_by([str(run)])
    files = sorted(tmp_path.glob("*/*"))
    tested = {files[row].read_bytes() for row in np.load(run / "predictions/test.npz")["ids"]}
    digests = [int(hashlib.sha256(content).hexdigest()[:16], 16) for content in tested]
    assert set(digests) <= set(history.tested.tolist()) and len(history.tested) == 2 * len(tested)
    assert not (run / "history.json").exists()


def test_a_student_holds_out_nothing_that_its_teacher_trained_on(memorised, tmp_path):
    teacher, data_dir = memorised
    method = {"name": "reading_code:distilled", "teacher": str(teacher)}
    calib_jax.train(config(method=method), tmp_path / "student", data_dir=data_dir)
    ours, theirs = (
        History.from_json(json.loads((run / "history.json").read_text())["own"])
        for run in (tmp_path / "student", teacher)
    )
    assert len(ours.tested) == 80  # two digests for each image
    assert not np.isin([*ours.tested, *ours.validated], theirs.trained).any()


def test_a_teacher_that_is_first_opened_during_training_is_checked(
    memorised, tmp_path, monkeypatch
):
    monkeypatch.setenv("TEACHER", str(memorised[0]))
    late = config(method={"name": "reading_code:distilled_late"})
    for _ in range(2):  # the second launch has no step left, and so never opens the teacher
        with pytest.raises(InputError, match="images of this run's test and validation data"):
            calib_jax.train(late, tmp_path / "student", data_dir=memorised[1])
        provenance._READ_BEFORE.clear()  # as in a new process
