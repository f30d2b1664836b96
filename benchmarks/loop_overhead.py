"""Measures the loop's ERM throughput, with crop and flip, against a bare jitted Flax step.

The two take turns in one run, an epoch each, on the same network, batch and compiler options.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jax.sharding import Mesh

import calib_jax
from calib_jax import _devices
from calib_jax.data import from_arrays
from calib_jax.experiment import building, factories, schema
from calib_jax.experiment.held_out import HeldOut
from calib_jax.experiment.run_data import RunData
from calib_jax.training.preemption import StopRequest


def bare_epoch(model: nn.Module, config: schema.Config, num_steps: int) -> Callable[[], None]:
    """Steps on one fixed batch, with nothing of ours but the network and the compiler options."""
    batch_size = config["batch_size"]
    inputs = jax.random.uniform(jax.random.key(0), (batch_size, 32, 32, 3))
    labels = jax.random.randint(jax.random.key(1), (batch_size,), 0, 10)
    optimizer = optax.chain(optax.add_decayed_weights(5e-4), optax.sgd(0.01, 0.9, nesterov=True))
    variables = jax.jit(model.init)(jax.random.key(2), inputs)
    state = (variables["params"], variables["batch_stats"], optimizer.init(variables["params"]))

    def step(state: Any, inputs: jax.Array, labels: jax.Array) -> Any:
        params, stats, optimizer_state = state

        def loss(params: Any) -> tuple[jax.Array, Any]:
            variables = {"params": params, "batch_stats": stats}
            logits, updated = model.apply(variables, inputs, True, mutable=["batch_stats"])
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), updated

        grads, updated = jax.grad(loss, has_aux=True)(params)
        updates, optimizer_state = optimizer.update(grads, optimizer_state, params)
        return optax.apply_updates(params, updates), updated["batch_stats"], optimizer_state

    compiled = _devices.jit(step, donate_argnums=0)

    def epoch() -> None:
        nonlocal state
        for _ in range(num_steps):
            state = compiled(state, inputs, labels)
        jax.block_until_ready(state)

    return epoch


def loop_epoch(model: nn.Module, config: schema.Config, num_steps: int) -> Callable[[], Any]:
    rng, size = np.random.default_rng(0), num_steps * config["batch_size"]
    pixels = rng.integers(256, size=(size, 32, 32, 3), dtype=np.uint8)
    dataset = from_arrays(pixels, rng.integers(10, size=size))
    config["data"].update(validation_size=0, test_size=0)
    mesh = Mesh(np.array(jax.devices()[:1]), (_devices.AXIS,))
    held_out = HeldOut(model, RunData(config, mesh, dataset, None, False), 1, StopRequest())
    loop = building.build_loop(config, calib_jax.Method(), held_out)
    return lambda: (loop.train_epoch(), loop.adapt())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="small")
    parser.add_argument("--steps", type=int, default=60, help="steps in an epoch")
    parser.add_argument("--rounds", type=int, default=9)
    flags = parser.parse_args()
    config = schema.resolve(calib_jax.get_config("cifar10/deterministic:small"))
    config["data"].update(crop_padding=4, flip=True)
    config["optimizer"]["learning_rate"] = 0.01
    model = factories.build("model", {"name": flags.model}, num_classes=10)
    contenders = {
        "bare": bare_epoch(model, config, flags.steps),
        "loop": loop_epoch(model, config, flags.steps),
    }
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for epoch in contenders.values():
        epoch()  # compiles
    for _ in range(flags.rounds):
        for name, epoch in contenders.items():
            started = time.perf_counter()
            epoch()
            rates[name].append(flags.steps * config["batch_size"] / (time.perf_counter() - started))
    print(f"{flags.model} on {jax.devices()[0].device_kind}, jax {jax.__version__}")
    for name, values in rates.items():
        print(f"{name}: {summary(values, ',.0f')} images a second")
    ratios = [ours / bare for ours, bare in zip(rates["loop"], rates["bare"], strict=True)]
    print(f"loop / bare: {summary(ratios, '.3f')}")


def summary(values: list[float], form: str) -> str:
    return (
        f"median {statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"
    )


if __name__ == "__main__":
    main()
