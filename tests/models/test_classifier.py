"""Dropout at test time, averaged weights, features, and starting from another run."""

import json
import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_run, assert_trees_close, fashion, history, small_config, tiny_config
from scipy import special
from user_code import Perceptron

import calib_jax
from calib_jax import models
from calib_jax.cli import main
from calib_jax.data import from_arrays
from calib_jax.errors import InputError
from calib_jax.experiment import evaluate_run
from calib_jax.models import Classifier
from calib_jax.runs import prediction_files

CONFIG = small_config(
    **{"model.name": "user_code:Dropping", "averaging.name": "ema", "inference.samples": 4}
)


class Masked(nn.Module):
    """Its logits are its dropout mask, scaled, after a BatchNorm that starts as the identity."""

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, epsilon=0)(x)
        return nn.Dropout(0.25)(x, deterministic=not train)


def saved_test_split(run):
    saved = np.load(run / "predictions/test.npz")
    return fashion().test.inputs[np.searchsorted(fashion().test.ids, saved["ids"])], saved["logits"]


@pytest.fixture(scope="module")
def sampled_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sampled")
    calib_jax.train(CONFIG, folder)
    return folder


def test_samples_drop_units_at_the_rate_and_leave_batch_norm_alone():
    ones = jnp.ones((3, 100))
    variables = Masked().init(jax.random.key(0), ones, False)

    def member_logits(classifier, inputs):
        return np.asarray(jax.jit(classifier.member_logits)(variables, inputs))

    members = member_logits(Classifier(Masked(), num_samples=20), ones)
    assert np.unique(members).tolist() == pytest.approx([0, 4 / 3])
    assert np.mean(members == 0) == pytest.approx(0.25, abs=0.03)
    assert (members == members[:, :1]).all() and len(np.unique(members[:, 0], axis=0)) == 20
    fewer = Classifier(Masked(), num_samples=3)
    np.testing.assert_array_equal(member_logits(fewer, ones[:1]), members[:3, :1])
    expected = np.log(special.softmax(members[:3], axis=-1).mean(axis=0))
    np.testing.assert_allclose(jax.jit(fewer.logits)(variables, ones), expected, atol=1e-6)
    other_seed = Classifier(Masked(), num_samples=3, seed=1)
    assert (member_logits(other_seed, ones) != members[:3]).any()


@pytest.mark.parametrize(
    "factory", [models.small, lambda k, **x: models.wide_resnet(k, depth=10, **x)]
)
def test_our_networks_dropout_changes_no_parameter_and_is_sampled(factory):
    images, key = jnp.ones((1, 8, 8, 3)), jax.random.key(0)
    plain, dropping = factory(3, width=1), factory(3, width=1, dropout_rate=0.5)
    shapes = jax.eval_shape(plain.init, key, images)
    assert shapes == jax.eval_shape(dropping.init, key, images)
    members = jax.eval_shape(Classifier(dropping, num_samples=2).member_logits, shapes, images)
    assert members.shape == (2, 1, 3)


def test_validation_results_and_load_all_use_the_samples_of_the_average(sampled_run):
    predictor, (images, logits) = calib_jax.load(sampled_run), saved_test_split(sampled_run)
    np.testing.assert_allclose(predictor.logits(images[::-1][:5]), logits[::-1][:5], atol=1e-5)
    members = predictor.member_logits(images)
    assert members.shape == (4, 101, 10) and members.std(axis=0).min() > 0
    np.testing.assert_allclose(special.softmax(members, axis=-1).mean(0), np.exp(logits), atol=1e-5)
    key, results = "validation/brier", json.loads((sampled_run / "results.json").read_text())
    assert results[key] == history(sampled_run)[-1][key]
    last = calib_jax.load(sampled_run, weights="last")
    assert (last.temperature, predictor.classifier.weights) == (None, "averaged")
    assert abs(last.logits(images) - logits).max() > 1e-3
    with pytest.raises(InputError, match="no best weights"):
        calib_jax.load(sampled_run, weights="best")


def test_features_are_what_the_head_classifies(sampled_run):
    predictor, (images, _) = calib_jax.load(sampled_run), saved_test_split(sampled_run)
    head = predictor.variables["params"]["head"]
    expected = predictor.model.apply(predictor.variables, images / 255, False)
    logits = predictor.features(images) @ np.asarray(head["kernel"]) + np.asarray(head["bias"])
    np.testing.assert_allclose(logits, expected, atol=1e-5)
    assert predictor.features([]).shape == (0, 16)


def test_other_samples_replace_the_predictions_with_the_results(sampled_run, tmp_path):
    run = shutil.copytree(sampled_run, tmp_path / "run")
    results = evaluate_run(run, {**CONFIG, "inference": {"samples": 1}})
    images, logits = saved_test_split(run)
    predictor = calib_jax.load(run)
    np.testing.assert_allclose(
        predictor.model.apply(predictor.variables, images / 255, False), logits, atol=1e-5
    )
    assert results["scored_with"]["evaluations"]["splits"]["settings"]["inference_samples"] == 1
    assert prediction_files.load(run / "predictions/test.npz", "").num_samples == 1
    shutil.copy(
        sampled_run / "predictions/test.npz", run / "predictions"
    )  # as a kill could leave it
    assert main(["evaluate", str(run)]) == 2


def test_an_average_resumes_exactly(sampled_run, tmp_path):
    with pytest.raises(ZeroDivisionError):
        calib_jax.train(CONFIG, tmp_path, on_epoch=lambda record: 1 / 0)
    calib_jax.train(CONFIG, tmp_path)
    assert_same_run(tmp_path, sampled_run)


def test_the_average_follows_its_formula(tmp_path):
    """This loss lowers each of the head's biases by the learning rate at every step."""

    def loss(context, stages, batch):
        return calib_jax.forward(stages, batch.inputs).sum(axis=1).mean(), {}

    config = small_config(schedule={"name": "constant"}, averaging={"name": "ema", "decay": 0.3})
    config["optimizer"] = {"learning_rate": 0.01, "momentum": 0}
    calib_jax.train(config, tmp_path, method=calib_jax.Method(loss=loss))
    expected = 0.0
    for step in range(8):
        decay = min(0.3, (1 + step) / (10 + step))
        expected = decay * expected + (1 - decay) * -0.01 * (step + 1)
    for weights, value in (("averaged", expected), ("last", -0.08)):
        head = calib_jax.load(tmp_path, weights=weights).variables["params"]["stages_1"]["Dense_0"]
        np.testing.assert_allclose(head["bias"], value, rtol=1e-5)


def test_samples_of_a_network_without_dropout_are_refused_before_training(tmp_path):
    with pytest.raises(InputError, match=r"no nn\.Dropout layer"):
        calib_jax.train(CONFIG, tmp_path / "run", model=Perceptron(10))
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_init_from_keeps_the_weights_their_scaling_and_only_a_matching_head(finished_run, tmp_path):
    source, train = calib_jax.load(finished_run[0]), fashion().train.take(slice(500))
    config = tiny_config("deterministic", num_epochs=1, init_from=str(finished_run[0]))
    config["schedule"] = {"name": "user_code:frozen"}
    for name, order in (("same", 1), ("reordered", -1)):
        data = from_arrays(train.inputs // 2, train.labels, class_names=source.class_names[::order])
        calib_jax.train(config, tmp_path / name, data=data)
        started = calib_jax.load(tmp_path / name)
        assert started.model.mean == source.model.mean
        ours, theirs = (dict(x.variables["params"]) for x in (started, source))
        heads = [x.pop("head")["Dense_0"]["kernel"] for x in (ours, theirs)]
        assert np.array_equal(*heads) == (name == "same")
        assert_trees_close(ours, theirs)
    config["model"]["width"] = 2
    with pytest.raises(InputError, match="has another network"):
        calib_jax.train(config, tmp_path / "narrow")
    with pytest.raises(InputError, match="init_from must name a finished run"):
        calib_jax.train({**config, "init_from": str(tmp_path / "nowhere")}, tmp_path / "narrow")
