import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_context
from PIL import Image, ImageEnhance, ImageOps
from scipy import special, stats

import calib_jax
from calib_jax import Batch, augmentations, images
from calib_jax.augmentations.buckets import bucket_of
from calib_jax.images.wide_operations import WIDE_OPERATIONS, apply_wide


def one_hot_batch(size, num_classes=10):
    labels = np.arange(size) % num_classes
    return Batch.create(np.eye(num_classes, dtype=np.float32)[labels], labels, num_classes)


def constant_batch(size, value):
    return Batch.create(jnp.full((size, 2, 2, 1), value), np.zeros(size, int), 10)


def test_buckets_are_closed_above_and_zero_joins_the_first():
    assert bucket_of(jnp.array([0, 0.1, 0.25, 0.26, 1]), 4).tolist() == [0, 0, 0, 1, 3]


@pytest.mark.parametrize("per_example", [False, True])
@pytest.mark.parametrize("concentration", [0.1, 1.0])
def test_mixup_mixes_inputs_and_targets_alike(per_example, concentration):
    mixup = augmentations.mixup(concentration=concentration, per_example=per_example)
    batch = one_hot_batch(32)
    mixed = jax.jit(jax.vmap(lambda seed: mixup.apply(make_context(seed), batch)))(jnp.arange(50))
    np.testing.assert_allclose(mixed.inputs, mixed.targets, atol=1e-7)
    assert np.all(np.asarray(mixed.targets)[:, np.arange(32), batch.labels] >= 0.5)
    assert (np.ptp(mixed.extras["minor_weights"], axis=1).max() > 0) == per_example
    expected = np.maximum(np.ceil(10 * np.asarray(mixed.extras["minor_weights"])) - 1, 0)
    np.testing.assert_array_equal(mixed.extras["buckets"], expected)


def test_mixup_draws_uniformly_inside_a_bucket():
    mixed = augmentations.mixup(concentration=0.1).apply(make_context(), one_hot_batch(2000), 3)
    assert stats.kstest(mixed.extras["minor_weights"], stats.uniform(0.3, 0.1).cdf).pvalue > 0.01


def test_padding_is_never_a_partner():
    batch = one_hot_batch(10)
    mask = np.array([1, 0, 1, 1, 0, 0, 1, 0, 0, 0], bool)
    batch = batch.replace(mask=mask, inputs=jnp.where(mask[:, None], batch.inputs, np.nan))
    apply = jax.jit(lambda seed: augmentations.mixup().apply(make_context(seed), batch, 2))
    for mixed in jax.device_get([apply(seed) for seed in range(10)]):
        assert sorted(mixed.extras["minor_labels"][mask].tolist()) == [0, 2, 3, 6]
        assert np.isfinite(mixed.inputs[mask]).all()


def test_augmix_buckets_fix_the_depth_and_the_clean_weight(monkeypatch):
    def depth_as_pixels(inputs, operations, levels, depths):
        seen.update(operations=operations, levels=levels, depths=depths)
        return jnp.zeros_like(inputs)

    seen = {}
    monkeypatch.setattr(images, "apply_chains", depth_as_pixels)
    for bucket in (None, np.arange(3000) % 15):
        batch = augmentations.augmix().apply(make_context(), constant_batch(3000, 1.0), bucket)
        weights, buckets = np.asarray(batch.inputs[:, 0, 0, 0]), batch.extras["buckets"]
        np.testing.assert_array_equal(buckets, (seen["depths"] - 1) * 5 + np.ceil(5 * weights) - 1)
        assert bucket is None or np.array_equal(buckets, bucket)
        assert stats.chisquare(np.bincount(buckets, minlength=15)).pvalue > 0.01
        assert stats.kstest(weights, "uniform").pvalue > 0.01
    assert np.unique(seen["operations"]).tolist() == list(range(9))
    levels = np.ravel(seen["levels"])
    assert stats.kstest(abs(levels), stats.uniform(0.1, 2.9).cdf).pvalue > 0.01
    assert 0.47 < np.mean(levels > 0) < 0.53


def test_augmix_refuses_pixels_that_are_not_floats():
    with pytest.raises(ValueError, match="floats in"):
        augmentations.augmix().apply(make_context(), constant_batch(2, np.uint8(3)))


def test_three_identity_chains_leave_an_image_alone(monkeypatch):
    monkeypatch.setattr(images, "apply_chains", lambda inputs, *chains: inputs)
    batch = augmentations.augmix(width=3).apply(make_context(), constant_batch(50, 0.25))
    np.testing.assert_allclose(batch.inputs, 0.25, rtol=1e-6)


def test_three_chains_get_dirichlet_weights(monkeypatch):
    def only_the_first_is_white(inputs, *chains):
        return jnp.zeros_like(inputs).at[::3].set(1)

    monkeypatch.setattr(images, "apply_chains", only_the_first_is_white)
    augmix = augmentations.augmix(width=3, num_weight_buckets=1000)
    batch = augmix.apply(make_context(), constant_batch(2000, 0.0), bucket=0)  # almost no clean
    assert stats.kstest(batch.inputs[:, 0, 0, 0], stats.beta(1, 2).cdf).pvalue > 0.01


def test_randaugment_has_a_bucket_for_each_operation_and_strength(monkeypatch):
    seen = []
    monkeypatch.setattr(images, "apply_chains", lambda x, *chains: seen.extend(chains) or x)
    randaugment = augmentations.randaugment()
    batch = randaugment.apply(make_context(), constant_batch(2000, 0.5))
    operations, levels, depths = map(np.ravel, seen)
    np.testing.assert_array_equal(batch.extras["buckets"], 10 * operations + abs(levels) - 1)
    assert len(np.unique(batch.extras["buckets"])) == randaugment.num_buckets == 100
    assert set(depths) == {1} and set(np.sign(levels)) == {-1, 1}


def test_a_users_function_gets_strengths_inside_the_bucket():
    shift = augmentations.from_function(lambda key, x, s: x + s, max_strength=8.0, num_buckets=4)
    batch = Batch.create(jnp.zeros(500), np.zeros(500, int), 2)
    shifted = shift.apply(make_context(), batch, 2)
    assert stats.kstest(shifted.inputs, stats.uniform(4, 2).cdf).pvalue > 0.01
    drawn = shift.apply(make_context(), batch)
    np.testing.assert_array_equal(drawn.extras["buckets"], np.ceil(drawn.inputs / 2) - 1)


@pytest.mark.parametrize("per_example", [False, True])
def test_cutmix_mixes_targets_by_the_area_that_it_pasted(per_example):
    size = 256
    inputs = jnp.broadcast_to(
        jnp.arange(size, dtype="float32")[:, None, None, None], (size, 16, 12, 1)
    )
    batch = calib_jax.Batch.create(inputs, jnp.arange(size), size)
    cutmix = augmentations.cutmix(per_example=per_example, probability=0.5 if per_example else 1.0)
    for bucket in (None, 3):
        mixed = jax.jit(lambda x, bucket=bucket: cutmix.apply(make_context(0, size), x, bucket))(
            batch
        )
        areas = [
            np.bincount(x.astype(int).ravel(), None, size) / x.size
            for x in np.asarray(mixed.inputs)
        ]
        np.testing.assert_allclose(mixed.targets, areas, atol=1e-6)
        minor = np.asarray(mixed.extras["minor_weights"])
        assert minor.max() <= 0.5
        if bucket:
            assert minor.mean() == pytest.approx(0.35, abs=0.015)
        else:
            np.testing.assert_array_equal(mixed.extras["buckets"], np.ceil(10 * minor).clip(1) - 1)
            assert np.mean(minor == 0) == pytest.approx(0.5 * per_example, abs=0.1)
            assert (len(set(minor)) > 1) == per_example


def test_regmixup_averages_the_clean_and_the_mixed_halves():
    batch, seen = calib_jax.Batch.create(jnp.eye(8), jnp.arange(8), 8), []
    loss, _ = calib_jax.methods.regmixup().loss(
        make_context(0, 8), [lambda x: seen.append(x) or 3 * x], batch
    )
    (inputs,) = np.asarray(seen)  # these inputs are their own targets
    np.testing.assert_array_equal(inputs[:8], np.eye(8))
    assert 0.5 <= inputs[8:].max(axis=1).min() < 0.8
    assert loss == pytest.approx(
        -(inputs * special.log_softmax(3 * inputs, axis=1)).sum(axis=1).mean()
    )


def test_trivialaugments_operations_match_pillows():
    pixels = np.random.default_rng(0).integers(20, 200, (16, 16, 3), np.uint8)
    image = Image.fromarray(pixels)

    def warped(*coefficients):
        return image.transform(image.size, Image.AFFINE, coefficients, Image.BILINEAR)

    for s in (-1.0, -0.5, 0.0, 1 / 3, 1.0):
        enhancers = (
            ImageEnhance.Color,
            ImageEnhance.Contrast,
            ImageEnhance.Brightness,
            ImageEnhance.Sharpness,
        )
        expected = [
            image,
            ImageOps.autocontrast(image),
            ImageOps.equalize(image),
            ImageOps.posterize(image, 8 - round(6 * abs(s))),
            ImageOps.solarize(image, 256 - int(256 * abs(s))),
            image.rotate(int(135 * s), Image.BILINEAR),
            warped(1, 0.99 * s, 0, 0, 1, 0),
            warped(1, 0, 0, 0.99 * s, 1, 0),
            warped(1, 0, int(16 * s), 0, 1, 0),
            warped(1, 0, 0, 0, 1, int(16 * s)),
            *(enhancer(image).enhance(1 + 0.99 * s) for enhancer in enhancers),
        ]
        images = jnp.stack([pixels / 255] * 14)
        results = jax.jit(apply_wide)(images, jnp.arange(14), jnp.full(14, s))
        for name, ours, theirs in zip(
            WIDE_OPERATIONS, np.round(255 * results), expected, strict=True
        ):
            # A pixel whose source lies exactly on the border may fall on either side of it.
            assert np.mean(abs(ours - np.asarray(theirs)) > 1) < 0.01, (name, s)


def test_trivialaugment_leaves_out_the_test_corruptions_and_cuts_a_box_out():
    trivial = augmentations.trivialaugment()
    assert not {name.partition(",")[0] for name in trivial.bucket_names} & {
        "contrast",
        "brightness",
        "sharpness",
    }
    batch = calib_jax.Batch.create(jnp.ones((64, 16, 16, 1)), jnp.zeros(64, int), 2)
    cut = np.asarray(trivial.apply(make_context(), batch, 0).inputs) == 0.5
    assert cut.sum(axis=(1, 2, 3)).max() == 64 and cut.sum(axis=(1, 2, 3)).min() >= 16
