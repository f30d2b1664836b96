"""What each method does that the shared contract can't see."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_context
from scipy import special, stats

from calib_jax import Batch, Context, DataInfo, augmentations, losses, methods, models

LABELS = np.arange(12) % 4
BATCH = Batch.create(np.eye(4, dtype=np.float32)[LABELS], LABELS, 4)
NOISE = augmentations.from_function(
    lambda key, x, strength: x + strength[:, None] * jax.random.normal(key, x.shape)
)


def test_to_and_io_are_each_half_of_mixup():
    context = make_context(1, 4)
    mixed = methods.mixup().prepare(context, BATCH)
    to, io = (methods.mixup(ablation=name).prepare(context, BATCH) for name in ("to", "io"))
    assert not np.array_equal(mixed.inputs, BATCH.inputs)
    np.testing.assert_array_equal([to.inputs, to.targets], [BATCH.inputs, mixed.targets])
    np.testing.assert_array_equal([io.inputs, io.targets], [mixed.inputs, BATCH.targets])


def test_sc_mixes_with_the_partner_and_keeps_the_target():
    context, method = make_context(1, 4), methods.mixup(ablation="sc")
    minor = methods.mixup().prepare(context, BATCH).extras["minor_weights"][:, None]
    mixed = method.prepare(context, BATCH.with_extras(partner=jnp.full((12, 4), 5.0)))
    np.testing.assert_allclose(mixed.inputs, (1 - minor) * BATCH.inputs + 5 * minor, rtol=1e-6)
    np.testing.assert_array_equal(mixed.targets, BATCH.targets)
    with pytest.raises(ValueError, match="partner"):
        method.prepare(context, BATCH)


@pytest.mark.parametrize("concentration", [0.5, 1.0, 3.0])
def test_dt_shrinks_by_the_mean_folded_lambda(concentration):
    lam = 2 * stats.beta(concentration, concentration).expect(lambda x: x, lb=0.5)
    mean = np.float32([0.1, 0.2, 0.3, 0.4])
    method = methods.mixup(concentration=concentration, ablation="dt")
    state = method.init(
        DataInfo(num_classes=4, input_shape=(4,), mean_image=2 * mean, mean_label=mean)
    )
    shrunk, one_hot = method.prepare(make_context(0, 4, state=state), BATCH), np.eye(4)[LABELS]
    np.testing.assert_allclose(shrunk.inputs, 2 * mean + lam * (one_hot - 2 * mean), atol=1e-6)
    np.testing.assert_allclose(shrunk.targets, mean + lam * (one_hot - mean), atol=1e-6)


def test_jsd_is_the_clean_loss_plus_twelve_divergences_in_one_pass():
    context, method, calls = make_context(0, 4), methods.jsd(NOISE), []
    batch = method.prepare(context, BATCH)
    loss, _ = method.loss(context, [lambda x: calls.append(x.shape) or x], batch)
    views = np.float64([batch.inputs, batch.extras["first_view"], batch.extras["second_view"]])
    probs = special.softmax(views, axis=-1)
    divergence = stats.entropy(probs, probs.mean(axis=0), axis=-1).mean()
    assert loss == pytest.approx(-np.log(probs[0, np.arange(12), LABELS]).mean() + 12 * divergence)
    assert calls == [(36, 4)]
    assert not np.array_equal(views[1], views[2])


@pytest.mark.parametrize("name", ["mmce", "dca"])
def test_a_penalty_on_four_devices_is_that_of_the_whole_batch(name):
    method, inputs = (
        getattr(methods, name)(weight=2.0),
        jax.random.normal(jax.random.key(0), (12, 4)),
    )

    def loss_and_gradient(inputs, labels, axis_name):
        context = make_context(0, 4, axis_name=axis_name)
        batch = Batch.create(inputs, labels, 4)
        result = jax.value_and_grad(lambda w: method.loss(context, [lambda x: w * x], batch)[0])(
            2.0
        )
        return result if axis_name is None else jax.lax.pmean(result, axis_name)

    spread = jax.pmap(lambda *xs: loss_and_gradient(*xs, "i"), "i")
    shares = spread(np.reshape(inputs, (4, 3, 4)), LABELS.reshape(4, 3))
    whole = jax.jit(loss_and_gradient, static_argnums=2)(inputs, LABELS, None)
    np.testing.assert_allclose(np.asarray(shares)[:, 0], whole, rtol=1e-5)
    expected = losses.cross_entropy(2 * inputs, BATCH.targets) + 2 * getattr(losses, name)(
        2 * inputs, LABELS
    )
    np.testing.assert_allclose(whole[0], expected, rtol=1e-6)


def test_combined_methods_prepare_in_turn_and_refuse_two_owners():
    context = make_context(0, 4)
    both = methods.combine(b=methods.label_smoothing(smoothing=0.2), a=methods.mixup())
    expected = 0.8 * methods.mixup().prepare(context, BATCH).targets + 0.05
    np.testing.assert_allclose(both.prepare(context, BATCH).targets, expected, atol=1e-7)
    with pytest.raises(ValueError, match="2 of them define the loss"):
        methods.combine(methods.mit(), methods.focal())


def test_a_context_without_a_model_says_so():
    context = Context(key=jax.random.key(0), shared_key=jax.random.key(1), num_classes=4)
    with pytest.raises(TypeError, match="predict="):
        methods.ccat().prepare(context, BATCH)


@pytest.mark.parametrize(
    ("factory", "keywords"),
    [
        (methods.mit, {"margin": 1.0}),
        (methods.mit, {"concentration": 0}),
        (methods.mit, {"pairing": "thirds"}),
        (methods.mixup, {"concentration": float("nan")}),
        (methods.mixup, {"ablation": "dx"}),
        (methods.ccat, {"eps": -0.1}),
        (methods.ccat, {"attack_step_size": -0.1}),
        (methods.focal, {"gamma": -1}),
        (methods.mmce, {"weight": -1}),
        (methods.label_smoothing, {"smoothing": 1}),
        (lambda **keys: methods.autolabel(NOISE, **keys), {"step_size": -0.1}),
        (augmentations.pgd, {"eps": -0.01}),
        (augmentations.pgd, {"num_buckets": 0}),
        (augmentations.mixup, {"num_buckets": 0}),
        (augmentations.augmix, {"num_weight_buckets": 0}),
        (augmentations.augmix, {"width": 0}),
        (models.small, {"num_classes": 1}),
    ],
)
def test_a_value_with_no_meaning_is_refused_by_name(factory, keywords, compilations):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        factory(**keywords)
    assert compilations == []
