"""Users' own folders and arrays, as they really are."""

import io
import os
import unicodedata

import numpy as np
import pytest
from data_helpers import decode
from helpers import run_data, save_classes, save_image, snapshot
from PIL import Image

from calib_jax.cli import main
from calib_jax.data import decoding, from_arrays, read_dataset, unreadable
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.errors import InputError

PETS = {"cat": "red", "dog": "blue"}


def encoded(image, form, **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def paletted():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 10, 200, 30])
    return image


@pytest.mark.parametrize(
    ("content", "pixel"),
    [
        (encoded(Image.new("L", (4, 4), 77), "PNG"), [77]),
        (encoded(Image.new("1", (4, 4), 1), "BMP"), [255]),
        (encoded(Image.new("I;16", (4, 4), 257 * 100), "PNG"), [100]),
        (encoded(Image.new("I;16B", (4, 4), 257 * 100), "TIFF"), [100]),
        (encoded(Image.new("F", (4, 4), 0.2), "TIFF"), [51]),
        (encoded(Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "JPEG"), [255, 0, 0]),
        (encoded(Image.new("RGBA", (4, 4), (10, 20, 30, 255)), "PNG"), [10, 20, 30]),
        (encoded(Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "PNG"), [255, 255, 255]),
        (encoded(Image.new("LA", (4, 4), (0, 51)), "PNG"), [204]),
        (encoded(paletted(), "GIF"), [10, 200, 30]),
        (encoded(paletted(), "PNG", transparency=1), [255, 255, 255]),
        (encoded(Image.new("RGB", (4, 4), (1, 2, 3)), "WEBP", lossless=True), [1, 2, 3]),
    ],
    ids=lambda value: str(value)[:12],
)
def test_every_mode_decodes_as_it_looks(content, pixel):
    pixels = decode(content, "name")
    assert pixels.shape == decoding.measure(content, "name") == (4, 4, len(pixel))
    assert pixels[2, 2].tolist() == pixel


def test_exif_rotation_is_applied():
    sideways, exif = np.zeros((16, 32), np.uint8), Image.Exif()
    sideways[:, :16], exif[0x0112] = 255, 6  # its left side is the top
    content = encoded(Image.fromarray(sideways), "JPEG", exif=exif)
    upright = decode(content, "name")
    assert upright.shape == decoding.measure(content, "name") == (32, 16, 1)
    assert upright[:14].min() > 250 and upright[18:].max() < 5


def test_the_central_view_is_pillows_bicubic_crop():
    pixels = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    view = Preprocessing(height=28, width=28, channels=3, center_crop=28 / 32)
    expected = Image.fromarray(pixels).resize((48, 32), Image.BICUBIC).crop((10, 2, 38, 30))
    np.testing.assert_array_equal(view.central(pixels, "name"), expected)


def test_random_crops_span_the_recipes_areas_and_aspects():
    ramps = np.dstack([*np.indices((200, 200)), np.zeros((200, 200))]).astype(np.uint8)
    view, rng = Preprocessing(height=100, width=100, channels=3), np.random.RandomState(0)
    crops = np.array([view.random(ramps, "name", rng, 0.08) for _ in range(300)])
    down, across = np.ptp(crops, axis=(1, 2))[:, :2].T / 198
    assert 0.07 < (down * across).min() < 0.11 and (down * across).max() > 0.9
    assert 0.72 < (down / across).min() < 0.8 and 1.25 < (down / across).max() < 1.38


def test_an_untidy_folder_just_works_and_is_left_alone(tmp_path):
    accented = unicodedata.normalize("NFD", "crème brûlée")
    save_classes(tmp_path / "Train", {accented: "red", "dog": "blue"}, count=5, size=(30, 20))
    save_classes(tmp_path / "valid", {"crème brûlée": "red", "dog": "blue"}, suffix="JPG")
    save_image(tmp_path / "Train/dog/more/really a png.jpg", 9, mode="L", format="PNG")
    save_image(tmp_path / "Train/dog/no suffix", "blue", size=(20, 50), format="JPEG")
    for junk in (".DS_Store", "dog/._dog_0.png", "dog/Thumbs.db", "dog/notes.txt", ".git/x.png"):
        (tmp_path / "Train" / junk).parent.mkdir(exist_ok=True)
        (tmp_path / "Train" / junk).write_text("junk")
    (tmp_path / "Train/dog/table.csv").write_text("BMI,weight,height,name\n" * 9)
    (tmp_path / "Train/dog/again").symlink_to(tmp_path / "Train/dog")
    before = snapshot(tmp_path / "valid")
    data = run_data(tmp_path, test_size=2)
    assert data.class_names == ("crème brûlée", "dog")
    assert data.description.sizes == {"train": 10, "validation": 4, "test": 2}
    assert data.splits["train"].inputs.shape == (10, 20, 20, 3)
    assert sorted(data.splits["test"].labels) == [0, 1]
    assert snapshot(tmp_path / "valid") == before


@pytest.mark.parametrize(
    ("size", "mode", "recipe", "keys", "shape"),
    [
        ((24, 12), "L", "small", {}, [12, 24, 1]),
        ((300, 200), "RGB", "small", {}, [64, 96, 3]),
        ((64, 64), "RGB", "finetune", {}, [96, 96, 3]),
        ((300, 300), "L", "finetune", {}, [224, 224, 1]),
        ((24, 12), "RGB", "small", {"image_size": [5, 7], "channels": 1}, [5, 7, 1]),
    ],
)
def test_the_default_size_suits_the_images_and_the_recipe(
    size, mode, recipe, keys, shape, tmp_path
):
    save_classes(tmp_path, PETS, count=3, size=size, mode=mode)
    assert run_data(tmp_path, f"custom/mit:{recipe}", **keys).description.input_shape == shape


def test_a_run_is_never_written_among_the_classes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(save_classes(tmp_path, PETS))
    assert main(["train", "--config=custom/mit", "--data_dir=."]) == 2
    assert "inside --data_dir" in capsys.readouterr().err and not (tmp_path / "runs").exists()


def test_a_streamed_test_split_is_tried_before_training(tmp_path):
    for part, count in (("train", 5), ("test", 2)):
        save_classes(tmp_path / part, PETS, count)
    (tmp_path / "test/dog/dog_0.png").write_text("junk")
    with pytest.raises(InputError, match=r"dog_0\.png can't be read"):
        unreadable.require_readable_held_out(run_data(tmp_path, streaming=True))


def test_trains_can_be_a_class(tmp_path):
    assert read_dataset("custom", save_classes(tmp_path, {"bus": 1, "train": 2})).class_names == (
        "bus",
        "train",
    )


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ("train/a/1 train/b/1 val/a/1", r"validation split, .*val, has no images of 'b'"),
        ("train/a/1 train/b/1 test/a/1 test/B/1", "train split.* no images of 'B'"),
        ("train/a/1 train/b/1 test/1", "test have no class"),
        ("train/a/1 train/b/1 val/a/1 valid/a/1", "both validation"),
        ("val/a/1 test/a/1", "none for train"),
        ("a/1 b/1 test/1", "none for train"),
        ("seg_train/a/1 seg_train/b/1 seg_test/a/1 seg_test/b/1", "look like splits"),
        ("training_set/a/1 training_set/b/1 Test-Set/a/1", "test split.* no images of 'b'"),
        ("a/1", "at least two classes"),
        ("1 2", "have no class"),
    ],
)
def test_a_wrong_layout_is_explained(files, cause, tmp_path):
    for name in files.split():
        save_image(tmp_path / f"{name}.png")
    with pytest.raises(InputError, match=cause):
        read_dataset("custom", tmp_path)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("cut", "truncated"),
        ("empty", "file is empty"),
        ("text", "none of JPEG"),
        ("huge", "over 5,000 pixels"),
    ],
)
def test_an_unreadable_image_stops_the_run_or_is_counted(fault, cause, tmp_path, capsys):
    photos = save_classes(tmp_path / "photos", PETS, count=4)
    side = 80 if fault == "huge" else 40
    noise = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    content = encoded(Image.fromarray(noise), "JPEG")
    bad = photos / "cat/bad one.jpg"
    bad.write_bytes({"cut": content[:-200], "empty": b"", "text": b"<html>"}.get(fault, content))
    flags = [
        f"--data_dir={photos}",
        f"--output_dir={tmp_path}/run",
        "--config.data.max_image_pixels=5000",
    ]
    assert main(["train", "--config=custom/mit", *flags]) == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert str(bad) in message and cause in message and "data.skip_unreadable=True" in message
    assert not (tmp_path / "run").exists()
    described = run_data(photos, skip_unreadable=True, max_image_pixels=5000).description
    assert sum(described.sizes.values()) == 8
    assert list(described.skipped) == [str(bad)] and cause in described.skipped[str(bad)]


PIXELS = np.arange(6 * 8 * 8 * 3).reshape(6, 8, 8, 3).astype(np.uint8)
LABELS = np.array([0, 1, 1, 0, 1, 0])


@pytest.mark.parametrize(
    ("arrays", "names"),
    [
        ({"images": PIXELS, "labels": LABELS}, ("0", "1")),
        ({"X": PIXELS.astype(float), "Y": LABELS + 1.0}, ("1", "2")),
        ({"x_train": PIXELS.transpose(0, 3, 1, 2), "y_train": np.eye(2)[LABELS]}, ("0", "1")),
        (
            {
                "train_images": PIXELS.astype(int),
                "train_labels": LABELS[:, None],
                "classes": ["b", "a"],
            },
            ("b", "a"),
        ),
        ({"data": PIXELS, "targets": np.array([b"cat", "é".encode()])[LABELS]}, ("cat", "é")),
    ],
)
def test_an_npz_as_other_tools_save_it(arrays, names, tmp_path):
    np.savez(tmp_path / "mine.npz", **arrays)
    dataset = read_dataset("custom", tmp_path / "mine.npz")
    assert (dataset.class_names, dataset.train.inputs.dtype) == (names, np.uint8)
    np.testing.assert_array_equal(dataset.train.inputs, PIXELS)
    np.testing.assert_array_equal(dataset.train.labels, LABELS)


def test_any_channel_count_is_kept_and_resized(tmp_path):
    bands = np.ones((6, 128, 128, 5), np.uint8) * np.uint8([1, 2, 3, 4, 5])
    bands[:, 0, 0, 0] = range(6)
    np.savez(tmp_path / "bands.npz", x_train=bands, y_train=LABELS, x_test=bands[:2], y_test=[0, 1])
    test = run_data(tmp_path / "bands.npz").splits["test"].inputs
    assert (test.shape, test[1, 9, 9].tolist()) == ((2, 64, 64, 5), [1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"arr_0": PIXELS, "arr_1": LABELS}, "no train images"),
        ({"x": PIXELS, "y": LABELS, "x_test": PIXELS}, "no test labels"),
        (
            {"x": PIXELS, "y": LABELS, "x_val": PIXELS[:1], "y_val": [0]},
            "validation split.* of '1'",
        ),
        ({"x": PIXELS, "images": PIXELS, "y": LABELS}, "two arrays of train images"),
        ({"x": PIXELS, "y": LABELS.astype(object)}, "Python objects"),
        ({"x": PIXELS, "y": LABELS / 2}, "name or whole number"),
        ({"x": PIXELS, "y": LABELS[:4]}, r"labels \[N\]"),
        ({}, "cut short"),
    ],
)
def test_a_wrong_npz_is_explained(arrays, cause, tmp_path):
    np.savez(tmp_path / "mine.npz", **arrays)
    if not arrays:
        os.truncate(tmp_path / "mine.npz", 10)
    with pytest.raises(InputError, match=cause):
        read_dataset("custom", tmp_path / "mine.npz")


@pytest.mark.parametrize("label", [10**9, 1e9, 2**32 + 1])
def test_a_huge_label_is_refused(label, tmp_path):
    images, labels = np.zeros((4, 8, 8), np.uint8), np.array([0, 1, 1, label])
    for names in ({}, {"class_names": ["a", "b"]}):
        with pytest.raises(InputError, match=f"labels reach {int(label)}"):
            from_arrays(images, labels, **names)
        np.savez(tmp_path / "data.npz", images=images, labels=labels, **names)
        with pytest.raises(InputError, match=str(int(label))):
            read_dataset("custom", tmp_path / "data.npz")


def test_large_codes_can_be_an_npzs_classes(tmp_path):
    np.savez(tmp_path / "data.npz", images=np.zeros((2, 8, 8), np.uint8), labels=[10**9, 22298006])
    assert read_dataset("custom", tmp_path / "data.npz").class_names == ("22298006", "1000000000")
