"""What must hold for every method: each variant of each family, and ours beyond the papers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import ROOT, assert_trees_close, make_context, replicate, shard, slow
from user_code import Staged

from calib_jax import Batch, DataInfo, Method
from calib_jax.config.method_factories import build_method
from calib_jax.experiment import families
from calib_jax.training import init_state, make_adapt_step, make_measure_step, make_train_step

VARIANTS = {
    "deterministic": families.deterministic(),
    "mixup": families.mixup(),
    "mit": families.mit(),
    "augmix": families.augmix(smoothing=0.02),
    "adversarial": families.adversarial(),
    "autolabel": families.autolabel(
        augmix_step_size=0.5,
        mixup_step_size=0.5,
        adversarial_step_size=0.5,
        robust_step_size=1.0,
        robust_eps=0.1,
    ),
}
SECTIONS = {
    **{f"{family}:{name}": s for family, named in VARIANTS.items() for name, s in named.items()},
    "autolabel:one bucket": {**VARIANTS["autolabel"]["augmix"], "update": "one_bucket"},
    "mit:halves": {"name": "mit", "pairing": "halves"},
    "augmix + regmixup": {
        "name": "combine",
        "a": VARIANTS["augmix"]["standard"],
        "b": {"name": "regmixup"},
    },
    "mit:margin 0": {"name": "mit", "margin": 0.0},
}
# One variant of each family runs in the fast suite. Compiling them all takes three minutes.
QUICK_VARIANTS = {
    "deterministic:erm",
    "mixup:standard",
    "mit:a",
    "augmix:standard",
    "adversarial:standard",
    "autolabel:augmix",
}
SHAPE, OPTIMIZER = (4, 4, 3), optax.sgd(0.1)


def fewer_attack_steps(section):
    if not isinstance(section, dict):
        return section
    return {key: 2 if key == "num_steps" else fewer_attack_steps(x) for key, x in section.items()}


@pytest.fixture(params=[name if name in QUICK_VARIANTS else slow(name) for name in SECTIONS])
def method(request):
    return build_method(fewer_attack_steps(SECTIONS[request.param]))


def make_batch(num_classes, pixels=None, labels=None):
    rng = np.random.default_rng(0)
    inputs, partners = (rng.integers(256, size=(2, 16, *SHAPE)) / 255).astype(np.float32)
    if pixels is not None:
        inputs = partners = np.full_like(inputs, pixels)
    labels = rng.integers(num_classes, size=16) if labels is None else np.full(16, labels)
    return Batch.create(inputs, labels, num_classes).with_extras(partner=jnp.asarray(partners))


@functools.cache
def plain_state(num_classes):
    info = DataInfo(num_classes=num_classes, input_shape=SHAPE)
    return jax.jit(
        lambda: init_state(Staged(num_classes), Method(), OPTIMIZER, info, num_steps=9)
    )()


def make_state(method, num_classes):
    info = DataInfo(
        num_classes=num_classes,
        input_shape=SHAPE,
        mean_image=np.full(SHAPE, 0.5, np.float32),
        mean_label=np.full(num_classes, 1 / num_classes, np.float32),
    )
    state = plain_state(num_classes).replace(method_state=method.init(info))
    if method.num_probes:  # a table of ones would leave the labels hard
        (table, *carried), structure = jax.tree.flatten(state.method_state)
        softened = structure.unflatten([jnp.linspace(0.3, 1, len(table)), *carried])
        state = state.replace(method_state=softened)
    return state


def with_targets(method):
    """The method, logging the least target and the largest error in a row's sum."""

    def loss(context, stages, batch):
        value, info = method.loss(context, stages, batch)
        sum_error = abs(batch.targets.sum(axis=1) - 1).max()
        return value, {**info, "negative": (batch.targets < 0).sum(), "sum_error": sum_error}

    return method.replace(loss=loss)


def test_on_one_device_with_two_classes(method):
    """Distributions as targets, one result for one key, jit equal to eager, finite gradients."""
    state, batch = make_state(method, 2), make_batch(2)
    step = make_train_step(Staged(2), with_targets(method), OPTIMIZER)
    compiled = jax.jit(step)
    first, info = compiled(state, batch)
    assert info["negative"] == 0 and info["sum_error"] < 1e-6
    assert_trees_close(compiled(state, batch)[0], first)
    assert_trees_close(step(state, batch)[0], first, atol=1e-5)
    assert abs(first.params["stages_1"]["Dense_0"]["bias"]).max() > 0

    sure_of_class_0 = jax.tree.map(lambda x: x, state)
    sure_of_class_0.params["stages_1"]["Dense_0"]["bias"] = jnp.array([100.0, -100.0])
    for start in (state, sure_of_class_0):
        for pixels, labels in [(0.0, 0), (1.0, 1), (None, 0), (None, 1)]:
            stepped = compiled(start, make_batch(2, pixels, labels))
            assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(stepped))


def test_on_four_devices_with_a_hundred_classes(method, compilations):
    """Distributions as targets, replicas that stay identical, and one compilation."""
    model, batch = Staged(100), shard(make_batch(100))
    step = jax.pmap(make_train_step(model, with_targets(method), OPTIMIZER, axis_name="i"), "i")
    measure, adapt = (
        make_measure_step(model, method, axis_name="i"),
        make_adapt_step(model, method, 100),
    )

    def between_epochs(state, batch):
        sums = jax.lax.map(
            lambda probe: measure(state, batch, probe, 0), jnp.arange(method.num_probes)
        )
        return adapt(state, sums)[0]

    between_epochs = jax.pmap(between_epochs, "i")
    state = jax.pmap(lambda x: x, "i")(replicate(make_state(method, 100)))
    for index in range(3):
        state, info = jax.block_until_ready(step(state, batch))
        if method.num_probes:
            state = jax.block_until_ready(between_epochs(state, batch))
        if index == 0:
            compilations.clear()
    assert compilations == []
    state, info = jax.device_get((state, info))
    assert info["negative"][0] == 0 and info["sum_error"][0] < 1e-5
    assert_trees_close(state, replicate(jax.tree.map(lambda x: x[0], state)))


@pytest.mark.parametrize("name", ["mixup:standard", "mixup:io", "mixup:sc", "mit:a", "mit:halves"])
def test_a_batchs_lambda_comes_from_the_key_that_devices_share(name):
    method = build_method(SECTIONS[name])
    batch = Batch.create(jnp.eye(16), jnp.arange(16), 16).with_extras(partner=jnp.zeros((16, 16)))

    @jax.jit
    def dominant_weight(own_seed, shared_seed):
        context, seen = make_context(shared_seed, 16).replace(key=jax.random.key(own_seed)), []
        prepared = method.prepare(context, batch)
        method.loss(context, [lambda x, key=None: seen.append(x) or x], prepared)
        return seen[0].max(axis=1).min()

    assert dominant_weight(1, 0) == dominant_weight(2, 0) != dominant_weight(1, 3)


def test_the_step_and_the_loop_name_no_method():
    source = "".join(
        (ROOT / "calib_jax/training" / name).read_text() for name in ("step.py", "loop.py")
    )
    for word in ("autolabel", "mixup", "augmix", "pgd", "ccat", "lambdas", "table"):
        assert word not in source.lower()
