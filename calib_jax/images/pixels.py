"""Between stored pixels and what a model sees."""

from typing import Any

import numpy as np


def to_model_inputs(inputs: Any) -> Any:
    """uint8 pixels become floats in [0, 1]. Anything else is left as it is."""
    return inputs.astype(np.float32) / 255 if inputs.dtype == np.uint8 else inputs
