"""Outside models and post-hoc methods, named in configs as `scored_code:...`."""

import functools

import jax.numpy as jnp
import numpy as np

import calib_jax

WEIGHTS = np.random.RandomState(0).normal(0, 0.1, (784, 10)).astype(np.float32)
CALLS = []  # what the hooks were given


def linear(images):
    """It has a normalisation of its own."""
    return ((images - 0.5) / 0.5).reshape(len(images), -1) @ WEIGHTS


def sharpened(factor=3.0):
    return calib_jax.Posthoc(logits=lambda state, source, images: factor * source.logits(images))


def clipped(percentile=50):
    def fit(data):
        return {"limit": np.percentile(data.features("train"), percentile)}

    def logits(state, source, images):
        return source.logits(images, jnp.minimum(source.features(images), state["limit"]))

    return calib_jax.Posthoc(fit=fit, logits=logits)


def peeking():
    return calib_jax.Posthoc(fit=lambda data: {"labels": data.labels("test")}, logits=None)


def _counted(name):
    """An evaluation that notes each call, and is stopped while `CALLS` asks for that."""

    def run(trained):
        if f"stop {name}" in CALLS:
            raise calib_jax.errors.Stopped(15)
        CALLS.append(name)
        return {"count": len(CALLS)}

    return calib_jax.Evaluation(name=name, run=run)


first, second = (functools.partial(_counted, name) for name in ("first", "second"))


def note(argument):
    CALLS.append(argument)
