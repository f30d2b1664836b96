"""Vision transformers, their pretrained weights, the probe, and partial fine-tuning."""

import json
import shutil
import sys

import jax
import numpy as np
import pytest
from helpers import as_flags, assert_trees_close, examples, save_classes, tiny_config
from PIL import Image
from random_weights import random_variables
from safetensors.numpy import save_file
from scipy import special
from sklearn.linear_model import LogisticRegression

import calib_jax
from calib_jax import models
from calib_jax.cli import main
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.errors import InputError, Stopped
from calib_jax.models.forward_pass import count_stages
from calib_jax.models.pretrained import with_pretrained_weights
from calib_jax.training.linear_head import fit_heads

SIZES = {"width": 8, "depth": 2, "num_heads": 2}
LAYERS = {
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
}


def save_weights(path, kind, patch=4):
    """Random weights for a grid of 2 x 2 patches, with the transformers library's names."""
    first_norm, second_norm, hidden, output = LAYERS[kind]
    layers = {"embeddings.patch_embeddings.projection": (8, 3, patch, patch), "layernorm": (8,)}
    shapes = {"embeddings.cls_token": (1, 1, 8), "embeddings.position_embeddings": (1, 5, 8)}
    for block in ("encoder.layer.0", "encoder.layer.1"):
        names = [
            *(f"attention.attention.{x}" for x in ("query", "key", "value")),
            "attention.output.dense",
        ]
        own = dict.fromkeys(names, (8, 8)) | {first_norm: (8,), second_norm: (8,)}
        layers |= {f"{block}.{x}": y for x, y in (own | {hidden: (32, 8), output: (8, 32)}).items()}
        shapes |= {f"{block}.layer_scale{i}.lambda1": (8,) for i in (1, 2) if kind == "dinov2"}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.5, shape).astype("f4") for name, shape in shapes.items()}
    save_file({f"vit.{x}" if kind == "vit" else x: y for x, y in weights.items()}, path)
    return weights


def numpy_features(weights, kind, images):
    def linear(name, x):
        return x @ weights[f"{name}.weight"].reshape(-1, x.shape[-1]).T + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    patches = images.reshape(-1, 2, 4, 2, 4, 3).transpose(0, 1, 3, 5, 2, 4).reshape(-1, 4, 48)
    x = linear("embeddings.patch_embeddings.projection", patches)
    x = np.hstack([weights["embeddings.cls_token"].repeat(len(x), 0), x])
    x = x + weights["embeddings.position_embeddings"]
    for block in ("encoder.layer.0", "encoder.layer.1"):
        first_norm, second_norm, hidden, output = (f"{block}.{name}" for name in LAYERS[kind])
        gains = [weights.get(f"{block}.layer_scale{i}.lambda1", 1) for i in (1, 2)]
        q, k, v = (
            linear(f"{block}.attention.attention.{name}", norm(first_norm, x)).reshape(-1, 5, 2, 4)
            for name in ("query", "key", "value")
        )
        attention = special.softmax(np.einsum("nihd,njhd->nhij", q, k) / 2, axis=-1)
        mixed = np.einsum("nhij,njhd->nihd", attention, v).reshape(x.shape)
        x = x + gains[0] * linear(f"{block}.attention.output.dense", mixed)
        y = linear(hidden, norm(second_norm, x))
        x = x + gains[1] * linear(output, y * special.ndtr(y))
    x = norm("layernorm", x)
    return x[:, 0] if kind == "vit" else np.hstack([x[:, 0], x[:, 1:].mean(axis=1)])


@pytest.mark.parametrize("kind", LAYERS)
def test_loaded_weights_give_a_numpy_forward_pass(kind, tmp_path):
    weights = save_weights(file := tmp_path / "weights.safetensors", kind)
    images, architecture = (
        np.random.default_rng(0).random((3, 8, 8, 3), "f4"),
        {"vit": "vit-base-patch16"},
    )
    model = models.vit(
        3,
        pretrained=str(file),
        architecture=architecture.get(kind, "dinov2-small"),
        patch_size=4,
        **SIZES,
    )
    variables = with_pretrained_weights(model, random_variables(model, images.shape[1:]))
    expected = numpy_features(weights, kind, (images - np.array(model.mean)) / np.array(model.std))
    features = jax.jit(models.Classifier(model).features)(variables, images)
    np.testing.assert_allclose(features, expected, atol=1e-4)
    other = model.clone(is_dinov2=not model.is_dinov2)
    with pytest.raises(InputError, match=r"doesn't fit this transformer.*model\.architecture"):
        with_pretrained_weights(other, jax.eval_shape(other.init, jax.random.key(0), images))


@pytest.mark.parametrize(
    ("source", "parameters"),
    [
        ("google/vit-base-patch16-224", 86_567_656 - 768),
        ("facebook/dinov2-small", 22_056_576 - (1370 - 256 + 1) * 384 + 769_000),
    ],
)
def test_a_name_gives_its_architecture(source, parameters):
    """The class token's position is folded into the token, DINOv2's mask token is
    dropped, and its grid of positions shrinks to 16 x 16."""
    model = models.vit(1000, pretrained=source)
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, 224, 224, 3)))
    assert (sum(x.size for x in jax.tree.leaves(shapes)), count_stages(model, shapes)) == (
        parameters,
        6,
    )


def test_each_transformers_resizing_is_pillows():
    pixels = np.random.default_rng(0).integers(256, size=(333, 500, 3), dtype="u1")
    view, image = Preprocessing(height=224, width=224, channels=3), Image.fromarray(pixels)
    stretched = view.replace(resizing="stretch").central(pixels, "")
    np.testing.assert_array_equal(stretched, image.resize((224, 224), Image.BILINEAR))
    cropped = view.replace(resizing="shorter_side", center_crop=0.875).central(pixels, "")
    np.testing.assert_array_equal(cropped, np.array(image.resize((384, 256)))[16:240, 80:304])


def test_a_head_is_scikit_learns_logistic_regression():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 300, p=[0.6, 0.3, 0.1])
    features = (7 * (rng.normal(size=(300, 5)) + np.eye(5)[labels]) + 20).astype("f4")
    *_, head = fit_heads(features, labels, np.ones(3), np.zeros(3), [0.01, 1.0])
    peer = LogisticRegression(
        C=1 / (300 * 0.01 * features.var(axis=0).mean()), tol=1e-8, max_iter=999
    )
    expected = peer.fit(features.astype(float), labels).predict_proba(features)
    np.testing.assert_allclose(special.softmax(head.logits(features), axis=1), expected, atol=2e-3)


@pytest.mark.slow
def test_a_probe_fits_only_the_head_and_is_served_as_the_manual_says(tmp_path, capsys, monkeypatch):
    save_classes(
        tmp_path / "photos", {"red": (250, 20, 20), "blue": (20, 20, 250)}, 20, size=(30, 24)
    )
    weights = save_weights(file := tmp_path / "dinov2.safetensors", "dinov2", patch=56)
    keys = {f"model.{x}": y for x, y in {**SIZES, "patch_size": 56, "pretrained": file}.items()}
    flags = [f"--data_dir={tmp_path}/photos", f"--output_dir={tmp_path}/run", *as_flags(keys)]
    assert main(["train", "--config=custom/mixup:probe", *flags]) == 2
    assert "frozen_stages=-1" in capsys.readouterr().err
    assert main(["train", "--config=custom/deterministic:probe", *flags]) == 0
    file.unlink()
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert results["test/accuracy"] == 1
    assert (
        results["probe/penalty"]
        == results["probe/penalties"][np.argmin(results["probe/validation_nll"])]
    )
    predictor, saved = (
        calib_jax.load(tmp_path / "run"),
        np.load(tmp_path / "run/predictions/test.npz"),
    )
    assert (predictor.input_shape, predictor.preprocessing.resizing) == (
        (224, 224, 3),
        "shorter_side",
    )
    np.testing.assert_array_equal(
        predictor.variables["params"]["head"]["norm"]["scale"], weights["layernorm.weight"]
    )
    files = [sorted(tmp_path.glob("photos/*/*"))[row] for row in saved["ids"]]
    np.testing.assert_allclose(predictor.logits(files), saved["logits"], atol=1e-2)
    assert main(["train", "--eval_only", f"--output_dir={tmp_path}/run"]) == 0

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    names = [shutil.copy(files[i], f"photos/000{i + 1}.jpg") for i in range(2)]
    assert main(["export", "run", "--output_dir=served"]) == 0
    exec(*examples("docs/deploying.md"), served := {})
    del sys.modules["serve"]
    expected = predictor.probabilities(names)[:, 0]
    np.testing.assert_allclose(served["columns"]["prob_blue"], expected, atol=1e-4)


@pytest.mark.slow
def test_a_transformer_learns_under_mit_a(tmp_path):
    config = tiny_config("mit", **{"num_epochs": 6, "data.train_size": 1024})
    config["model"] = {"name": "vit", "width": 32, "depth": 2, "num_heads": 2, "patch_size": 7}
    config["optimizer"] = {"name": "adamw", "learning_rate": 3e-3}
    assert calib_jax.train(config, tmp_path)["test/accuracy"] > 0.5


@pytest.mark.slow
def test_frozen_stages_stay_and_the_backbone_moves_at_its_own_rate(finished_run, tmp_path):
    """One step of plain SGD, with weight decay, from a trained network."""
    start = calib_jax.load(finished_run[0]).variables

    def moves(name, **changes):
        keys = {"num_epochs": 1, "data.train_size": 32, "batch_size": 32, "model.frozen_stages": 2}
        config = tiny_config("deterministic", **keys, init_from=str(finished_run[0]), **changes)

        def stop(record):
            raise Stopped(2)

        with pytest.raises(Stopped):
            calib_jax.train(config, tmp_path / name, on_epoch=stop)
        calib_jax.train(config, tmp_path / name)
        return jax.tree.map(np.subtract, calib_jax.load(tmp_path / name).variables, start)

    full, slow = moves("full"), moves("slow", **{"optimizer.backbone_rate_factor": 0.25})
    for collection, parts in slow.items():
        moved = {name for name, x in parts.items() if any(map(np.any, jax.tree.leaves(x)))}
        assert moved == {"groups_1_0", "head"} & parts.keys(), collection
    assert_trees_close(slow["params"]["head"], full["params"]["head"], atol=1e-6)
    quarter = jax.tree.map(lambda x: x / 4, full["params"]["groups_1_0"])
    assert_trees_close(slow["params"]["groups_1_0"], quarter, atol=1e-6)
