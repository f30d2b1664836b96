import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_trees_close, image_batch, make_context
from random_weights import random_variables
from scipy import optimize, special, stats
from user_code import Transformer

from calib_jax import Batch, DataInfo, Method, methods, models
from calib_jax.methods import mit_training
from calib_jax.mit import decouple, mixup_inference, sample_lambdas
from calib_jax.models.forward_pass import TrainingPass
from calib_jax.training import init_state, make_train_step

RNG = np.random.default_rng(0)
WEIGHTS = [jnp.asarray(RNG.normal(size=shape), jnp.float32) for shape in [(6, 5), (5, 4)]]
BATCH = Batch.create(RNG.normal(size=(8, 6)).astype(np.float32), RNG.integers(4, size=8), 4)


def stages_of(weights, activation):
    return [lambda x, key=None, w=w: activation(x @ w + 0.3) for w in weights]


def erm_loss(stages):
    return float(Method().loss(make_context(), stages, BATCH)[0])


@functools.partial(jax.jit, static_argnames="count")
def many_lambdas(concentration, margin, count=4000):
    keys = jax.random.split(jax.random.key(0), count)
    return jax.vmap(sample_lambdas, (0, None, None))(keys, concentration, margin)


def test_decouple_worked_value():
    assert decouple(0.6, -2.9, 0.8, 0.3) == pytest.approx((2, -5))


def test_decouple_works_in_float32_with_a_lambda_per_example():
    a, b = RNG.normal(size=(2, 3, 4))
    lam1, lam2 = np.array([0.9, 0.7, 1.0]), np.array([0.1, 0.2, 0.0])
    outputs = [jnp.bfloat16(lam[:, None] * a + (1 - lam[:, None]) * b) for lam in (lam1, lam2)]
    decoupled_outputs = decouple(*outputs, lam1, lam2)
    assert decoupled_outputs[0].dtype == jnp.float32
    assert_trees_close(decoupled_outputs, (a, b), atol=0.03)


@pytest.mark.parametrize("margin", [0, 0.5, 0.8])
@pytest.mark.parametrize("concentration", [0.3, 1.0, 1.4, 3.0])
def test_lambdas_follow_rejection_sampling(concentration, margin):
    first, second = np.random.default_rng(1).beta(concentration, concentration, (2, 1_000_000))
    first, second = np.maximum(first, 1 - first), np.minimum(second, 1 - second)
    kept = first - second >= margin
    lam1, lam2 = map(np.asarray, many_lambdas(concentration, float(margin)))
    for ours, theirs in [(lam1, first), (lam2, second), (lam1 - lam2, first - second)]:
        assert stats.ks_2samp(ours, theirs[kept][:20_000].astype(np.float32)).pvalue > 0.001


@pytest.mark.parametrize(
    ("concentration", "margin"), [(50.0, 0.5), (1.0, 0.99999), (1000.0, 0.0), (0.01, 0.9)]
)
def test_a_margin_that_is_rarely_met_still_returns(concentration, margin):
    lam1, lam2 = many_lambdas(concentration, margin, count=100)
    assert np.all((lam1 >= 0.5) & (lam1 <= 1) & (lam2 >= 0) & (lam2 <= 0.5))
    assert np.all(lam1 - lam2 >= margin - 1e-6)


@pytest.mark.parametrize("every_stage", [False, True])
@pytest.mark.parametrize("margin", [0, 0.5])
@pytest.mark.parametrize("pairing", ["permutation", "halves"])
def test_on_an_affine_network_it_is_erm(every_stage, margin, pairing):
    stages = stages_of(WEIGHTS, lambda x: x)
    loss, _ = methods.mit(margin=margin, every_stage=every_stage, pairing=pairing).loss(
        make_context(), stages, BATCH
    )
    assert loss == pytest.approx(erm_loss(stages), rel=1e-5)


def test_with_lambdas_one_and_zero_it_is_erm(monkeypatch):
    monkeypatch.setattr(mit_training, "sample_lambdas", lambda key, **_: (1.0, 0.0))
    stages = stages_of(WEIGHTS, jnp.tanh)
    loss, _ = methods.mit().loss(make_context(), stages, BATCH)
    assert loss == pytest.approx(erm_loss(stages), rel=1e-6)


def test_margin_zero_asks_for_full_precision():
    def program(margin):
        method, stages = methods.mit(margin=margin), stages_of(WEIGHTS, jnp.tanh)
        return str(jax.make_jaxpr(lambda: method.loss(make_context(), stages, BATCH))())

    assert "HIGHEST" in program(0)
    assert "HIGHEST" not in program(0.5)


def test_both_passes_share_one_dropout_mask():
    # Identical examples make the two mixtures equal, so the outputs differ only by their masks.
    batch = jax.tree.map(lambda x: jnp.repeat(x[:1], 4, axis=0), image_batch())
    model = Transformer(10, dropout=0.5)
    params = random_variables(model, batch.inputs.shape[1:])["params"]

    @jax.jit
    def outputs():
        (stage,), seen = TrainingPass(model, params, {}, jax.random.key(1)).stages, []

        def spy(x, key=None):
            seen.append(stage(x, key))
            return seen[-1]

        methods.mit().loss(make_context(), [spy], batch)
        return *seen, stage(batch.inputs), stage(batch.inputs)

    first, second, unkeyed, another_unkeyed = outputs()
    np.testing.assert_allclose(first, second, atol=1e-5)
    assert np.abs(first[0] - first[1]).max() > 0.01
    assert np.abs(unkeyed - another_unkeyed).max() > 0.01


def test_running_statistics_update_twice_a_step():
    class Normalized(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.BatchNorm(not train, momentum=0.9)(x)

    model, method, optimizer = Normalized(), methods.mit(), optax.sgd(0.1)
    info = DataInfo(num_classes=3, input_shape=(3,))
    state = init_state(model, method, optimizer, info, num_steps=1)
    batch = Batch.create(jnp.ones((4, 3)), jnp.zeros(4, int), 3)
    state, _ = jax.jit(make_train_step(model, method, optimizer))(state, batch)
    mean = state.model_state["batch_stats"]["BatchNorm_0"]["mean"]
    np.testing.assert_allclose(mean, 1 - 0.9**2, rtol=1e-5)


@pytest.fixture
def lambdas(monkeypatch):
    """Each pair that the loss mixes with."""
    seen, remix = [], mit_training._remix

    def spy(out1, out2, held, fresh):
        seen.append(tuple(map(float, fresh)))
        return remix(out1, out2, held, fresh)

    monkeypatch.setattr(mit_training, "_remix", spy)
    return seen


def test_mit_a_draws_lambdas_for_each_stage(monkeypatch):
    model, batch, remix = models.small(10, width=2), image_batch(4), mit_training._remix
    variables = random_variables(model, batch.inputs.shape[1:])
    params = variables.pop("params")

    def first_lambdas(method):
        seen = []
        monkeypatch.setattr(mit_training, "_remix", lambda *x: seen.append(x[-1][0]) or remix(*x))
        stages = TrainingPass(model, params, variables, jax.random.key(0)).stages
        method.loss(make_context(), stages, batch)
        return jnp.stack(seen), len(stages)

    both = [methods.mit(), methods.mit(every_stage=False)]
    (by_stage, num_stages), (once, _) = jax.jit(lambda: [*map(first_lambdas, both)])()
    assert len(by_stage) == len(set(by_stage.tolist())) == num_stages == 4
    assert len(once) == 1


def listing_loss(flat_weights, partners, lambdas):
    """The appendix's listing in float64 NumPy, once for each pair of lambdas."""
    layers = [flat_weights[:30].reshape(6, 5), flat_weights[30:].reshape(5, 4)]
    a, labels = np.asarray(BATCH.inputs, np.float64), np.asarray(BATCH.labels)
    b = a[partners]
    for span, (l1, l2) in zip(
        [layers] if len(lambdas) == 1 else [[w] for w in layers], lambdas, strict=True
    ):
        out1, out2 = l1 * a + (1 - l1) * b, l2 * a + (1 - l2) * b
        for weights in span:
            out1, out2 = np.tanh(out1 @ weights + 0.3), np.tanh(out2 @ weights + 0.3)
        a = (out1 - (1 - l1) / (1 - l2) * out2) / (l1 - l2 * (1 - l1) / (1 - l2))
        b = (out2 - l2 / l1 * out1) / (1 - l2 - (1 - l1) * l2 / l1)
    pairs = [(a, labels), (b, labels[partners])]
    return -np.mean([special.log_softmax(out, axis=1)[np.arange(8), y] for out, y in pairs])


@pytest.mark.parametrize("every_stage", [False, True])
@pytest.mark.parametrize("margin", [0, 0.5])
def test_loss_and_gradients_match_the_appendixs_listing(every_stage, margin, lambdas, monkeypatch):
    partners = np.roll(np.arange(8), 3)
    monkeypatch.setattr(mit_training, "random_partners", lambda key, mask: partners)
    method = methods.mit(margin=margin, every_stage=every_stage)
    loss, gradients = jax.value_and_grad(
        lambda weights: method.loss(make_context(), stages_of(weights, jnp.tanh), BATCH)[0]
    )(WEIGHTS)
    flat = np.concatenate([np.ravel(w) for w in WEIGHTS]).astype(np.float64)
    assert loss == pytest.approx(listing_loss(flat, partners, lambdas), abs=1e-5)
    expected = optimize.approx_fprime(flat, listing_loss, 1e-8, partners, lambdas)
    np.testing.assert_allclose(
        np.concatenate([np.ravel(g) for g in gradients]), expected, atol=1e-5
    )


def test_halves_passes_each_example_once_and_refuses_an_odd_batch():
    method, sizes = methods.mit(pairing="halves"), []
    method.loss(make_context(), [lambda x, key: sizes.append(len(x)) or x[:, :4]], BATCH)
    assert sizes == [4, 4]
    with pytest.raises(ValueError, match="even batch"):
        method.loss(make_context(), [], jax.tree.map(lambda x: x[:7], BATCH))


@pytest.mark.parametrize("one_pass", [False, True])
def test_mixup_inference_on_an_affine_network_is_plain_inference(one_pass):
    def predict(x):
        return x @ WEIGHTS[0] + 0.3

    pool = np.random.default_rng(2).integers(256, size=(20, 6), dtype=np.uint8)
    known = {"pool_logits": predict(jnp.asarray(pool) / 255)} if one_pass else {}
    logits = mixup_inference(jax.random.key(0), predict, BATCH.inputs, pool, **known)
    np.testing.assert_allclose(logits, predict(BATCH.inputs), atol=1e-4)


@pytest.mark.parametrize(("one_pass", "expected"), [(False, 0.8125), (True, 0.75)])
def test_mixup_inference_on_a_square(one_pass, expected):
    # With x = 1 and a partner of 0, out_a is lam1 + lam2 - lam1 lam2, or lam1 where lam2 is 0.
    known = {"pool_logits": jnp.zeros((1, 1))} if one_pass else {}
    logits = mixup_inference(
        jax.random.key(0), jnp.square, jnp.ones((400, 1)), jnp.zeros((1, 1)), **known
    )
    assert logits.mean() == pytest.approx(expected, abs=0.006)
