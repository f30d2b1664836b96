"""Inputs on another scale, in another layout or numbered otherwise are never used in silence."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ROOT

from calib_jax import (
    Batch,
    Context,
    attacks,
    augmentations,
    autolabel,
    corruptions,
    images,
    methods,
    models,
)
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.errors import InputError
from calib_jax.evaluation.predictor import Predictor

KEY = jax.random.key(0)
PIXELS = np.random.default_rng(0).random((4, 8, 8, 3), np.float32)
LABELS = np.arange(4) % 3


def predict(inputs):
    return inputs.mean(axis=(1, 2))


def through(prepare):
    context = Context(key=KEY, shared_key=KEY, num_classes=3, predict=predict)
    return lambda x: prepare(context, Batch.create(x, LABELS, 3)).inputs


IMAGE_OPERATIONS = {
    "augmix": through(augmentations.augmix(max_depth=1).apply),
    "randaugment": through(augmentations.randaugment().apply),
    "trivialaugment": through(augmentations.trivialaugment().apply),
}
NEED_UNIT_RANGE = IMAGE_OPERATIONS | {
    "pgd": lambda x: attacks.pgd(KEY, predict, x, LABELS, 0.01, num_steps=1),
    "ccat": through(methods.ccat(num_steps=1).prepare),
}
NEED_CHANNELS_LAST = IMAGE_OPERATIONS | {
    "cutmix": through(augmentations.cutmix().apply),
    "crop": lambda x: images.random_crop(KEY, x, 2),
    "flip": lambda x: images.random_flip(KEY, x),
    "corrupt": lambda x: corruptions.corrupt((255 * x).astype(np.uint8), "fog", 1),
}


@pytest.mark.parametrize("name", NEED_UNIT_RANGE)
def test_known_values_outside_the_unit_range_are_refused(name):
    for inputs in ((PIXELS - PIXELS.mean()) / PIXELS.std(), 255 * PIXELS):
        with pytest.raises(InputError, match=r"these run from .* inside the model"):
            NEED_UNIT_RANGE[name](inputs)
    with pytest.raises(InputError, match="by 255"):
        NEED_UNIT_RANGE[name]((255 * PIXELS).astype(np.uint8))


@pytest.mark.parametrize("name", NEED_UNIT_RANGE)
def test_under_jit_such_an_image_becomes_nan_and_the_others_are_untouched(name):
    function, inputs = jax.jit(NEED_UNIT_RANGE[name]), PIXELS.copy()
    inputs[3] = 2 * inputs[3] - 1
    got, clean = function(inputs), function(PIXELS)
    assert np.isnan(got[3]).mean() > 0.5 and np.isfinite(clean).all()
    np.testing.assert_array_equal(got[:3], clean[:3])


def test_rounding_just_above_one_is_accepted():
    white = jnp.nextafter(jnp.ones(PIXELS.shape, jnp.bfloat16), 2)
    assert np.isfinite(NEED_UNIT_RANGE["pgd"](white).astype(float)).all()


@pytest.mark.parametrize("name", NEED_CHANNELS_LAST)
def test_other_layouts_are_refused(name):
    for inputs in (PIXELS.transpose(0, 3, 1, 2), PIXELS[:, None, :, :, 0], PIXELS[..., 0]):
        with pytest.raises(InputError, match=r"height, width, channels|H, W, C"):
            NEED_CHANNELS_LAST[name](inputs)


def test_labels_that_count_from_one_are_refused():
    with pytest.raises(InputError, match="from 0 to 2, but these run from 1 to 3"):
        Batch.create(PIXELS, LABELS + 1, 3)
    with pytest.raises(InputError, match="from 0 to 2"):
        autolabel.soft_labels([1.0], 0, [1, 2, 3], 3)


def test_a_predictor_that_trained_on_floats_in_the_unit_range_refuses_other_scales():
    model = models.small(3, width=2)
    predictor = Predictor(
        models.Classifier(model),
        jax.jit(model.init)(KEY, PIXELS),
        class_names="abc",
        temperature=None,
        input_shape=PIXELS.shape[1:],
        takes_pixels=False,
        preprocessing=Preprocessing(height=8, width=8, channels=3),
    )
    assert predictor.logits(PIXELS).shape == (4, 3)
    for inputs in (255 * PIXELS, PIXELS - 0.5, list(255 * PIXELS)):
        with pytest.raises(InputError, match=r"floats in \[0, 1\]"):
            predictor.logits(inputs)
    for inputs in (PIXELS.transpose(0, 3, 1, 2), list(PIXELS.transpose(0, 3, 1, 2))):
        with pytest.raises(InputError, match=r"shape|channels"):
            predictor.logits(inputs)


def test_the_manuals_nnx_example_measures_in_evaluation_mode():
    example = (ROOT / "docs/own-loop.md").read_text().rpartition("```python\n")[2]
    names = {}
    exec(example.partition("table = method.init")[0], names)
    model, inputs = names["model"], names["x"][:8]
    predict = names["context"](KEY, None, model).predict
    np.testing.assert_allclose(predict(inputs)[:2], predict(inputs[:2]), atol=1e-5)
    norm = model.layers[1]
    assert not norm.use_running_average and not norm.mean[...].any()
