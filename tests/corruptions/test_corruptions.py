"""Generated corruptions, against their definitions and other libraries."""

import colorsys
import io

import numpy as np
import pytest
from helpers import fashion
from PIL import Image
from scipy import ndimage

from calib_jax.corruptions import TYPES, blur, corrupt
from calib_jax.errors import InputError

RANDOM = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
GREY = np.full((50, 32, 32, 3), 128, np.uint8)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, np.asarray(expected, float), atol=0.51)


@pytest.mark.parametrize("name", TYPES)
def test_each_is_seeded_and_takes_any_shape(name):
    images = fashion().test.inputs[:8]
    mild, harsh = (corrupt(images, name, severity) for severity in (1, 5))
    assert not np.array_equal(mild, harsh) and not np.array_equal(harsh, images)
    np.testing.assert_array_equal(corrupt(images, name, 5), harsh)
    for shape in ((2, 4, 5, 2), (1, 70, 100, 3), (0, 8, 8, 1)):
        result = corrupt(np.resize(RANDOM, shape), name, 5)
        assert (result.shape, result.dtype) == (shape, np.uint8)


def test_the_noises_have_their_strengths_and_follow_the_seed():
    assert corrupt(GREY, "gaussian_noise", 3).std() / 255 == pytest.approx(0.08, rel=0.02)
    assert corrupt(GREY, "shot_noise", 5).std() / 255 == pytest.approx(
        (0.502 / 50) ** 0.5, rel=0.02
    )
    impulses = corrupt(GREY, "impulse_noise", 4)
    assert [np.mean(impulses == x) for x in (0, 255)] == pytest.approx([0.025, 0.025], rel=0.1)
    assert not np.array_equal(corrupt(GREY, "impulse_noise", 4, seed=1), impulses)


@pytest.mark.parametrize("name", [name for name in TYPES if "blur" in name or "elastic" in name])
def test_blurs_and_warps_leave_a_flat_image_flat(name):
    np.testing.assert_array_equal(corrupt(GREY[:3], name, 5), GREY[:3])


def test_brightness_adds_to_hsvs_value():
    def brighter(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel / 255)
        return np.multiply(colorsys.hsv_to_rgb(hue, saturation, min(value + 0.2, 1)), 255)

    images = RANDOM[:1] * (np.arange(32) > 0)[None, :, None, None].astype(np.uint8)
    assert_close(corrupt(images, "brightness", 4), np.apply_along_axis(brighter, -1, images))


def test_contrast_is_about_each_channels_mean():
    mean = RANDOM.mean(axis=(1, 2), keepdims=True)
    assert_close(corrupt(RANDOM, "contrast", 2), (RANDOM + mean) / 2)


def test_pixelate_and_jpeg_are_pillows():
    image = Image.fromarray(RANDOM[0])
    assert_close(
        corrupt(RANDOM, "pixelate", 4)[0],
        image.resize((24, 24), Image.BOX).resize((32, 32), Image.BOX),
    )
    image.save(file := io.BytesIO(), "JPEG", quality=58)
    assert_close(corrupt(RANDOM, "jpeg_compression", 3)[0], Image.open(file))


def test_defocus_at_radius_one_and_a_half_is_the_mean_of_nine():
    expected = ndimage.uniform_filter(RANDOM.astype(float), (1, 3, 3, 1), mode="mirror")
    assert_close(corrupt(RANDOM, "defocus_blur", 5), expected)


def test_zoom_blur_is_the_mean_of_scipys_zooms():
    views = [RANDOM[0].astype(float)]
    for factor in np.arange(100, 107) / 100:
        side = int(np.ceil(32 / factor))
        centre = views[0][(32 - side) // 2 :, (32 - side) // 2 :][:side, :side]
        large = ndimage.zoom(centre, (factor, factor, 1), order=1, mode="nearest")
        views.append(large[(len(large) - 32) // 2 :, (len(large) - 32) // 2 :][:32, :32])
    assert_close(corrupt(RANDOM, "zoom_blur", 1)[0], np.mean(views, axis=0))


def test_a_streak_is_a_one_sided_gaussian():
    dot = np.zeros((1, 32, 32, 1), np.float32)
    dot[0, 16, 16] = 1
    weights = np.exp(-(np.arange(5) ** 2) / 2)
    np.testing.assert_allclose(
        blur.streak(dot, np.zeros(1), 6, 1)[0, 16, 16:11:-1, 0], weights / weights.sum(), rtol=1e-5
    )


def test_mild_glass_copies_each_pixel_from_above_or_the_left():
    places = np.dstack([*np.indices((32, 32)), np.zeros((32, 32))]).astype(np.uint8)[None]
    moves = (corrupt(places, "glass_blur", 1).astype(int) - places)[0, 2:, 2:, :2]
    assert set(map(tuple, moves.reshape(-1, 2))) == {(0, 0), (0, -1), (-1, 0), (-1, -1)}


def test_fog_and_snow_on_a_flat_image():
    foggy, level = corrupt(GREY, "fog", 4), 128 / 255
    assert_close(foggy.max(axis=(1, 2, 3)), [128] * 50)
    assert_close(foggy.min(axis=(1, 2, 3)), [255 * level**2 / (level + 1)] * 50)
    snowy = corrupt(GREY, "snow", 2)
    assert_close(snowy.min(), 255 * (0.9 * level + 0.1 * (1.5 * level + 0.5)))
    assert np.abs(snowy.astype(int) - snowy[:, ::-1, ::-1]).max() <= 1 < snowy.std()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((GREY, "fog", 0), "severity"),
        ((GREY, "fog", 6), "severity"),
        ((GREY, "frost", 1), "frost"),
        ((GREY / 255, "fog", 1), "uint8"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        corrupt(*arguments)
