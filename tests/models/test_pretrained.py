"""ResNets from safetensors files with torchvision's names, against a forward pass in NumPy."""

import functools
import itertools

import jax
import numpy as np
import pytest
from helpers import assert_trees_close, config_with, history, save_classes
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file

import calib_jax
from calib_jax import models
from calib_jax.errors import InputError
from calib_jax.models.pretrained import with_pretrained_weights

IMAGES = np.random.default_rng(0).random((2, 34, 40, 3), np.float32)


def invent_resnet(blocks, is_bottleneck):
    """Random weights, drawn while NumPy computes the logits of `IMAGES` with them."""
    rng, weights = np.random.default_rng(0), {}

    def draw(name, shape, low, high):
        weights[name] = low + (high - low) * rng.random(shape, np.float32)
        return weights[name]

    def windows(x, size, stride):
        padded = np.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])
        return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]

    def layer(x, conv, norm, width, size, stride=1):
        bound = (3 / x.shape[-1]) ** 0.5 / size
        kernel = draw(f"{conv}.weight", (width, x.shape[-1], size, size), -bound, bound)
        x = np.tensordot(windows(x, size, stride), kernel, [(3, 4, 5), (1, 2, 3)])
        weights[f"{norm}.num_batches_tracked"] = np.array(7)
        x = (x - draw(f"{norm}.running_mean", width, -0.1, 0.1)) / np.sqrt(
            draw(f"{norm}.running_var", width, 0.8, 1.2) + 1e-5
        )
        return x * draw(f"{norm}.weight", width, 0.8, 1.2) + draw(f"{norm}.bias", width, -0.1, 0.1)

    x = (IMAGES - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
    x = windows(layer(x, "conv1", "bn1", 64, 7, 2).clip(0), 3, 2).max(axis=(4, 5))
    for group, count in enumerate(blocks):
        for index in range(count):
            name, width, stride = (
                f"layer{group + 1}.{index}",
                64 << group,
                1 + (group and not index),
            )
            plan = [(width, 3, stride), (width, 3, 1)]
            if is_bottleneck:
                plan = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            y = x
            for k, shape in zip(itertools.count(1), plan):
                y = layer(y.clip(0), f"{name}.conv{k}", f"{name}.bn{k}", *shape)
            if y.shape != x.shape:
                x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", y.shape[-1], 1, stride)
            x = (x + y).clip(0)
    logits = x.mean(axis=(1, 2)) @ draw("fc.weight", (5, x.shape[-1]), -0.1, 0.1).T
    return weights, logits + draw("fc.bias", 5, -1, 1)


@pytest.fixture(scope="module")
def resnet18_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    save_file(invent_resnet((2, 2, 2, 2), False)[0], path)
    return path


@functools.cache
def shapes_of(model):
    return jax.eval_shape(model.init, jax.random.key(0), IMAGES)


def loaded(model):
    return with_pretrained_weights(model, shapes_of(model.clone(pretrained=None)))


@pytest.mark.parametrize(
    ("factory", "blocks"), [(models.resnet18, (2, 2, 2, 2)), (models.resnet50, (3, 4, 6, 3))]
)
def test_logits_match_numpys(factory, blocks, tmp_path):
    weights, expected = invent_resnet(blocks, factory is models.resnet50)
    save_file(weights, tmp_path / "model.safetensors")
    model = factory(5, pretrained=str(tmp_path))
    np.testing.assert_allclose(jax.jit(model.apply)(loaded(model), IMAGES), expected, atol=1e-3)


def test_the_imagenet_networks_have_their_published_sizes():
    for factory, size in ((models.resnet50, 25_557_032), (models.resnet152, 60_192_808)):
        shapes = jax.eval_shape(factory(1000, imagenet_stem=True).init, jax.random.key(0), IMAGES)
        assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == size


def test_wrong_files_are_explained(resnet18_file, tmp_path):
    save_file(invent_resnet((2, 2, 3, 2), False)[0], tmp_path / "deeper.safetensors")
    (tmp_path / "cut.safetensors").write_bytes(resnet18_file.read_bytes()[:-9])
    for source, cause in {
        f"{tmp_path}/deeper.safetensors": r"also has layer3\.2",
        f"{tmp_path}/cut.safetensors": "cut short",
        "weights/none.safetensors": "there is no file",
        "resnet18.pth": "is a pickle",
        "nobody/nothing": "can't fetch",  # the tests keep the client offline
    }.items():
        with pytest.raises(InputError, match=cause):
            loaded(models.resnet18(5, pretrained=source))
    with pytest.raises(InputError, match="doesn't fit this network"):
        loaded(models.resnet50(5, pretrained=str(resnet18_file)))


@pytest.mark.slow
def test_finetuning_starts_from_the_file_and_loads_without_it(resnet18_file, tmp_path, optimized):
    photos = save_classes(tmp_path / "photos", {"dark": 20, "light": 230}, count=6, mode="L")
    (tmp_path / "model.safetensors").symlink_to(resnet18_file)
    changes = {
        "num_epochs": 1,
        "batch_size": 8,
        "data.image_size": 16,
        "model.pretrained": str(tmp_path),
    }
    results = calib_jax.train(
        config_with("custom/deterministic:finetune", changes), tmp_path / "run", data_dir=photos
    )
    assert results["best_epoch"] == len(history(tmp_path / "run")) == 1
    start = loaded(models.resnet18(5, pretrained=str(tmp_path)))["params"]["stem"]["Conv_0"][
        "kernel"
    ]
    (tmp_path / "model.safetensors").unlink()
    predictor = calib_jax.load(tmp_path / "run")
    assert (
        0 < np.abs(predictor.variables["params"]["stem"]["Conv_0"]["kernel"] - start).max() < 1e-3
    )
    assert predictor.logits(photos / "dark/dark_0.png").shape == (1, 2)


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"_orig_mod.{name}",
        lambda name: f"model.{name}",
        lambda name: f"module.backbone._orig_mod.{name}",
        lambda name: name.replace("fc.", "fc.1."),
    ],
)
def test_weights_load_whatever_wrapped_the_network(rename, resnet18_file, tmp_path):
    weights = {rename(name): x for name, x in load_file(resnet18_file).items()}
    save_file(weights, tmp_path / "model.safetensors")
    ours, plain = (loaded(models.resnet18(5, pretrained=str(x))) for x in (tmp_path, resnet18_file))
    assert_trees_close(ours, plain)


def test_bfloat16_weights_load(resnet18_file, tmp_path):
    weights = {name: x.astype(jax.numpy.bfloat16) for name, x in load_file(resnet18_file).items()}
    save_file(weights, tmp_path / "model.safetensors")
    ours, plain = (loaded(models.resnet18(5, pretrained=str(x))) for x in (tmp_path, resnet18_file))
    assert_trees_close(ours, plain, rtol=2**-8)
