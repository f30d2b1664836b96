"""Users' factories that read files and runs."""

import os
from pathlib import Path

import calib_jax
from calib_jax import Method, forward, losses


def distilled(teacher=None):
    """Without the argument, only the environment says which run it reads."""
    predictor = calib_jax.load(teacher or os.environ["TEACHER"])
    return calib_jax.methods.label_smoothing(smoothing=min(0.1 * predictor.temperature, 0.5))


def distilled_late():
    def prepare(context, batch):
        Path(os.environ["TEACHER"], "results.json").read_text()
        return batch

    return Method(prepare=prepare)


def weighted(folder):
    """It opens its file only when the loss is traced, and keeps a log beside it."""

    def loss(context, stages, batch):
        weight, log = float(Path(folder, "weight.txt").read_text()), Path(folder, "log.txt")
        log.write_text((log.read_text() if log.exists() else "") + "traced\n")
        return weight * losses.cross_entropy(forward(stages, batch.inputs), batch.targets), {}

    return Method(loss=loss)


def offset(folder):
    def run(trained):
        return {"value": float(Path(folder, "offset.txt").read_text())}

    return calib_jax.Evaluation(name="offset", run=run)
