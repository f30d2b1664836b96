import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_trees_close, image_batch, make_context, tiny_config
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import calib_jax
from calib_jax import Augmentation, Batch, DataInfo, augmentations, methods
from calib_jax._jax import placement
from calib_jax.autolabel import soft_labels, update_table
from calib_jax.data import from_arrays
from calib_jax.data.order import TrainingOrder
from calib_jax.data.sources import DeviceEvaluationSource, DeviceTrainingSource, TrainingView
from calib_jax.errors import InputError
from calib_jax.methods.one_bucket import BucketSums
from calib_jax.training import init_state
from calib_jax.training.loop import Loop


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.parametrize(
    ("table", "accuracy", "confidence", "step_size", "expected"),
    [
        (1.0, 0.8, 0.9, 0.5, 0.95),
        (1.0, 0.8, 0.9, 5.0, 0.8),
        (0.98, 0.9, 0.8, 0.5, 1.0),
        (0.9, 0.8, 0.7, 0.5, 0.95),
        (0.9, np.nan, np.nan, 0.5, 0.9),
    ],
)
def test_update_table(transform, table, accuracy, confidence, step_size, expected):
    updated = transform(update_table)(
        table, accuracy=accuracy, confidence=confidence, ece=0.1, step_size=step_size
    )
    assert updated == pytest.approx(expected)


@pytest.mark.parametrize(
    ("confidence", "minor_label", "weight", "expected"),
    [
        (0.6, 1, 0.25, [0.6, 0.2, 0.1, 0.1]),  # the minor class gets c g / (1 - g)
        (0.9, 1, 0.25, [0.9, 0.1, 0, 0]),  # but never more than 1 - c
        (0.6, 0, 0.2, [0.75, 0.25 / 3, 0.25 / 3, 0.25 / 3]),  # the two classes coincide
        (0.6, 1, 0.1, [0.6, 0.4]),
        (0.6, 0, 0.1, [1, 0]),
    ],
)
def test_mixup_targets(confidence, minor_label, weight, expected):
    targets = soft_labels(
        [confidence], [0], [0], len(expected), minor_labels=[minor_label], minor_weights=[weight]
    )
    np.testing.assert_allclose(targets, [expected], atol=1e-7)


@given(st.floats(0, 1), st.floats(0, 0.5), st.sampled_from([2, 3, 100]), st.integers(0, 1))
def test_targets_are_distributions(confidence, weight, num_classes, minor_label):
    for minor in ({}, {"minor_labels": [minor_label], "minor_weights": [weight]}):
        targets = soft_labels([confidence], [0], [1], num_classes, **minor)
        assert targets.min() >= 0
        assert targets.sum() == pytest.approx(1, abs=1e-6)


def test_a_bucket_outside_the_table_is_not_wrapped():
    assert np.isnan(soft_labels([1.0, 0.5], [-1, 2], [0, 0], 3)).all()


@pytest.mark.slow
def test_a_step_of_zero_gives_the_baselines_weights(tmp_path):
    calib_jax.train(tiny_config("augmix"), tmp_path / "augmix")
    results = calib_jax.train(
        tiny_config("autolabel", **{"method.step_size": 0}), tmp_path / "zero"
    )
    assert results["autolabel/table"] == [1.0] * 15
    baseline, learned = (calib_jax.load(tmp_path / name).variables for name in ("augmix", "zero"))
    assert_trees_close(learned, baseline, atol=1e-6)


@pytest.mark.parametrize(
    "augmentation",
    [
        augmentations.randaugment(),
        augmentations.pgd(uniform_eps=True),
        augmentations.mixup(per_example=True),
    ],
    ids=["randaugment", "pgd", "mixup"],
)
def test_a_step_of_zero_is_the_augmentation_with_one_hot_labels(augmentation):
    method, batch = methods.autolabel(augmentation, step_size=0), image_batch()
    table = method.init(DataInfo(num_classes=10, input_shape=(28, 28, 1)))

    @jax.jit
    def after_an_epoch():
        context = make_context(state=table, predict=lambda x: 9 * x[:, 14, 9:19, 0])
        sums = jax.lax.map(
            lambda probe: method.measure(context, batch, probe), jnp.arange(len(table))
        )
        context = context.replace(state=method.adapt(context, sums)[0])
        return method.prepare(context, batch), augmentation.apply(context, batch)

    learned, plain = after_an_epoch()
    np.testing.assert_array_equal(learned.inputs, plain.inputs)
    np.testing.assert_array_equal(learned.targets, batch.targets)


def algorithm_1(weights, train, validation, shifts, num_epochs):
    """Full-batch softmax regression in float64, where example i trains in bucket i % 3."""
    table = np.ones(3)
    for _ in range(num_epochs):
        buckets = train.ids % 3
        inputs, true = train.inputs + shifts[buckets], table[buckets, None]
        targets = np.where(np.eye(3)[train.labels], true, (1 - true) / 2)
        gradient = inputs.T @ (special.softmax(inputs @ weights, 1) - targets) / len(inputs)
        weights = weights - 2.0 * gradient
        for bucket in range(3):
            probs = special.softmax((validation.inputs + shifts[bucket]) @ weights, 1)
            confidence, correct = probs.max(1), probs.argmax(1) == validation.labels
            bins = np.ceil(15 * confidence)
            ece = sum(abs((confidence - correct)[bins == b].sum()) for b in set(bins)) / len(bins)
            moved = table[bucket] - 0.5 * ece * np.sign(confidence.mean() - correct.mean())
            table[bucket] = np.clip(moved, correct.mean(), 1)
        yield table.copy()


def test_the_loop_follows_algorithm_1():
    class Linear(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.Dense(3, use_bias=False, kernel_init=nn.initializers.normal(2))(x)

    def shift(context, batch, bucket=None):
        buckets = batch.ids % 3 if bucket is None else jnp.full_like(batch.ids, bucket)
        shifted = batch.inputs + jnp.asarray(shifts)[buckets]
        return batch.replace(inputs=shifted).with_extras(buckets=buckets)

    rng = np.random.default_rng(0)
    inputs, shifts = rng.normal(size=(290, 3)), np.arange(3)[:, None] * rng.normal(size=(3, 3))
    labels = (inputs + 0.5 * rng.normal(size=inputs.shape)).argmax(axis=1)
    data = from_arrays(inputs[:120], labels[:120], validation=(inputs[120:], labels[120:]))
    method = methods.autolabel(Augmentation(num_buckets=3, apply=shift), step_size=0.5)
    optimizer, mesh = optax.sgd(2.0), placement.all_devices()
    state = init_state(
        Linear(), method, optimizer, DataInfo(num_classes=3, input_shape=(3,)), num_steps=12
    )
    weights = np.array(state.params["Dense_0"]["kernel"], np.float64)
    expected = np.array(list(algorithm_1(weights, data.train, data.validation, shifts, 12)))
    order = TrainingOrder(data.train.labels, batch_size=120, seed=0)
    source = DeviceTrainingSource(data.train, 3, mesh, order, TrainingView())
    validation = DeviceEvaluationSource(data.validation, 3, mesh)
    loop = Loop(Linear(), method, optimizer, state, mesh=mesh, source=source, validation=validation)
    for table in expected:
        loop.train_epoch()
        np.testing.assert_allclose(loop.adapt()["autolabel/table"], table, atol=1e-5)
    assert np.diff(expected, axis=0).min() < -0.01 and np.diff(expected, axis=0).max() > 0.01


def test_one_bucket_sums_match_numpy_and_carry_between_epochs():
    def record_bucket(context, batch, bucket=None):
        return batch.replace(inputs=batch.inputs * (1.0 + bucket[:, None])).with_extras(
            buckets=bucket
        )

    rng = np.random.default_rng(0)
    batch = Batch.create(rng.normal(size=(600, 3)), rng.integers(3, size=600), 3)
    batch = batch.replace(inputs=np.tile(batch.inputs[:200], (3, 1)), mask=np.arange(600) < 597)
    augmentation = Augmentation(num_buckets=3, apply=record_bucket)
    method = methods.autolabel(augmentation, step_size=0.5, update="one_bucket", carry=0.25)
    context = make_context(num_classes=3, predict=lambda x: x, state=method.init(None))
    sums = method.measure(context, batch, 0)
    assert method.num_probes == 1 and sums.count.sum(axis=1).tolist() == [199] * 3
    assert sums.correct.sum() == np.sum((batch.inputs.argmax(axis=1) == batch.labels)[:597])
    stacked = jax.tree.map(lambda x: x[None], sums)
    state, info = method.adapt(context, stacked)
    np.testing.assert_allclose(state[0], 1 - 0.5 * info["autolabel/ece"], atol=1e-6)
    assert np.all(np.diff(info["autolabel/confidence"]) > 0) and np.all(state[0] < 1)
    (_, carried), _ = method.adapt(context.replace(state=state), stacked)
    np.testing.assert_allclose(carried.count, 1.25 * sums.count)
    np.testing.assert_allclose(carried.squares, 1.0625 * sums.squares, rtol=1e-6)


@pytest.mark.parametrize("true_ece", [0.0, 0.02, 0.05, 0.15])
def test_one_buckets_ece_has_less_bias_than_the_plain_one(true_ece):
    rng, (count, size) = np.random.default_rng(0), (200, 333)
    confidence = rng.uniform(0.3, 1, count * size).astype(np.float32)
    correct = rng.random(count * size) < confidence - true_ece
    buckets = jnp.arange(count * size) % count
    sums = BucketSums.zeros(count, 15).add(
        buckets, jnp.asarray(confidence), jnp.asarray(correct), buckets >= 0
    )
    plain, debiased = sums.bins.ece().mean() - true_ece, sums.debiased_ece().mean() - true_ece
    # At 0, theory leaves 2 - sqrt(2) of the bias. A large ECE has none, and loses a little.
    assert -0.07 * true_ece < debiased < 0.62 * abs(plain)


def test_too_many_bins_are_refused():
    with pytest.raises(InputError, match=r"num_bins .* at most 100000"):
        methods.autolabel(augmentations.mixup(), num_bins=10**9)
