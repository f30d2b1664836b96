"""Dropout, BatchEnsemble, MIMO and SNGP: identities, the contract, and whole runs."""

import functools
import io
import json

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import optax
import pandas as pd
import pytest
from flax import traverse_util
from helpers import (
    FIXTURES,
    assert_same_run,
    assert_trees_close,
    config_with,
    fashion,
    replicate,
    shard,
    tiny_config,
)
from PIL import Image
from random_weights import random_variables
from scipy import special, stats
from sklearn.datasets import make_moons

import calib_jax
from calib_jax import Batch, DataInfo, Method, metrics, models
from calib_jax.cli import main
from calib_jax.config.validation import freeze
from calib_jax.data import from_arrays
from calib_jax.errors import InputError
from calib_jax.experiment.assembly import build_classifier
from calib_jax.export import export_run
from calib_jax.models import Classifier
from calib_jax.models.batchensemble import BatchEnsemble
from calib_jax.models.mimo import Mimo
from calib_jax.models.sngp import Sngp, orthogonal_features
from calib_jax.runs.stored_run import StoredRun
from calib_jax.training import init_state, make_train_step

INFO = DataInfo(num_classes=3, input_shape=(8, 8, 2))
SGD = optax.chain(optax.add_decayed_weights(0.01), optax.sgd(0.1, 0.9))
RNG = np.random.default_rng(0)
BATCH = Batch.create(RNG.random((8, 8, 8, 2), np.float32), np.arange(8) % 3, 3)
NETWORKS = {
    "small": functools.partial(models.small, 3, width=2),
    "wrn": functools.partial(models.wide_resnet, 3, depth=10, width=1),
}
FAMILIES = {
    "dropout": {"dropout_rate": 0.1, "channel_dropout_rate": 0.1},
    "batchensemble": {"family": BatchEnsemble()},
    "mimo": {"family": Mimo()},
    "sngp": {"family": Sngp(num_features=16, norm_bound=1.0)},
}


def trained(model, steps=3, optimizer=SGD):
    state = jax.jit(lambda: init_state(model, Method(), optimizer, INFO, num_steps=steps))()
    step = jax.jit(make_train_step(model, Method(), optimizer))
    for _ in range(steps):
        state, _ = step(state, BATCH)
    return state


@functools.cache
def plain_weights():
    return traverse_util.flatten_dict(trained(NETWORKS["small"]()).variables)


@pytest.mark.parametrize(
    "options",
    [
        {"dropout_rate": 0.0, "channel_dropout_rate": 0.0},
        {"family": BatchEnsemble(num_members=1, init_deviation=0, gradient_factor=0)},
        {"family": Mimo(num_members=1, batch_repetitions=1)},
    ],
)
def test_with_nothing_to_add_a_family_is_erm(options):
    weights = traverse_util.flatten_dict(trained(NETWORKS["small"](**options)).variables)
    assert_trees_close({path: weights.pop(path) for path in plain_weights()}, plain_weights(), 1e-6)
    for path, value in weights.items():  # weight decay would have moved them
        assert (value == (path[-1] == "factors")).all()


# Each size leaves a last map of 2 x 2. On 1 x 1, BatchNorm over two values magnifies rounding.
@pytest.mark.slow
@pytest.mark.parametrize(("network", "size"), [("small", 16), ("wrn", 8)])
@pytest.mark.parametrize("name", FAMILIES)
def test_four_devices_stay_identical_and_match_four_slices(name, network, size, compilations):
    model = NETWORKS[network](**FAMILIES[name])
    images = np.random.default_rng(0).random((8, size, size, 2), np.float32)
    batch = Batch.create(images, np.arange(8) % 3, 3)
    data_info = DataInfo(num_classes=3, input_shape=images.shape[1:])
    sliced = start = init_state(model, Method(), SGD, data_info, num_steps=2)
    in_slices = jax.jit(make_train_step(model, Method(), SGD, micro_batch_size=2, slices_at_once=4))
    mapped = jax.pmap(make_train_step(model, Method(), SGD, axis_name="i"), "i")
    state, shards = jax.pmap(lambda x: x, "i")(replicate(start)), shard(batch)
    for _ in range(2):
        compilations.clear()
        state, info = jax.block_until_ready(mapped(state, shards))
        sliced, _ = in_slices(sliced, batch)
    assert compilations == []
    state = jax.device_get(state)
    first = jax.tree.map(lambda x: x[0], state)
    assert np.isfinite(info["loss"]).all()
    assert_trees_close(state, replicate(first))
    assert_trees_close(first.variables, sliced.variables, atol=2e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_step_lowers_for_accelerators_in_bfloat16(name, monkeypatch):
    monkeypatch.setenv("CALIB_JAX_CODE_PATH", "accelerator")
    model = NETWORKS["wrn"](**FAMILIES[name], dtype=jnp.bfloat16)
    state = jax.eval_shape(lambda: init_state(model, Method(), SGD, INFO, num_steps=1))
    step = make_train_step(model, Method(), SGD, micro_batch_size=4, slices_at_once=None)
    text = jax.export.export(jax.jit(step), platforms=["cuda", "tpu"])(state, BATCH).mlir_module()
    on_batches = [x for x in text.splitlines() if "convolution" in x and "tensor<1x" not in x]
    assert "callback" not in text and on_batches and not [x for x in on_batches if "xf32" in x]


def test_a_batchensembles_member_is_the_plain_network_with_scaled_kernels():
    model = NETWORKS["small"](family=BatchEnsemble(num_members=3))
    variables, plain = random_variables(model, INFO.input_shape), jax.jit(NETWORKS["small"]().apply)
    members = np.asarray(jax.jit(Classifier(model).member_logits)(variables, BATCH.inputs))
    for member in range(3):
        params = {}
        for name, part in variables["params"].items():
            r, s = (part[f"PerMember_{i}"]["factors"][member] for i in (0, 1))
            layer = "Dense_0" if name == "head" else "Conv_0"
            own = {"kernel": part[layer]["kernel"] * np.outer(r, s)}
            if name == "head":
                own["bias"] = part[layer]["bias"] * s + part["PerMember_2"]["bias"][member]
            params[name] = {**part, layer: own}
        expected = plain({**variables, "params": params}, BATCH.inputs)
        np.testing.assert_allclose(members[member], expected, atol=1e-5)


def test_mimos_members_see_each_example_equally_often_and_in_their_own_orders():
    family = Mimo(num_members=3, batch_repetitions=4, aligned_fraction=0.25)
    rows = np.asarray(jax.jit(lambda: family.draw_rows(jax.random.key(0), 32))())
    assert all((np.bincount(column) == 4).all() for column in rows.T)
    assert (rows[:32] == rows[:32, :1]).all()
    assert max(np.mean(rows[32:, a] == rows[32:, b]) for a, b in ((0, 1), (0, 2), (1, 2))) < 0.15
    stacked = family.inputs(BATCH.inputs[:6])
    np.testing.assert_array_equal(stacked[1], np.concatenate(BATCH.inputs[3:6], axis=-1))


def test_mimos_loss_is_the_sum_over_members():
    def uniform(x):
        return jnp.zeros((len(x), 3))

    loss, _ = Mimo(num_members=3).around(Method()).loss(None, [uniform], BATCH)
    assert loss == pytest.approx(3 * np.log(3))


@pytest.mark.parametrize("network", ["small", "wrn"])
@pytest.mark.slow
def test_sngps_operator_norms_stay_near_a_bound_that_binds(network):
    def norms(family):
        model, seen = NETWORKS[network](family=family), []
        variables = trained(model, steps=100, optimizer=optax.sgd(0.02, 0.9)).variables

        def record(call, args, kwargs, context):
            if (
                isinstance(context.module, flax.linen.Conv)
                and context.module.path
                and context.method_name == "__call__"
            ):
                shape = args[0].shape[1:]
                layer = context.module.clone(name=None)
                own = {"params": context.module.variables["params"]}
                matrix = layer.apply(own, jnp.eye(np.prod(shape)).reshape(-1, *shape))
                seen.append(matrix.reshape(len(matrix), -1))
            return call(*args, **kwargs)

        @jax.jit
        def matrices(variables):
            with flax.linen.intercept_methods(record):
                model.apply(variables, BATCH.inputs)
            return seen

        return np.array([np.linalg.norm(matrix, 2) for matrix in matrices(variables)])

    bounded, free = (norms(Sngp(num_features=16, norm_bound=x)) for x in (0.5, 100.0))
    assert free.min() > 0.6
    np.testing.assert_allclose(bounded, 0.5, rtol=0.05)


def test_random_features_are_orthogonal_in_blocks_and_as_long_as_normal_ones():
    weights = np.asarray(orthogonal_features(jax.random.key(0), 20, 510))
    products = weights[:, 20:40].T @ weights[:, 20:40]
    np.testing.assert_allclose(products, np.diag(np.diag(products)), atol=1e-4)
    assert stats.kstest(np.linalg.norm(weights, axis=0), stats.chi(20).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("name", "keys", "expected"),
    [
        ("quickstart/sngp", {}, 0.006),
        ("cifar10/sngp:wrn", {}, 0.05),
        ("quickstart/mixup", {"uncertainty": {"name": "sngp"}}, 0.006),
        ("cifar10/mixup:wrn", {"uncertainty": {"name": "sngp"}}, 0.05),
        ("quickstart/mixup", {"uncertainty": {"name": "sngp", "feature_scale": 0.05}}, 0.05),
    ],
)
def test_sngps_feature_scale_suits_the_network_unless_it_is_given(name, keys, expected):
    dataset = StoredRun.open(FIXTURES / "format_1_scans").dataset
    classifier = build_classifier(freeze(config_with(name, keys)), dataset)
    assert classifier.model.family.feature_scale == expected


@pytest.mark.slow
def test_sngps_variance_follows_its_formula_and_rises_away_from_two_moons(tmp_path):
    points, labels = make_moons(1000, noise=0.1, random_state=0)
    points = points.astype(np.float32).reshape(-1, 1, 1, 2)
    keys = {"num_epochs": 20, "batch_size": 64, "model.width": 16, "data.test_size": 100}
    keys |= {
        "data.validation_size": 100,
        "uncertainty.num_features": 128,
        "uncertainty.mean_field_factor": 5.0,
    }
    data = from_arrays(points, labels)
    results = calib_jax.train(config_with("quickstart/sngp", keys), tmp_path, data=data)
    assert results["test/accuracy"] > 0.95
    predictor, angles = calib_jax.load(tmp_path), np.linspace(0, 2 * np.pi, 32)
    circle = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32).reshape(-1, 1, 1, 2)
    near, middle, far = (
        predictor.uncertainties(x)["variance"] for x in (points, 3 * circle, 9 * circle)
    )
    assert near.max() < far.min() and 5 * near.mean() < middle.mean() < far.mean()

    held_out = [np.load(tmp_path / f"predictions/{x}.npz")["ids"] for x in ("validation", "test")]
    head = {
        name: tree["head"]["GaussianProcess_0"]
        for name, tree in jax.device_get(predictor.variables).items()
        if "head" in tree
    }
    features = np.cos(
        predictor.features(points).astype(float) @ head["constants"]["weights"]
        + head["constants"]["phases"]
    )
    train = np.delete(features, np.concatenate(held_out), axis=0)
    variance = np.einsum(
        "ni,ij,nj->n", features, np.linalg.inv(np.eye(128) + train.T @ train), features
    )
    np.testing.assert_allclose(near, variance, rtol=1e-2)
    expected = features @ head["params"]["beta"] / np.sqrt(1 + 5 * variance)[:, None]
    np.testing.assert_allclose(predictor.logits(points), expected, atol=1e-2)


def test_disagreement_and_mutual_information_match_their_definitions():
    probs = special.softmax(2 * RNG.normal(size=(5, 40, 3)), axis=-1)
    votes = probs.argmax(axis=-1)
    differing = np.mean([votes[a] != votes[b] for a in range(5) for b in range(a)], axis=0)
    information = np.mean([stats.entropy(x, probs.mean(axis=0), axis=1) for x in probs], axis=0)
    for function, expected in (
        (metrics.disagreement, differing),
        (metrics.mutual_information, information),
    ):
        np.testing.assert_allclose(function(probs), expected, atol=1e-12)
        np.testing.assert_allclose(jax.jit(function)(probs), expected, atol=1e-6)
        assert np.isnan(jax.jit(function)(np.log(probs))).all()
        with pytest.raises(InputError, match="apply softmax"):
            function(np.log(probs))
        with pytest.raises(InputError, match="at least 2"):
            function(probs[0])


@pytest.mark.parametrize(
    "name",
    [
        *("batchensemble", "dropout", "dropout:improved", "mimo:augmix", "sngp", "recommended"),
        *("mixup:regmixup", "autolabel:cutmix", "augmix:trivialaugment"),
    ],
)
@pytest.mark.slow
def test_a_run_resumes_exactly_and_serves_what_it_saved(name, tmp_path, capsys):
    np.savez(
        tmp_path / "noise.npz",
        images=RNG.integers(256, size=(40, 28, 28, 1), dtype="uint8"),
        labels=np.arange(40) % 2,
    )
    config = tiny_config(
        name, **{"evaluation.ood": str(tmp_path / "noise.npz"), "evaluation.cost": True}
    )
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    results = calib_jax.train(config, whole)
    with pytest.raises(ZeroDivisionError):
        calib_jax.train(config, resumed, on_epoch=lambda record: 1 / 0)
    calib_jax.train(config, resumed)
    for run in (whole, resumed):
        stored = json.loads((run / "results.json").read_text())
        del stored["ood/noise/positive_class"]
        (run / "results.json").write_text(json.dumps(stored))
    assert_same_run(resumed, whole)

    predictor, saved = calib_jax.load(whole), np.load(whole / "predictions/test.npz")
    images = fashion().test.inputs[np.searchsorted(fashion().test.ids, saved["ids"])]
    np.testing.assert_allclose(predictor.logits(images), saved["logits"], atol=1e-5)
    probs = special.softmax(saved["logits"] / results["temperature"], axis=1)
    export_run(whole, tmp_path / "served", format="stablehlo")
    export_run(whole, tmp_path / "served")
    session = onnxruntime.InferenceSession(tmp_path / "served/model.onnx")
    np.testing.assert_allclose(
        session.run(["probabilities"], {"images": images})[0], probs, atol=1e-4
    )
    Image.fromarray(images[0, ..., 0]).save(tmp_path / "first.png")
    capsys.readouterr()
    assert main(["predict", str(whole), str(tmp_path / "first.png"), "--format=csv"]) == 0
    row = pd.read_csv(io.StringIO(capsys.readouterr().out)).iloc[0]
    assert row["confidence"] == pytest.approx(probs[0].max(), abs=1e-4)

    measures = predictor.uncertainties(images)
    members = {"disagreement", "mutual_information"}
    expected = {
        "sngp": {"variance"},
        **dict.fromkeys(("dropout", "batchensemble", "mimo"), members),
    }
    assert measures.keys() == expected.get(name.partition(":")[0], set())
    for measure, values in measures.items():
        assert results[f"test/{measure}"] == pytest.approx(values.mean(), rel=1e-3)
        assert 0 <= results[f"ood/noise/auroc_{measure}"] <= 1
    assert results["cost/inference_gflops"] > 0


@pytest.mark.parametrize(
    ("name", "flag", "message"),
    [
        ("mimo:resnet", "seed=0", "Its recipes are wrn, small"),
        ("batchensemble", "model.name=resnet18", "works with the networks small and wide_resnet"),
        ("batchensemble", "uncertainty.num_members=0", "uncertainty.num_members must"),
        ("batchensemble", "uncertainty.members=2", "Did you mean 'num_members'"),
        ("mimo", "model.frozen_stages=1", "trains every layer"),
        ("sngp", "data.validation_size=0", "set uncertainty.mean_field_factor"),
        ("dropout", "model.name=compact", r"no nn.Dropout layer"),
        ("deterministic", "uncertainty.num_members=2", "no effect without uncertainty.name"),
    ],
)
def test_what_a_family_cant_do_is_refused_before_training(name, flag, message, tmp_path, capsys):
    flags = [f"--config=quickstart/{name}", f"--config.{flag}", f"--output_dir={tmp_path}/run"]
    assert main(["train", *flags]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()
