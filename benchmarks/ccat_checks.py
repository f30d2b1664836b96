"""Shows where CCAT's attack ends, beside the published algorithm written out step by step.

    python -m benchmarks.ccat_checks RUN

RUN is a finished `quickstart/adversarial:ccat` run. No test image is used.
"""

import argparse
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from tabulate import tabulate

import calib_jax
from calib_jax import attacks
from calib_jax.runs.stored_run import StoredRun

Predict = Callable[[jax.Array], jax.Array]


def published_attack(
    predict: Predict, images: np.ndarray, labels: np.ndarray, eps: float
) -> np.ndarray:
    """The attack in the code of Stutz et al., from zero, the start that is furthest inside."""

    def top_wrong(x: jax.Array) -> jax.Array:
        probs = jax.nn.softmax(predict(x))
        return (probs * (1 - jax.nn.one_hot(labels, probs.shape[1]))).max(axis=1)

    value, gradient = jax.jit(top_wrong), jax.jit(jax.grad(lambda x: top_wrong(x).sum()))
    point, velocity, rates = images.copy(), np.zeros_like(images), np.full(len(images), 0.005)
    for _ in range(40):
        velocity = 0.9 * velocity + 0.1 * np.sign(gradient(point))
        trial = point + rates[:, None, None, None] * velocity
        trial = trial.clip(images - eps, images + eps).clip(0, 1).astype(np.float32)
        is_kept = np.asarray(value(trial) >= value(point))
        point[is_kept], rates[~is_kept] = trial[is_kept], rates[~is_kept] / 1.5
    return point


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    run = StoredRun.open(parser.parse_args().run)
    predictor, train = calib_jax.load(run.path), calib_jax.data.read_dataset("quickstart").train
    images, labels = np.asarray(train.inputs[:512], np.float32) / 255, train.labels[:512]

    def predict(x: jax.Array) -> jax.Array:
        return predictor.classifier.logits(predictor.variables, x)

    rows, clean = [], jnp.array(images)
    for eps in (0.03, 0.1, 0.3):
        ours = attacks.ccat_attack(jax.random.key(0), predict, clean, jnp.array(labels), eps)
        theirs = jnp.array(published_attack(predict, images, labels, eps))
        for name, attacked in (("ours", ours), ("published", theirs)):
            distances = abs(attacked - images).max(axis=(1, 2, 3))
            weight = attacks.ccat_weights(attacked, clean, eps).mean()
            rows.append([eps, name, np.mean(distances > 0.999 * eps), weight])
    print(tabulate(rows, ["eps", "Attack", "On the surface", "Mean label weight"], "github"))
    validation = run.read_predictions("validation")
    probs = validation.probs()
    accuracy = np.mean(probs.argmax(axis=1) == validation.labels)
    print(f"Validation: accuracy {accuracy:.1%}, mean confidence {probs.max(axis=1).mean():.1%}")


if __name__ == "__main__":
    main()
