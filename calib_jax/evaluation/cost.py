"""What a prediction costs, under `cost/`."""

import jax
import numpy as np
from flax import traverse_util

from calib_jax._jax import platforms
from calib_jax._utils.storage import Json
from calib_jax.config.evaluation_keys import EvaluationConfig
from calib_jax.evaluation.contract import Evaluation, TrainedModel

_BATCH_SIZE = 64  # enough that the work done once for a batch hardly counts


def plan(keys: EvaluationConfig) -> list[Evaluation]:
    return [Evaluation(name="cost", run=_count, uses_calibration=False)] if keys.cost else []


def _count(trained: TrainedModel) -> Json:
    """XLA's count of operations, which unlike a time is the same on a busy machine."""
    shape = trained.held_out.data.description.input_shape
    variables = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), trained.variables)
    inputs = jax.ShapeDtypeStruct((_BATCH_SIZE, *shape), np.float32)
    with platforms.portable_forms():  # XLA counts a loop's body once
        lowered = jax.jit(trained.classifier.logits).lower(variables, inputs)
    counts = lowered.cost_analysis() or lowered.compile().cost_analysis() or {}
    arrays = traverse_util.flatten_dict(variables)  # an ensemble's are nested
    return {
        "million_parameters": sum(x.size for path, x in arrays.items() if "params" in path) / 1e6,
        "inference_gflops": counts.get("flops", np.nan) / _BATCH_SIZE / 1e9,
    }
