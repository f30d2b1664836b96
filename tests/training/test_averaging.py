"""Stochastic weight averaging."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_trees_close, small_config

import calib_jax
from calib_jax.config.validation import freeze
from calib_jax.data import from_arrays
from calib_jax.experiment.assembly import build_schedule


class Normalized(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.BatchNorm(not train, momentum=0.99)(nn.Dense(2)(x))


@pytest.mark.slow
def test_swa_is_the_mean_of_its_snapshots_with_statistics_of_its_own(tmp_path):
    inputs = np.random.default_rng(0).normal(3, 1, (256, 3)).astype(np.float32)
    data = from_arrays(inputs, inputs[:, 0] > 3, test=(inputs + 1, inputs[:, 0] > 2))
    config = small_config(schedule={"name": "constant"}, batch_size=128, sam_rho=0.05)
    config["data"] |= {"validation_size": 0, "train_size": None}

    def run(name, on_epoch=None, **keys):
        calib_jax.train(
            config | keys, tmp_path / name, model=Normalized(), data=data, on_epoch=on_epoch
        )
        return calib_jax.load(tmp_path / name, model=Normalized()).variables

    snapshots = [run(str(epochs), num_epochs=epochs)["params"] for epochs in (3, 4)]
    swa = {"num_epochs": 4, "averaging": {"name": "swa", "start_fraction": 0.5, "rate_factor": 1.0}}
    averaged = run("swa", **swa)
    assert_trees_close(averaged["params"], jax.tree.map(lambda a, b: (a + b) / 2, *snapshots), 1e-6)
    dense, statistics = averaged["params"]["Dense_0"], averaged["batch_stats"]["BatchNorm_0"]
    outputs = inputs @ np.asarray(dense["kernel"]) + np.asarray(dense["bias"])
    np.testing.assert_allclose(statistics["mean"], outputs.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(statistics["var"], outputs.var(axis=0), rtol=0.1)  # within shards
    with pytest.raises(ZeroDivisionError):
        run("resumed", lambda record: 1 / (3 - record["epoch"]), **swa)
    assert_trees_close(run("resumed", **swa), averaged)


def test_swas_rate_follows_the_schedule_down_and_is_then_held():
    config = small_config(num_epochs=10, averaging={"name": "swa", "start_fraction": 0.8})
    rates = jax.vmap(build_schedule(freeze(config), 10))(jnp.arange(100))
    np.testing.assert_allclose(rates[:10], np.linspace(0.005, 0.05, 10), rtol=1e-6)
    np.testing.assert_allclose(rates[55:], 0.025, rtol=1e-5)
    assert (np.diff(rates[10:55]) < 0).all()
