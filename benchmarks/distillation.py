"""Knowledge distillation (Hinton et al., 2015), as a user would write it."""

import jax

import calib_jax
from calib_jax import Batch, Context, Method


def distilled(teacher: str) -> Method:
    """Trains on the mean of the labels and the calibrated probabilities of the run `teacher`."""
    predictor = calib_jax.load(teacher)

    def prepare(context: Context, batch: Batch) -> Batch:
        logits = predictor.classifier.logits(predictor.variables, batch.inputs)
        soft = jax.nn.softmax(logits / (predictor.temperature or 1))
        return batch.replace(targets=(batch.targets + soft) / 2)

    return Method(prepare=prepare)
