"""Corrupted test sets: reading them, scoring them, and their means."""

import json
import shutil

import numpy as np
import pytest
import user_code
from helpers import FIXTURES, config_with, save_classes, save_image
from scipy import special
from sklearn import metrics as peer

import calib_jax
from calib_jax import metrics
from calib_jax.cli import main
from calib_jax.data import from_arrays
from calib_jax.data.readers import published_corruptions as published
from calib_jax.data.readers.published_corruptions import find_corrupted
from calib_jax.errors import InputError
from calib_jax.evaluation.ood_detection import detection_scores
from calib_jax.experiment import evaluate_run
from calib_jax.runs.corruption_scores import ALL_TYPES, STANDARD_TYPES, summarize


def save_npy_files(folder, types, rows=10):
    folder.mkdir(parents=True)
    np.save(folder / "labels.npy", np.arange(rows, dtype=np.uint8) % 2)
    for name in types:
        rng = np.random.default_rng(ALL_TYPES.index(name))
        images = rng.integers(256, size=(rows, 32, 32, 3), dtype=np.uint8)
        images[:, 0, 0, 0] = range(rows)
        np.save(folder / f"{name}.npy", images)
    return folder


def test_a_severity_is_a_fifth_of_the_rows(tmp_path):
    folder = save_npy_files(tmp_path / "CIFAR-10-C", ["fog"])
    for place in (tmp_path, folder):
        sets = find_corrupted("cifar10", [], place, download=False)
        assert list(sets) == [("fog", severity) for severity in range(1, 6)]
        assert sets["fog", 3]().inputs[:, 0, 0, 0].tolist() == [4, 5]
    for severity in (0, 6):
        with pytest.raises(InputError, match="from 1 to 5"):
            published.read_severity(folder / "fog.npy", severity)
    with pytest.raises(InputError, match=r"CIFAR-100-C is not in.*generated"):
        find_corrupted("cifar100", [], folder, download=False)
    (folder / "fog.npy").write_bytes((folder / "fog.npy").read_bytes()[:-1])
    with pytest.raises(InputError, match=r"fog\.npy is cut short"):
        sets["fog", 1]()


def test_the_records_that_tensorflow_wrote():
    ((key, read),) = find_corrupted("cifar10", [], FIXTURES / "tfds", download=False).items()
    assert key == ("glass_blur", 3)
    assert sorted(zip(read().inputs[:, 1, 1, 0], read().labels, strict=True)) == [
        (80, 0),
        (90, 1),
        (100, 2),
        (110, 3),
    ]
    ((key, read),) = find_corrupted("cifar100", [], FIXTURES / "tfds", download=False).items()
    assert key == ("fog", 2)
    assert (read().inputs[:, 1, 1].tolist(), read().labels.tolist()) == (
        [[0, 100, 200], [10, 100, 200]],
        [0, 1],
    )


def test_imagenet_c_with_or_without_its_archives_folders(tmp_path):
    save_classes(tmp_path / "ImageNet-C/weather/fog/2", {"n1": 0, "n2": 0}, suffix="JPEG")
    save_classes(tmp_path / "ImageNet-C/contrast/5", {"n1": 0})
    sets = find_corrupted("imagenet", ["n1", "n2"], tmp_path, download=False)
    assert sets["fog", 2]().labels.tolist() == [0, 0, 1, 1]
    with pytest.raises(InputError, match="no images of 'n2'"):
        sets["contrast", 5]()


def test_means_are_named_apart_and_a_partial_set_is_neither():
    means = {"mean": STANDARD_TYPES, "mean17": published.SEVENTEEN_TYPES}
    by_set = {
        (name, s): {"ece": 10 * i + s} for i, name in enumerate(ALL_TYPES) for s in range(1, 6)
    }
    results = summarize(by_set, means)
    assert (results["ece_mean_corrupted"], results["ece_mean_1"]) == (73, 71)
    assert results["ece_mean17_corrupted"] == pytest.approx((1710 - 50 - 70) / 17 + 3)
    assert (results["ece_fog_3"], results["ece_fog"]) == (93, 93)
    assert [len(results[f"types_{name}_corrupted"]) for name in means] == [15, 17]
    del by_set["snow", 5]
    assert {key for key in summarize(by_set, means) if "corrupted" in key} == {
        "ece_mean17_corrupted",
        "types_mean17_corrupted",
    }
    del by_set["fog", 1]
    partial = summarize(by_set, means)
    assert not [key for key in partial if key.startswith("ece_mean")] and "ece_fog" not in partial
    assert partial["ece_partial_mean_corrupted"] == pytest.approx(
        np.mean([x["ece"] for x in by_set.values()])
    )


@pytest.mark.slow
def test_published_corruptions_in_a_run(tmp_path):
    save_npy_files(tmp_path / "CIFAR-100-C", ALL_TYPES, rows=20)
    pixels = np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8)
    given = {
        "data": from_arrays(pixels, np.arange(40) % 2, name="cifar100"),
        "model": user_code.Perceptron(2),
    }
    changes = {
        "num_epochs": 1,
        "batch_size": 8,
        "evaluation.corruptions_dir": str(tmp_path),
        "evaluation.save_logits": True,
    }
    config = config_with("custom/deterministic", changes)
    results = calib_jax.train(config, tmp_path / "run", **given)
    saved = [
        np.load(tmp_path / f"run/predictions/corrupted/{name}_3.npz") for name in STANDARD_TYPES
    ]
    for prefix, temperature in (("", 1), ("calibrated_", results["temperature"])):
        eces = [
            metrics.ece(special.softmax(x["logits"] / temperature, axis=1), x["labels"])
            for x in saved
        ]
        assert results[f"test/{prefix}ece_mean_3"] == pytest.approx(np.mean(eces), abs=1e-6)
    assert results["test/nll_gaussian_noise_3"] == pytest.approx(
        peer.log_loss(saved[0]["labels"], special.softmax(saved[0]["logits"], axis=1)), rel=1e-5
    )
    assert {"test/accuracy_mean_corrupted", "test/accuracy_mean17_corrupted"} < results.keys()
    assert "<h2>Accuracy and ECE by severity</h2>" in (tmp_path / "run/report.html").read_text()

    config["evaluation"].update(corruptions_size=2, save_logits=False)
    fewer = evaluate_run(tmp_path / "run", config, **given)
    assert "test/ece_partial_mean_corrupted" in fewer
    assert not [key for key in fewer if "ece_mean" in key or key.startswith("generated")]


@pytest.mark.slow
def test_eval_only_adds_generated_corruptions_and_detection(finished_run, tmp_path, capsys):
    run = shutil.copytree(finished_run[0], tmp_path / "run")
    for index in range(6):
        save_image(tmp_path / f"<my> photos/{index}.jpg", (40 * index, 9, 9), size=(40, 50))
    np.savez(tmp_path / "noise.npz", x=np.random.default_rng(0).random((7, 3, 16, 16)))
    ood = f"ood={tmp_path}/<my> photos,{tmp_path}/noise.npz,cifar10"
    keys = ["corruptions=True", ood, f"ood_dir={FIXTURES}/tfds", "save_logits=True"]
    assert (
        main(
            [
                "train",
                "--eval_only",
                f"--output_dir={run}",
                *(f"--config.evaluation.{key}" for key in keys),
            ]
        )
        == 0
    )
    results = json.loads((run / "results.json").read_text())
    assert len(results["generated/types_mean_corrupted"]) == 14
    assert (
        results["test/accuracy"]
        > results["generated/accuracy_mean_1"]
        > results["generated/accuracy_mean_5"]
    )
    assert not [key for key in results if key.startswith("test/") and "corrupt" in key]
    saved = np.load(run / "predictions/generated/fog_3.npz")
    assert results["generated/accuracy_fog_3"] == np.mean(
        saved["logits"].argmax(1) == saved["labels"]
    )
    own = np.load(run / "predictions/test.npz")["logits"]
    for name, count in (("_my_photos", 6), ("noise", 7), ("cifar10", 10)):
        other = np.load(run / f"predictions/ood/{name}.npz")["logits"]
        assert results[f"ood/{name}/num_examples"] == len(other) == count
        assert results[f"ood/{name}/aupr_energy"] == pytest.approx(
            detection_scores(own, other)["aupr_energy"]
        )
        assert results[f"ood/{name}/positive_class"] == "out_of_distribution"
    assert "is the positive class" in capsys.readouterr().out
