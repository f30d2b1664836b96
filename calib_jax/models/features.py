"""The features by which a run judges whether an input is familiar."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from calib_jax.errors import InputError
from calib_jax.models.classifier import Classifier, find_head
from calib_jax.models.forward_pass import Variables

_MAX_FEATURES = 2048  # their covariance has the square of this many entries


def has_features(classifier: Classifier, variables: Variables, input_shape: Sequence[int]) -> bool:
    inputs = jax.ShapeDtypeStruct((1, *input_shape), jnp.float32)
    try:
        jax.eval_shape(classifier.features, variables, inputs)
    except InputError:
        return False
    return True


def bounded_features(classifier: Classifier, variables: Variables, inputs: jax.Array) -> jax.Array:
    return bounded(classifier.features(variables, inputs))


def logits_and_features(
    classifier: Classifier, variables: Variables, inputs: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """For a plain network, in one pass."""
    if classifier.is_plain:
        head = find_head(classifier.model, variables, inputs)
        assert head, "has_features says whether there is one"
        return head.logits, bounded(head.features)
    return classifier.logits(variables, inputs), bounded_features(classifier, variables, inputs)


def bounded(features: jax.Array) -> jax.Array:
    """Too many features are cut into equal parts, which are summed. It takes NumPy arrays too."""
    size = features.shape[1]
    num_parts = -(-size // _MAX_FEATURES)
    width = -(-size // num_parts)
    # The last part may overlap the one before it.
    starts = [min(part * width, size - width) for part in range(num_parts)]
    return functools.reduce(lambda a, b: a + b, (features[:, x : x + width] for x in starts))
