"""Checks the layout and the range that image operations and attacks rely on."""

import jax
import jax.numpy as jnp

from calib_jax.errors import InputError

_RANGE_TOLERANCE = 0.01  # mixing white pixels in bfloat16 can round them up to 1.008
_MAX_COLOUR_CHANNELS = 4


def require_channels_last(images: jax.Array) -> None:
    expected = (
        f"Images must have the shape [batch, height, width, channels], got {tuple(images.shape)}."
    )
    if images.ndim != 4:
        raise InputError(f"{expected} Grey images need a last axis of size 1.")
    if images.shape[1] in (1, 3) and min(images.shape[2:]) > _MAX_COLOUR_CHANNELS:
        raise InputError(
            f"{expected} These have their channels first: pass images.transpose(0, 2, 3, 1)."
        )


def require_floats(images: jax.Array) -> None:
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise InputError(
            f"Image operations and attacks take floats in [0, 1], got {images.dtype}. Divide "
            "8-bit pixels by 255."
        )


def check_unit_range(images: jax.Array) -> jax.Array:
    """Refuses `[B, ...]` inputs outside [0, 1], if their values are known.

    Under `jit` they aren't, so this returns which examples are in range, shaped to broadcast
    against `images`. The caller makes the others NaN, since it would otherwise clip them.
    """
    require_floats(images)
    with jax.ensure_compile_time_eval():
        is_inside = (images >= -_RANGE_TOLERANCE) & (images <= 1 + _RANGE_TOLERANCE)
        if not isinstance(is_inside, jax.core.Tracer) and not is_inside.all():
            raise InputError(
                "Image operations and attacks take floats in [0, 1], but these run from "
                f"{float(images.min()):.3g} to {float(images.max()):.3g}. Pass pixels that are "
                "scaled to [0, 1], and standardise them afterwards, inside the model."
            )
    return is_inside.all(axis=tuple(range(1, images.ndim)), keepdims=True)
