import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import image_batch, make_context

from calib_jax import Batch, attacks, augmentations, methods
from calib_jax.evaluation import robustness
from calib_jax.losses import cross_entropy
from calib_jax.models import Classifier

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(12, 2)).astype(np.float32)
INPUTS = jnp.asarray(np.clip(RNG.uniform(-0.2, 1.2, (64, 12)), 0, 1), jnp.float32)
LABELS = jnp.asarray((INPUTS @ WEIGHTS).argmax(axis=1))
KEY = jax.random.key(0)


def linear(x):
    return x @ WEIGHTS


def linear_optimum(eps):
    towards_the_other = np.sign(WEIGHTS[:, 1] - WEIGHTS[:, 0])[None] * (1 - 2 * LABELS[:, None])
    return np.clip(INPUTS + np.reshape(eps, (-1, 1)) * towards_the_other, 0, 1)


def curved(x):
    return jnp.sin(9 * x) @ WEIGHTS


@pytest.mark.parametrize("attack", [attacks.pgd, attacks.ccat_attack])
def test_an_attack_stays_in_its_ball_and_in_range_and_is_clean_at_zero(attack):
    eps = jnp.linspace(0, 0.3, 64)
    attacked = attack(KEY, curved, INPUTS, LABELS, eps, num_steps=10)
    assert np.all(abs(attacked - INPUTS).max(axis=1) <= eps + 1e-7)
    assert attacked.min() >= 0 and attacked.max() <= 1
    assert abs(attacked - INPUTS).max() > 0.1
    np.testing.assert_array_equal(attack(KEY, curved, INPUTS, LABELS, 0.0, num_steps=10), INPUTS)


@pytest.mark.parametrize("objective", ["cross_entropy", "margin"])
@pytest.mark.parametrize("scale", [1, 1000])
def test_pgd_reaches_a_linear_models_optimum_however_confident(objective, scale):
    eps = jnp.linspace(0.01, 0.2, 64)
    attacked = attacks.pgd(
        KEY, lambda x: scale * linear(x), INPUTS, LABELS, eps, objective=objective
    )
    np.testing.assert_allclose(attacked, linear_optimum(eps), atol=1e-6)


def test_the_cross_entropy_objective_steps_as_cross_entropy_does():
    weights, labels = RNG.normal(size=(12, 5)).astype(np.float32), jnp.arange(64) % 5

    def loss(x):
        return optax.softmax_cross_entropy_with_integer_labels(x @ weights, labels).sum()

    expected = np.clip(INPUTS + 0.025 * np.sign(jax.grad(loss)(INPUTS)), 0, 1)
    moved, _ = attacks.pgd_step(
        lambda x: x @ weights, INPUTS, INPUTS, labels, 0.1, 0.25, "cross_entropy"
    )
    np.testing.assert_allclose(moved, expected, atol=1e-6)


def test_ccats_attack_never_gets_worse():
    def wrong_probability(num_steps):
        attacked = attacks.ccat_attack(
            KEY, curved, INPUTS, LABELS, 0.3, num_steps=num_steps, step_size=0.3
        )
        return np.asarray(jax.nn.softmax(curved(attacked)))[np.arange(64), 1 - LABELS]

    early, late = wrong_probability(3), wrong_probability(12)
    assert np.all(late >= early - 1e-6)
    assert late.mean() > early.mean()


def test_ccat_weights_worked_values():
    attacked = jnp.array([[0.5, 0.5], [0.51, 0.495], [0.5, 0.3]])
    weights = attacks.ccat_weights(attacked, jnp.full((3, 2), 0.5), 0.1)
    np.testing.assert_allclose(weights, [1, 0.9**10, 0], atol=1e-5)


@pytest.mark.slow
def test_ccat_leaves_half_the_batch_clean():
    batch = Batch.create(INPUTS, LABELS, 2)
    prepared = methods.ccat(num_steps=2).prepare(make_context(0, 2, predict=linear), batch)
    np.testing.assert_array_equal(prepared.inputs[:32], INPUTS[:32])
    distance = np.abs(prepared.inputs - INPUTS).max(axis=1, keepdims=True)
    assert distance[32:].min() > 0
    weights = (1 - np.minimum(1, distance / 0.1)) ** 10
    np.testing.assert_allclose(
        prepared.targets, weights * batch.targets + (1 - weights) / 2, atol=1e-5
    )


def test_the_augmentations_bucket_is_a_tenth_of_eps():
    context, batch = make_context(0, 2, predict=linear), Batch.create(INPUTS, LABELS, 2)
    for uniform_eps, bucket in [(True, None), (True, 3), (False, 3)]:
        attacked = augmentations.pgd(eps=0.1, uniform_eps=uniform_eps).apply(context, batch, bucket)
        eps = np.abs(attacked.inputs - INPUTS).max(axis=1)
        np.testing.assert_array_equal(attacked.extras["buckets"], np.ceil(100 * eps) - 1)
        assert len(set(attacked.extras["buckets"].tolist())) == (10 if bucket is None else 1)
    fixed = augmentations.pgd(eps=0.1).apply(context, batch)
    np.testing.assert_allclose(fixed.inputs, linear_optimum(0.1), atol=1e-6)


def worst_cases(function, radii):
    class Wrapped(nn.Module):
        def __call__(self, x, train):
            return function(x)

    batch = Batch.create(INPUTS, LABELS, 2).replace(mask=jnp.arange(64) < 60)
    objectives = ["cross_entropy", "margin"]
    return robustness.worst_case_logits(
        Classifier(Wrapped()), {}, [batch], radii, num_steps=10, restarts=2, objectives=objectives
    )


def test_the_worst_case_of_a_linear_model_is_its_optimum():
    for eps, logits in worst_cases(linear, [0.1, 0.02]).items():
        np.testing.assert_allclose(logits, linear(linear_optimum(eps))[:60], atol=1e-5)


def test_each_radius_inherits_the_successes_of_the_smaller():
    # Large steps overshoot on this network, so a larger radius alone would often do worse.
    found = worst_cases(curved, [0.9, 0.05, 0.2])
    wrong = np.array([jax.nn.softmax(found[eps])[np.arange(60), 1 - LABELS[:60]] for eps in found])
    assert list(found) == [0, 0.05, 0.2, 0.9]
    assert np.diff(wrong, axis=0).min() >= -1e-6


def test_rejection_worked_values():
    def logits(confidences):
        return np.log(np.stack([confidences, 1 - np.asarray(confidences)], axis=1))

    validation = logits([0.1, *np.linspace(0.6, 0.998, 200)])  # one wrong, and 200 right
    assert robustness.rejection_threshold(validation, np.zeros(201)) == pytest.approx(0.604)
    # Safe; attacked but rejected; fooled; fooled though its clean input is rejected; rejected.
    clean, attacked = logits([0.9, 0.9, 0.9, 0.6, 0.6]), logits([0.85, 0.4, 0.1, 0.1, 0.45])
    scores = robustness.scores_after_rejection(clean, attacked, np.zeros(5), 0.8)
    assert (scores["error_after_rejection"], scores["rejection_rate"]) == pytest.approx(
        (2 / 4, 2 / 5)
    )


@pytest.mark.slow
def test_on_a_trained_network_ccats_weights_reach_inside_where_pgds_do_not(monkeypatch, optimized):
    monkeypatch.setenv("CALIB_JAX_CODE_PATH", "accelerator")  # the attacks as compiled loops
    batch, optimizer = image_batch(512), optax.adam(1e-2)
    images, model = (
        batch.inputs.reshape(512, -1),
        nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(10)]),
    )

    def step(_, carry):
        grads = jax.grad(lambda p: cross_entropy(model.apply(p, images), batch.targets))(carry[0])
        updates, optimizer_state = optimizer.update(grads, carry[1])
        return optax.apply_updates(carry[0], updates), optimizer_state

    params = model.init(KEY, images)
    params, _ = jax.lax.fori_loop(0, 200, step, (params, optimizer.init(params)))

    def share_inside(attack):
        # The attack stops early once a wrong class is certain, which takes a roomy ball here.
        attacked = attack(KEY, lambda x: model.apply(params, x), images, batch.labels, 0.3)
        weights = attacks.ccat_weights(attacked, images, 0.3)
        return np.mean((weights > 0.05) & (weights < 0.95))

    assert share_inside(attacks.ccat_attack) > 0.05
    assert share_inside(attacks.pgd) == 0
