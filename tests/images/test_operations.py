"""The image operations against Pillow, on real images."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SHARED, fashion, needs_shared
from PIL import Image, ImageEnhance, ImageOps

from calib_jax import images
from calib_jax.images import chains

pytestmark = pytest.mark.usefixtures("optimized")

LEVELS = [0.1, 0.9, -1.7, 2.5, -3.0, *range(1, 11), -10]
EXACT = {"equalize", "posterize", "solarize", "translate_x", "translate_y"}


def with_pillow(pixels, name, level):
    image = Image.fromarray(pixels.squeeze(-1) if pixels.shape[-1] == 1 else pixels)
    size, sign = abs(level), np.sign(level)

    def affine(*coefficients):
        return image.transform(image.size, Image.AFFINE, coefficients, Image.BILINEAR)

    result = {
        "autocontrast": lambda: ImageOps.autocontrast(image),
        "equalize": lambda: ImageOps.equalize(image),
        "posterize": lambda: ImageOps.posterize(image, max(1, 4 - int(size * 4 / 10))),
        "solarize": lambda: ImageOps.solarize(image, 256 - int(size * 256 / 10)),
        "rotate": lambda: image.rotate(sign * int(3 * size), Image.BILINEAR),
        "shear_x": lambda: affine(1, 0.03 * level, 0, 0, 1, 0),
        "shear_y": lambda: affine(1, 0, 0, 0.03 * level, 1, 0),
        "translate_x": lambda: affine(1, 0, sign * int(size * image.width / 30), 0, 1, 0),
        "translate_y": lambda: affine(1, 0, 0, 0, 1, sign * int(size * image.height / 30)),
        "color": lambda: ImageEnhance.Color(image).enhance(0.1 + 0.18 * size),
    }[name]()
    return np.asarray(result).reshape(pixels.shape)


@jax.jit
def with_ours(pixels, operations, levels, depths):
    changed = images.apply_chains(pixels / 255, operations, levels, depths)
    return jnp.round(255 * changed).astype(int)


@pytest.fixture(
    scope="module", params=["grey", "tinted", pytest.param("cifar", marks=needs_shared)]
)
def real_images(request):
    grey = fashion().train.inputs[: 3 * 4 * len(LEVELS)]
    if request.param == "grey":
        return grey[: 4 * len(LEVELS)]
    if request.param == "tinted":  # three channels, low contrast, and not square
        return np.concatenate(np.split(grey, 3), axis=-1)[:, 3:-3] // 2 + 20
    sheet = np.asarray(Image.open(SHARED / "data/cifar100/test_0.webp").convert("RGB"))
    return np.stack(np.split(sheet[:32, : 32 * 4 * len(LEVELS)], 4 * len(LEVELS), axis=1))


@pytest.mark.parametrize("name", images.OPERATIONS)
def test_agrees_with_pillow(real_images, name):
    """Five operations are exact, and the rest are within 1 of 255 at every pixel."""
    size = len(real_images)
    levels = np.resize(LEVELS, size)
    operations = np.full((size, 1), images.OPERATIONS.index(name))
    ours = with_ours(real_images, operations, levels[:, None], np.ones(size, int))
    theirs = np.stack([with_pillow(x, name, s) for x, s in zip(real_images, levels, strict=True)])
    assert np.abs(ours - theirs).max() <= (0 if name in EXACT else 1)


@pytest.mark.parametrize("name", ["autocontrast", "equalize"])
def test_a_flat_image_is_left_alone(name):
    flat = np.full((1, 8, 8, 3), 77, np.uint8)
    operations = np.array([[images.OPERATIONS.index(name)]])
    np.testing.assert_array_equal(
        with_ours(flat, operations, np.ones((1, 1)), np.ones(1, int)), flat
    )


def test_a_chain_stops_at_its_depth():
    pixels = np.repeat(fashion().train.inputs[:1], 4, axis=0)
    names = ["translate_x", "solarize", "equalize"]
    operations = np.tile([images.OPERATIONS.index(name) for name in names], (4, 1))
    expected = [pixels[0]]
    for name in names:
        expected.append(with_pillow(expected[-1], name, 3))
    ours = with_ours(pixels, operations, np.full((4, 3), 3.0), np.arange(4))
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.slow
def test_the_accelerators_form_equals_the_cpus():
    rng = np.random.default_rng(0)
    arguments = (
        fashion().train.inputs[:64],
        rng.integers(len(images.OPERATIONS), size=(64, 3)),
        rng.uniform(-10, 10, (64, 3)),
        np.tile([0, 1], 32),
    )
    one_by_one = jax.jit(chains.one_by_one)(*arguments).astype(int)
    assert np.abs(jax.jit(chains.all_at_once)(*arguments) - one_by_one).max() <= 1
    photos = rng.binomial(255, 0.4, (2, 224, 224, 3)).astype(np.uint8)
    equalize = (photos, np.ones((2, 1), int), np.zeros((2, 1)), np.ones(2, int))
    np.testing.assert_array_equal(chains.all_at_once(*equalize), chains.one_by_one(*equalize))


def test_crops_reach_every_offset_and_fill_with_black():
    image = np.arange(1, 17, dtype=np.uint8).reshape(4, 4, 1)
    crops = images.random_crop(jax.random.key(0), np.stack([image] * 200), padding=1)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    windows = {padded[y : y + 4, x : x + 4].tobytes() for y in range(3) for x in range(3)}
    assert {crop.tobytes() for crop in np.asarray(crops)} == windows


def test_about_half_are_mirrored_left_to_right():
    flipped = np.asarray(
        images.random_flip(jax.random.key(0), np.tile([[[[1], [2]]]], (400, 1, 1, 1)))
    )
    assert {tuple(image.ravel()) for image in flipped} == {(1, 2), (2, 1)}
    assert 170 < (flipped[:, 0, 0, 0] == 2).sum() < 230
