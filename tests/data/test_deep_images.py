"""Images of more than 8 bits keep their contrast, and odd files are read or named."""

import io
import itertools
import json
import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from data_helpers import decode
from helpers import SHARED, as_flags, needs_shared, run_data, save_classes
from PIL import Image, ImageOps

import calib_jax
from calib_jax.cli import main
from calib_jax.data import decoding, from_arrays, read_dataset
from calib_jax.errors import InputError

RAMP = np.linspace(0, 1, 48 * 64).reshape(48, 64)
RANGES = {
    "12 bits": (0, 4095, np.uint16),
    "CT": (-1000, 400, np.int16),
    "kelvin": (285, 315, np.float32),
    "just over 1": (0, 1.02, np.float32),
    "tiny": (0, 1e-4, np.float64),
    "32 bits": (10**6, 10**9, np.uint32),
}


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def ramps(low, high, dtype, count=12):
    """One ramp, shifted so that no two are copies."""
    return np.array([np.roll(low + (high - low) * RAMP, i) for i in range(count)]).astype(dtype)


def save_files(root, images, encode=tiff, suffix="tif"):
    for index, image in enumerate(images):
        (root / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        (root / "ab"[index % 2] / f"{index:02d}.{suffix}").write_bytes(encode(image))
    return root


def num_levels(data, split="train"):
    return min(len(np.unique(image)) for image in np.asarray(data.splits[split].inputs))


@pytest.mark.parametrize("name", RANGES)
def test_files_keep_their_grey_levels(name, tmp_path):
    data = run_data(save_files(tmp_path, ramps(*RANGES[name])))
    assert num_levels(data) == num_levels(data, "test") == 256
    stored = data.description.preprocessing["intensity_range"]
    assert stored == pytest.approx(RANGES[name][:2])
    assert not any("grey levels" in warning for warning in data.description.warnings)


@pytest.mark.parametrize("name", ["12 bits", "CT", "kelvin", "32 bits"])
def test_arrays_keep_their_grey_levels_when_they_are_resized(name, tmp_path):
    np.savez(tmp_path / "a.npz", images=ramps(*RANGES[name]), labels=np.arange(12) % 2)
    data = run_data(tmp_path / "a.npz", image_size=[47, 63])
    assert num_levels(data) > 240
    assert data.preprocessing.intensity_range == pytest.approx(RANGES[name][:2])


def test_python_arrays_of_16_bits_are_scaled_and_floats_only_on_request():
    labels = np.arange(12) % 2
    assert num_levels(run_data(None, data=from_arrays(ramps(*RANGES["CT"]), labels))) == 256
    floats = from_arrays(ramps(*RANGES["kelvin"])[..., None], labels)
    assert run_data(None, data=floats).splits["train"].inputs.min() == 285
    assert num_levels(run_data(None, data=floats, intensity_range=[285, 315])) == 256


def test_12_bit_colour_in_png_and_compressed_tiff(tmp_path):
    images = ramps(*RANGES["12 bits"])[..., None].repeat(3, axis=-1)
    images[..., 1] = images[:, ::-1, :, 1]
    for suffix, encode in (
        ("png", imagecodecs.png_encode),
        ("tif", lambda x: tiff(x, compression="lzw")),
    ):
        data = run_data(save_files(tmp_path / suffix, images, encode, suffix))
        assert num_levels(data) == 256 and data.preprocessing.channels == 3


def test_one_range_from_training_alone_keeps_absolute_values(tmp_path):
    save_files(tmp_path / "train", [*ramps(0, 1000, np.int16, 6), *ramps(1000, 2000, np.int16, 6)])
    save_files(tmp_path / "test", ramps(-5000, 30000, np.int16, 2))
    data = run_data(tmp_path, validation_size=0)
    assert data.preprocessing.intensity_range == [0, 2000]
    assert {int(image.max()) for image in data.splits["train"].inputs} == {128, 255}


@pytest.mark.parametrize(
    ("dtype", "value", "count"),
    [
        (np.uint16, 60000, 2),
        (np.int16, -32768, 900),
        (np.uint16, 65535, 900),
        (np.float32, np.nan, 9),
    ],
)
def test_hot_pixels_and_padding_do_not_flatten_the_rest(dtype, value, count, tmp_path):
    images = ramps(100, 1100, dtype)
    images.reshape(12, -1)[:, :: 3072 // count] = value
    assert num_levels(run_data(save_files(tmp_path, images))) > 240


def test_a_key_sets_the_range_and_a_poor_one_gets_a_warning(tmp_path):
    folder = save_files(tmp_path, ramps(*RANGES["CT"]))
    windowed = np.sort(run_data(folder, intensity_range=[-160, 240]).splits["test"].inputs.ravel())
    expected = np.clip((ramps(*RANGES["CT"])[0].ravel() + 160) * (255 / 400), 0, 255).round()
    np.testing.assert_array_equal(windowed, expected)
    (warning, *_) = run_data(
        folder, intensity_range=[0, 65535], test_size=2, validation_size=2
    ).description.warnings
    assert "keep fewer than 20 grey levels" in warning
    for wrong in ([5], [5, 5], ["a", "b"]):
        with pytest.raises(InputError, match=r"data\.intensity_range must be"):
            run_data(folder, intensity_range=wrong)


def test_a_16_bit_photo_among_8_bit_ones_looks_like_them(tmp_path):
    save_classes(tmp_path, {"a": 10, "b": 200}, count=5, mode="L")
    Image.fromarray(np.uint16(257 * (100 + 50 * RAMP))).save(tmp_path / "a/deep.png")
    assert run_data(tmp_path, test_size=0, validation_size=0).preprocessing.intensity_range is None


def test_the_run_stores_its_range_and_predicts_with_it(tmp_path, capsys):
    images = ramps(0, 2000, np.uint16, 24)
    images[1::2] += 2000
    changes = {"num_epochs": 1, "batch_size": 8, "model.width": 2, "data.test_size": 4}
    flags = [f"--data_dir={save_files(tmp_path / 'ct', images)}", f"--output_dir={tmp_path}/run"]
    assert main(["train", "--config=custom/deterministic", *flags, *as_flags(changes)]) == 0
    assert "intensity range from 0 to 4000" in capsys.readouterr().out
    stored = json.loads((tmp_path / "run/config.json").read_text())["dataset"]["preprocessing"]
    assert stored["intensity_range"] == [0, 4000]
    predictor, saved = (
        calib_jax.load(tmp_path / "run"),
        np.load(tmp_path / "run/predictions/test.npz"),
    )
    files = [sorted(tmp_path.glob("ct/*/*"))[row] for row in saved["ids"]]
    raw = np.array([tifffile.imread(file) for file in files])
    pixels = np.round(raw * (255 / 4000)).astype(np.uint8)
    for inputs in (
        files,
        [*map(Image.open, files)],
        raw,
        list(raw),
        raw / 65535,
        pixels,
        pixels / 255,
    ):
        np.testing.assert_allclose(predictor.logits(inputs), saved["logits"], atol=1e-4)
    assert not capsys.readouterr().err
    (tmp_path / "bright.tif").write_bytes(tiff(ramps(9000, 9900, np.uint16)[0]))
    assert main(["predict", f"{tmp_path}/run", f"{tmp_path}/bright.tif"]) == 0
    assert "fewer than 20 grey levels under the intensity range" in capsys.readouterr().err


GREY = np.round(255 * RAMP).astype(np.uint8)
COLOUR = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
OPAQUE = np.full((48, 64, 1), 65535, np.uint16)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (tiff(GREY, photometric="miniswhite"), 255 - GREY),
        (tiff(257 * np.uint16(GREY), photometric="miniswhite"), 255 - GREY),
        (tiff(257 * np.uint16(GREY), byteorder=">", bigtiff=True), GREY),
        (tiff(GREY / 255), GREY),
        (
            tiff(257 * np.uint16(COLOUR).transpose(2, 0, 1), photometric="rgb", planarconfig=2),
            COLOUR,
        ),
        (tiff(COLOUR.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}), COLOUR),
        (tiff(COLOUR, photometric="minisblack", planarconfig=1), COLOUR),
        (tiff(np.dstack([257 * np.uint16(COLOUR), OPAQUE])), COLOUR),
        (imagecodecs.png_encode(np.dstack([257 * np.uint16(GREY), OPAQUE])), GREY),
        (imagecodecs.png_encode(np.dstack([np.uint16(COLOUR), 0 * OPAQUE])), 0 * COLOUR + 255),
        (tiff(257 * np.uint16(GREY), extratags=[(274, "H", 1, 6)]), np.rot90(GREY, -1)),
        (tiff(GREY, extratags=[(274, "H", 1, 6)]), np.rot90(GREY, -1)),
    ],
    ids=lambda value: "",
)
def test_tiffs_and_pngs_that_pillow_misreads(content, expected):
    np.testing.assert_array_equal(decode(content, "name"), np.atleast_3d(expected))
    assert decoding.measure(content, "name") == np.atleast_3d(expected).shape


@pytest.mark.parametrize("dtype", ["u2", "i2", "u4", "i4", "f4", "rgb"])
def test_deep_tiffs_are_exact_and_the_usual_ones_need_only_pillow(dtype, monkeypatch):
    shape, dtype = ((37, 45, 3), "u2") if dtype == "rgb" else ((37, 45, 1), dtype)
    values = np.random.default_rng(0).integers(2**32, size=shape).astype(dtype)
    turned = [(274, "H", 1, 6)]
    layouts = [{"rowsperstrip": 8}, {"tile": (16, 16), "bigtiff": True}, {"extratags": turned}]
    compressions = [(None, False), ("lzw", False), ("zlib", True), ("packbits", False)]
    for order, layout, (name, predicts) in itertools.product("<>", layouts, compressions):
        options = {"byteorder": order, "compression": name, "predictor": predicts, **layout}
        content = tiff(values.squeeze(), **options)
        with monkeypatch.context() as patch:
            if order == "<":
                patch.setitem(sys.modules, "tifffile", None)
            pixels = decoding.read_pixels(content, "name")
            assert decoding.measure(content, "name") == pixels.shape
        expected = np.rot90(values, -1) if "extratags" in layout else values
        np.testing.assert_array_equal(pixels, expected, strict=True)


def test_an_unusual_tiff_says_what_to_install(monkeypatch):
    content = tiff(RAMP)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with pytest.raises(InputError, match=r"x\.tif.*pip install tifffile"):
        decoding.read_pixels(content, "x.tif")


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_pngs_keep_both_bytes(channels):
    values = np.random.default_rng(0).integers(2**16, size=(9, 7, channels), dtype=np.uint16)
    expected = values
    if channels % 2 == 0:
        values[..., -1] = 65535 * (values[..., -1] % 2)
        expected = np.where(values[..., -1:], values[..., :-1], 65535)
    content = imagecodecs.png_encode(values)
    np.testing.assert_array_equal(decoding.read_pixels(content, "name"), expected)
    if channels == 3:  # a chunk after the header names one colour as transparent
        chunk = b"tRNS" + values[2, 3].astype(">u2").tobytes()
        chunk = struct.pack(">I10sI", 6, chunk, zlib.crc32(chunk))
        expected[2, 3] = 65535
        pixels = decoding.read_pixels(content[:33] + chunk + content[33:], "name")
        np.testing.assert_array_equal(pixels, expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_pillows(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(COLOUR).save(file := io.BytesIO(), "PNG", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(file))
    np.testing.assert_array_equal(decode(file.getvalue(), "name"), expected)


@pytest.mark.parametrize(
    ("entries", "shape"),
    [
        # Orientation 6, and an XResolution that is text and not a fraction.
        ([(0x0112, 3, 1, b"\6\0\0\0"), (0x011A, 2, 3, b"72\0\0")], (64, 48, 3)),
        ([(0x0112, 2, 2, b"6\0\0\0")], (48, 64, 3)),
        (None, (48, 64, 3)),
    ],
)
def test_odd_exif_does_not_stop_a_photo(entries, shape):
    exif = b"Exif\0\0no TIFF header"
    if entries:
        fields = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
        exif = b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + fields + bytes(4)
    Image.fromarray(COLOUR).save(file := io.BytesIO(), "JPEG", exif=exif)
    assert decode(file.getvalue(), "x").shape == decoding.measure(file.getvalue(), "x")
    assert decoding.measure(file.getvalue(), "x") == shape


def test_a_png_with_a_large_colour_profile():
    Image.fromarray(COLOUR).save(file := io.BytesIO(), "PNG", icc_profile=bytes(2**21))
    np.testing.assert_array_equal(decode(file.getvalue(), "name"), COLOUR)


DICOM, HEIC = bytes(128) + b"DICM" + bytes(99), b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEIC, "HEIC format. Convert it to JPEG"),
        (DICOM, "DICOM format. Save each image as a 16-bit TIFF"),
        (tiff(np.zeros((5, 8, 8), np.uint8)), "a stack of 5 images"),
        (tiff(np.zeros((2, 8, 8), np.uint16), imagej=True), "2 channels.*npz"),
        (tiff(np.zeros((64, 64), np.uint16))[:999], "can't be read"),
    ],
    ids=lambda value: str(value)[:9],
)
def test_what_is_not_read_is_named_with_its_remedy(content, cause):
    with pytest.raises(InputError, match=cause):
        decode(content, "name")


def test_files_that_are_skipped_are_counted_by_kind(tmp_path, capsys):
    save_classes(tmp_path / "train", {"a": "red", "b": "blue"})
    save_classes(tmp_path / "extra", {"a": "red"}, count=3)
    files = {"1.dcm": DICOM, "IM0001": DICOM, "x.txt": b"", "y.TXT": b"", ".DS_Store": b""}
    for name, content in files.items():
        (tmp_path / "train/a" / name).write_bytes(content)
    (tmp_path / "train/b/gone").symlink_to("nowhere")
    assert read_dataset("custom", tmp_path).passed_over == {
        "DICOM files": 2,
        ".txt files": 2,
        "hidden or system files and folders": 1,
        "broken links": 1,
        "images in 'extra', which is no split": 3,
    }
    shown = capsys.readouterr().err
    assert "DICOM files (2)" in shown and "pydicom" in shown
    for path in tmp_path.glob("train/a/*.png"):
        path.unlink()
    with pytest.raises(InputError, match=r"no images of 'a'.*DICOM format"):
        read_dataset("custom", tmp_path)


@pytest.mark.slow
def test_photos_of_108_and_200_megapixels_with_the_limit_raised(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    photos = save_classes(tmp_path / "photos", {"a": "red", "b": "blue"}, count=8)
    changes = {"num_epochs": 1, "batch_size": 8, "model.width": 2}
    train = ["train", "--config=custom/deterministic", f"--data_dir={photos}", *as_flags(changes)]
    assert main([*train, f"--output_dir={tmp_path}/small"]) == 0
    Image.new("L", (12_000, 9000), 90).save(photos / "a/108.jpg")
    Image.new("L", (16_320, 12_256), 200).save(photos / "b/200.jpg")
    train.append(f"--output_dir={tmp_path}/large")
    predict = ["predict", f"{tmp_path}/small", str(photos)]
    for command, flag in (
        (train, "--config.data.max_image_pixels"),
        (predict, "--max_image_pixels"),
    ):
        assert main(command) == 2 and f"{flag}=N" in capsys.readouterr().err
        assert main([*command, f"{flag}=210000000"]) == 0
    assert main(["predict", f"{tmp_path}/large", f"{photos}/b/200.jpg"]) == 0


@needs_shared
def test_the_reference_files():
    def pixels(name):
        return decode((SHARED / "cases/images" / name).read_bytes(), name).astype(int)

    assert abs(pixels("g16white.tif") - pixels("g8white.tif")).max() <= 1
    for name in ("planar16.tif", "imagej3ch.tif"):
        assert abs(pixels(name) - pixels("expected_rgb.tif")).max() <= 1
    assert pixels("exif_res_text.jpg").shape[:2] == (48, 64)
    assert len(np.unique(pixels("f64.tif"))) == 256 and pixels("bigicc.png").size
    with pytest.raises(InputError, match="HEIC"):
        pixels("IMG_0001.HEIC")
