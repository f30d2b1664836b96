"""`calib-jax export`."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from helpers import fashion, slow, small_config, snapshot
from random_weights import random_variables

import calib_jax
from calib_jax import models
from calib_jax.cli import main
from calib_jax.errors import InputError
from calib_jax.evaluation.predictor import Predictor
from calib_jax.export import exporter, onnx_format, onnx_rules, stablehlo_format

TRANSFORMER = {"width": 16, "depth": 2, "num_heads": 2, "patch_size": 8}


def converted(model, backend=onnx_format, **classifier):
    """The exported network and its Predictor."""
    predictor = Predictor(
        models.Classifier(model, **classifier),
        random_variables(model, (33, 40, 3)),
        class_names="abc",
        temperature=1.7,
        biases=[0.5, 0, -1],
        input_shape=(33, 40, 3),
        takes_pixels=True,
    )
    inputs = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("N"), 33, 40, 3), np.uint8)
    content, _ = exporter.checked_conversion(predictor, backend, "images", inputs)
    return backend.load(content, "images"), predictor


class Own(nn.Module):
    middle: object

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(self.middle(nn.Conv(8, (3, 3), 2, feature_group_count=1)(x)))


def attention(x):
    tokens = nn.LayerNorm()(nn.avg_pool(x, (3, 3), (3, 3), "SAME").reshape(x.shape[0], -1, 8))
    return nn.gelu(nn.MultiHeadDotProductAttention(2)(nn.swish(tokens)))[:, 0]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("small", {"width": 4}),
        ("wide_resnet", {"depth": 10, "width": 1, "remat": True}),
        ("vit", TRANSFORMER),
        slow("vit", {**TRANSFORMER, "architecture": "dinov2-small"}),
        ("compact", {"width": 4}),
        ("compact", {"width": 4, "max_pool": True}),
        slow("resnet18", {"imagenet_stem": True}),
        *(
            slow(name, {})
            for name in ("resnet18", "resnet50", "resnet110", "resnet152", "densenet121")
        ),
    ],
)
def test_every_built_in_network_matches_jax_under_onnxruntime(name, options):
    run, predictor = converted(getattr(models, name)(3, **options))
    images = np.random.default_rng(1).integers(256, size=(4, 33, 40, 3), dtype="u1")
    np.testing.assert_allclose(
        run(images)["probabilities"], predictor.probabilities(images), atol=1e-4
    )


@pytest.mark.parametrize("backend", [onnx_format, stablehlo_format])
@pytest.mark.slow
def test_dropout_samples_and_a_users_attention_export(backend):
    images = np.random.default_rng(1).integers(256, size=(2, 33, 40, 3), dtype="u1")
    for model, samples in ((models.small(3, width=4, dropout_rate=0.5), 3), (Own(attention), 1)):
        run, predictor = converted(model, backend, num_samples=samples)
        np.testing.assert_allclose(run(images)["logits"], predictor.logits(images), atol=1e-4)


def test_a_wrong_conversion_is_refused(monkeypatch):
    monkeypatch.setitem(onnx_rules.RULES, "max", onnx_rules.RULES["min"])
    with pytest.raises(InputError, match="differ from JAX's"):
        converted(models.small(3, width=4))


def test_an_unknown_operation_is_named_and_leaves_no_file(tmp_path):
    model = nn.Sequential([lambda x, train: jnp.sort(x.reshape(x.shape[0], -1)), nn.Dense(10)])
    calib_jax.train(small_config(num_epochs=1), tmp_path / "run", model=model)
    with pytest.raises(InputError, match="the operation 'sort'"):
        calib_jax.export.export_run(tmp_path / "run", tmp_path / "out", model=model)
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match=r"in place of len\(x\)"):
        converted(Own(lambda x: x.reshape(len(x), -1)))


def test_both_formats_give_what_the_run_predicts(finished_run, tmp_path):
    run, results = finished_run
    before, flags = snapshot(run), ["export", str(run), f"--output_dir={tmp_path}"]
    assert main([*flags, "--format=stablehlo"]) == 0
    assert main([*flags, "--target_risk=0.6", "--coverage=0.8"]) == 0
    predictor, images = calib_jax.load(run), fashion().test.inputs[:5]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    from_onnx = dict(
        zip(["probabilities", "logits"], session.run(None, {"images": images}), strict=True)
    )
    exported = jax.export.deserialize(bytearray((tmp_path / "model.stablehlo").read_bytes()))
    for outputs in (from_onnx, exported.call(images)):
        np.testing.assert_allclose(
            outputs["probabilities"], predictor.probabilities(images), atol=1e-5
        )
        np.testing.assert_allclose(outputs["logits"], predictor.logits(images), atol=1e-4)
    card = json.loads((tmp_path / "model.json").read_text())
    assert (
        card["class_names"] == list(predictor.class_names) and card["cutoff"]["target_risk"] == 0.6
    )
    assert (card["test"]["ece"], card["calibration"]["temperature"]) == (
        results["test/ece"],
        results["temperature"],
    )
    assert 0 < card["prediction_sets"]["thresholds"][0] < 1 and snapshot(run) == before
    (tmp_path / "model.json").write_text(json.dumps(card | {"weights_sha256": "other"}))
    assert main(flags) == 2
