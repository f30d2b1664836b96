"""Converts a JAX function to StableHLO, as `jax.export` serialises it, and runs the result."""

from collections.abc import Callable

import jax
import numpy as np

from calib_jax.errors import InputError


def convert(
    function: Callable[..., dict[str, jax.Array]], name: str, inputs: jax.ShapeDtypeStruct
) -> bytes:
    """The file serves CPUs, NVIDIA GPUs and TPUs. The first size of `inputs` is symbolic."""
    try:
        exported = jax.export.export(jax.jit(function), platforms=["cpu", "cuda", "tpu"])(inputs)
    except InputError:
        raise
    except (NotImplementedError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"The network can't be exported to StableHLO: {reason}") from error
    return bytes(exported.serialize())


def load(content: bytes, name: str) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    return jax.export.deserialize(bytearray(content)).call
