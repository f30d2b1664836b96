"""A pretrained folder's own mean, deviation and size reach training, predictions and exports."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from helpers import FIXTURES, as_flags, assert_trees_close, config_with, save_classes
from PIL import Image
from safetensors.numpy import save_file
from test_pretrained import invent_resnet, loaded
from test_transformers import SIZES, numpy_features, save_weights

import calib_jax
from calib_jax import models
from calib_jax.cli import main
from calib_jax.config.validation import freeze
from calib_jax.errors import InputError
from calib_jax.experiment import assembly, evaluate_run, network_inputs
from calib_jax.models import weight_files
from calib_jax.runs.stored_run import StoredRun

MEAN, STD = [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
PROCESSOR = {"image_mean": MEAN, "image_std": STD}
TIMM = {"mean": MEAN, "std": STD, "input_size": [3, 64, 64], "interpolation": "bilinear"}
FORMAT_1_DATA = StoredRun.open(FIXTURES / "format_1_scans").dataset


def settled(source=None, stored=None, channels=3, **keys):
    """The run's resizing, its network's mean and deviation, and what it says about them."""
    keys = {"model.pretrained": source and str(source), **keys}
    config = freeze(config_with("custom/deterministic:finetune", keys))
    view = network_inputs.view(config, None, stored)
    side = view["height"] if view else 96
    dataset = FORMAT_1_DATA.replace(
        input_shape=[side, side, channels], mean=[0.7] * channels, std=[0.9] * channels
    )
    dataset = network_inputs.with_normalization(config, None, dataset, stored)
    model = assembly.build_classifier(config, dataset).model
    return view, (list(model.mean), list(model.std)), " ".join(dataset.notes)


def save_json(folder, processor=None, network=None):
    for name, content in (("preprocessor_config.json", processor), ("config.json", network)):
        if content is not None:
            (folder / name).write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize("network", ["resnet18", "vit"])
@pytest.mark.parametrize(
    ("processor", "timm", "expected"),
    [
        ({"size": 64}, None, (None, "bilinear")),
        ({"size": {"height": 64, "width": 64}, "resample": 3}, None, (None, "bicubic")),
        ({"size": {"shortest_edge": 80}, "crop_size": 64, "resample": 1}, None, (80, "lanczos")),
        ({"size": 64, "crop_pct": 0.875, "resample": 3}, None, (73, "bicubic")),
        (None, {"pretrained_cfg": TIMM | {"crop_pct": 0.95}}, (67, "bilinear")),
        (None, TIMM | {"crop_pct": 1.0, "crop_mode": "squash"}, (None, "bilinear")),
    ],
)
def test_a_folders_own_preprocessing_is_read(network, processor, timm, expected, tmp_path):
    save_json(tmp_path, processor and PROCESSOR | processor, timm)
    view, moments, notes = settled(tmp_path, **{"model.name": network})
    side = round(64 / view["center_crop"]) if view["resizing"] == "shorter_side" else None
    assert (view["height"], view["width"], side, view["resample"]) == (64, 64, *expected)
    assert moments == (MEAN, STD)
    assert "64 x 64, from its" in notes and "0.1, 0.2, 0.3" in notes and "assumed" not in notes


@pytest.mark.parametrize(
    ("processor", "mean", "std"),
    [
        ({"do_normalize": False, **PROCESSOR}, 0, 1),
        ({"do_rescale": False, "image_mean": 127.5, "image_std": 51}, 0.5, 0.2),
        ({"rescale_factor": 1 / 127.5, "image_mean": [1], "image_std": [1]}, 0.5, 0.5),
    ],
)
def test_other_scalings_become_a_mean_and_a_deviation(processor, mean, std, tmp_path):
    np.testing.assert_allclose(settled(save_json(tmp_path, processor))[1], [[mean] * 3, [std] * 3])


def test_keys_outrank_the_folder(tmp_path):
    save_json(tmp_path, PROCESSOR | {"size": {"longest_edge": 64}})
    view, moments, notes = settled(tmp_path, channels=1, **{"model.mean": 0, "data.image_size": 96})
    assert view is None and moments == ([0] * 3, STD) and "from model.mean" in notes


def test_keys_outrank_the_training_images():
    assert settled()[1] == ([0.7] * 3, [0.9] * 3)
    assert settled(**{"model.mean": 0, "model.std": 1})[1] == ([0] * 3, [1] * 3)
    assert settled(**{"model.mean": MEAN})[1] == (MEAN, [0.9] * 3)


def test_a_bare_file_says_what_it_assumed(tmp_path):
    save_json(tmp_path, PROCESSOR)
    _, moments, notes = settled(tmp_path / "other.safetensors")
    assert moments == IMAGENET
    assert "0.229, 0.224, 0.225 (assumed" in notes and "set model.mean and model.std" in notes
    assert settled(tmp_path / "model.safetensors")[1] == (MEAN, STD)


def test_the_hubs_files_are_read_and_never_skipped_in_silence(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"can't fetch config\.json"):  # the client is offline
        settled("someone/resnet")
    assert settled("timm/resnet18.a1_in1k")[1] == IMAGENET
    save_json(tmp_path, network={"pretrained_cfg": TIMM})
    monkeypatch.setattr(weight_files, "_from_the_hub", lambda name, file: tmp_path / file)
    view, moments, _ = settled("someone/resnet")
    assert view["height"] == 64 and moments == (MEAN, STD)
    view, _, notes = settled("timm/resnet18.a1_in1k")
    assert view is None and "the recipe chose. Its config.json has 64 x 64" in notes


@pytest.mark.parametrize(
    ("processor", "network", "keys", "cause"),
    [
        ({"do_flip_channel_order": True}, None, {}, "sets do_flip_channel_order"),
        ({"size": {"shortest_edge": 64}}, None, {}, "resizing that isn't supported.*image_size"),
        ({"size": 72, "crop_size": 64}, None, {}, "resizing that isn't supported"),
        (None, TIMM | {"crop_mode": "border"}, {}, "crop_mode=border"),
        ({"image_std": [0.5, 0, 0.5]}, None, {}, "std must be"),
        ([1], None, {}, "can't be read as a JSON object"),
        (None, {"num_attention_heads": 6}, {"model.name": "vit"}, "model.num_heads=6"),
        (None, {"downsample_in_bottleneck": True}, {}, "downsample_in_bottleneck"),
        (None, None, {"model.mean": [0.5, 0.5]}, "model.mean has 2 values"),
        (None, None, {"model.mean": [124, 116, 104]}, "Divide it by 255"),
        (None, None, {"model.std": "wide"}, "model.std must be"),
    ],
)
def test_what_cannot_be_honoured_is_refused(processor, network, keys, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        settled(save_json(tmp_path, processor, network), **keys)


def test_a_run_stored_earlier_keeps_what_it_was_trained_with(tmp_path):
    save_json(tmp_path, PROCESSOR | {"size": 64})
    stored = FORMAT_1_DATA
    assert settled(tmp_path, stored) == (None, IMAGENET, "")
    view = settled(tmp_path, stored, **{"data.center_crop": 0.9})[0]
    assert (view["height"], view["width"], view["resizing"]) == (8, 8, "window")


def test_a_resnet_with_the_transformers_librarys_names_loads(tmp_path):
    def renamed(name):
        *block, module, leaf = name.replace("downsample.", "shortcut").split(".")
        if module == "fc":
            return f"classifier.1.{leaf}"
        kind = "convolution" if module.startswith(("conv", "shortcut0")) else "normalization"
        if not block:
            return f"resnet.embedder.embedder.{kind}.{leaf}"
        place = "shortcut" if "shortcut" in module else f"layer.{int(module[-1]) - 1}"
        stage = int(block[0][-1]) - 1
        return f"resnet.encoder.stages.{stage}.layers.{block[1]}.{place}.{kind}.{leaf}"

    weights = invent_resnet((2, 2, 2, 2), False)[0]
    save_file(weights, tmp_path / "torchvision.safetensors")
    save_file({renamed(name): x for name, x in weights.items()}, tmp_path / "model.safetensors")
    files = sorted(tmp_path.iterdir())
    assert_trees_close(*(loaded(models.resnet18(5, pretrained=str(x))) for x in files))


def test_a_run_predicts_and_exports_as_the_folder_said_after_it_is_gone(tmp_path, capsys):
    photos = save_classes(tmp_path / "photos", {"red": (250, 20, 20), "blue": (20, 20, 250)}, 10)
    (folder := tmp_path / "weights").mkdir()
    weights = save_weights(folder / "model.safetensors", "vit")
    save_json(folder, PROCESSOR | {"size": 8, "resample": 1})
    keys = {f"model.{x}": y for x, y in {**SIZES, "patch_size": 4, "pretrained": folder}.items()}
    train = ["train", "--config=custom/deterministic:probe", f"--data_dir={photos}"]
    train += as_flags(keys | {"batch_size": 8})
    assert main([*train, f"--output_dir={tmp_path}/run"]) == 0
    assert "0.4, 0.5, 0.6 (from its preprocessor_config.json)" in capsys.readouterr().out
    shutil.rmtree(folder)

    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype="u1"))
    image.save(new := tmp_path / "new.png")
    pixels = np.asarray(image.resize((8, 8), Image.LANCZOS))[None]
    expected = numpy_features(weights, "vit", (pixels / 255 - MEAN) / STD)
    predictor = calib_jax.load(tmp_path / "run")
    np.testing.assert_allclose(predictor.features([new]), expected, atol=1e-4)
    assert evaluate_run(tmp_path / "run")["test/accuracy"] == 1

    assert main(["export", f"{tmp_path}/run", f"--output_dir={tmp_path}/served"]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "served/model.onnx")
    (logits,) = session.run(["logits"], {"images": pixels})
    np.testing.assert_allclose(logits, predictor.logits([new]), atol=1e-3)
    card = json.loads((tmp_path / "served/model.json").read_text())
    assert card["preprocessing"]["resample"] == "lanczos"

    view, moments, _ = settled(folder, init_from=f"{tmp_path}/run", **{"model.name": "vit"})
    assert (view["height"], view["resample"], moments) == (8, "lanczos", (MEAN, STD))
