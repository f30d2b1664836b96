"""A run flags images that are unlike its own, from `predict` to the export's server."""

import io
import json
import shutil

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from helpers import config_with, fashion, save_classes, small_config, snapshot
from PIL import Image
from sklearn.metrics import roc_auc_score

import calib_jax
from calib_jax.cli import main
from calib_jax.data import from_arrays
from calib_jax.errors import InputError
from calib_jax.experiment import evaluate_run
from calib_jax.models.features import bounded
from calib_jax.runs.stored_run import StoredRun


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    """A probe on the pixels of five kinds of clothes. `shoes` beside it has 100 other images."""
    folder, source = tmp_path_factory.mktemp("probe"), fashion().train
    is_known = np.isin(source.labels, (0, 1, 2, 3, 4))
    data = from_arrays(source.inputs[is_known], source.labels[is_known])
    sizes = {"data.train_size": 600, "data.validation_size": 200, "data.test_size": 1000}
    changes = {"model.name": "user_code:Pixels", "probe.enabled": True, **sizes}
    calib_jax.train(small_config(**changes), folder / "run", data=data)
    (folder / "shoes").mkdir()
    for row, image in enumerate(source.inputs[np.isin(source.labels, (5, 7, 9))][:100]):
        Image.fromarray(image[..., 0]).save(folder / f"shoes/{row}.png")
    return folder / "run", data


def table(text):
    return pd.read_csv(io.StringIO(text))


@pytest.mark.slow
def test_other_classes_go_to_a_person(probe, tmp_path, output, served):
    run, shoes = probe[0], probe[0].parent / "shoes"
    output("export", run, f"--output_dir={tmp_path}", "--target_risk=0.2")
    predict = ["predict", run, shoes, "--format=csv"]
    for text in (served(tmp_path, shoes), output(*predict, "--target_risk=0.2")):
        assert (table(text).reason == "unfamiliar input").mean() > 0.9
    plain = table(output(*predict))
    assert plain.unfamiliar.mean() > 0.9 and not plain.ask_a_person.any()
    unchecked = table(output(*predict, "--target_risk=0.2", "--unfamiliar_rate=0"))
    assert "unfamiliar" not in unchecked and unchecked.ask_a_person.mean() < 0.7
    audit = json.loads(output("evaluate", run, "--target_risk=0.2", "--json"))
    assert 0.01 < audit["unfamiliar"] < 0.11  # 0.05, give or take 0.02 for these splits
    stored = np.load(tmp_path / "unfamiliar.npz")
    shapes = {"means": (5, 196), "whitening": (196, 196), "held_out_scores": (200,)}
    assert {name: x.shape for name, x in stored.items()} == shapes | {"format_version": ()}


def test_too_few_held_out_images_are_named(shirts, capsys):
    run, flags = shirts, ["--format=csv", "--unfamiliar_rate=0.001"]
    assert main(["predict", str(run), f"{run.parent}/images", *flags]) == 0
    shown = capsys.readouterr()
    assert "needs 999 independent held-out images, and the run has 50" in shown.err
    assert "unfamiliar" not in table(shown.out)


@pytest.mark.slow
def test_ood_scores_of_features_and_a_users_own(probe, tmp_path, capsys):
    run, data = shutil.copytree(probe[0], tmp_path / "run"), probe[1]
    shoes, config = probe[0].parent / "shoes", StoredRun.open(run).config
    config["evaluation"] |= {"ood": [str(shoes)], "ood_scores": ["user_code:darkness"]}
    config["evaluation"]["ood_neighbors"] = 3
    results = evaluate_run(run, config, data=data)
    assert "darkness" in capsys.readouterr().out

    predictor = calib_jax.load(run)
    test = np.load(run / "predictions/test.npz")["ids"]
    images = [*data.train.inputs[test], *shoes.iterdir()]
    features, is_other = predictor.features(images), np.arange(1100) >= 1000
    for name, scores in {
        "mahalanobis": predictor.detector.scores(features),
        "max_logit": -predictor.logits(images).max(axis=1),
        "darkness": -features.mean(axis=1),
    }.items():
        expected = roc_auc_score(is_other, scores)
        assert results[f"ood/shoes/auroc_{name}"] == pytest.approx(expected, abs=1e-3)
    assert results["ood/shoes/auroc_knn"] > 0.95
    config["evaluation"]["ood_scores"] = ["user_code:one_number"]
    with pytest.raises(InputError, match="one_number must return one number for each of the 1,100"):
        evaluate_run(run, config, data=data)


@pytest.mark.slow
def test_a_run_without_a_detector_gets_one_from_its_data(tmp_path, capsys):
    photos = save_classes(tmp_path / "photos", {"a": "red", "b": "blue"}, count=40, size=(20, 20))
    changes = {"num_epochs": 1, "batch_size": 8, "model.width": 2, "data.validation_size": 30}
    calib_jax.train(
        config_with("custom/deterministic", changes), run := tmp_path / "run", data_dir=photos
    )
    images = [*photos.glob("*/*"), Image.new("RGB", (20, 20), "green")]
    expected = calib_jax.load(run).classify(images)["unfamiliar"]
    (run / "unfamiliar.npz").unlink()
    before, moved = snapshot(run), photos.rename(tmp_path / "moved")
    capsys.readouterr()
    assert "unfamiliar" not in calib_jax.load(run).classify(images[-1:])
    assert "--eval_only" in capsys.readouterr().err
    moved.rename(photos)
    for is_first in (True, False):
        assert calib_jax.load(run).classify(images)["unfamiliar"].tolist() == expected.tolist()
        assert ("fitted now from its data" in capsys.readouterr().err) == is_first
    assert expected[-1] and snapshot(run) == before
    evaluate_run(run)
    assert (run / "unfamiliar.npz").exists()


@pytest.mark.slow
def test_a_network_without_features_says_so(tmp_path, capsys):
    class Pooled(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.Conv(10, (1, 1))(x).mean(axis=(1, 2))

    calib_jax.train(small_config(num_epochs=1), tmp_path, model=Pooled())
    columns = calib_jax.load(tmp_path, model=Pooled()).classify(fashion().test.inputs[:2])
    assert "unfamiliar" not in columns and "has no features" in capsys.readouterr().err


def test_too_many_features_are_summed_in_parts():
    features = np.arange(2 * 4097.0).reshape(2, 4097)
    expected = features[:, :1366] + features[:, 1366:2732] + features[:, 2731:]
    np.testing.assert_array_equal(bounded(features), expected)
    np.testing.assert_array_equal(bounded(features[:, :2048]), features[:, :2048])
