"""Test-time augmentation: the mean probability over fixed views of an image."""

import jax
import jax.numpy as jnp

from calib_jax._utils import checks
from calib_jax._utils.text import warn
from calib_jax.errors import InputError
from calib_jax.models.network import log_mean_probability
from calib_jax.posthoc.contract import FittingData, Posthoc, Source, State


def tta(flip: bool = False, shift: int = 0) -> Posthoc:
    """Test-time augmentation. In a config, the defaults are the views that the run trained on.

    Args:
      flip: whether to add each view's mirror image. A config's default is `data.flip`.
      shift: adds four views that are moved up, down, left and right by this many pixels, and
        filled with black. A config's default is half of `data.crop_padding`, rounded up.

    Returns:
      A `Posthoc` whose logits are the logarithm of the mean probability over 1, 2, 5 or 10 views.
    """
    checks.boolean("flip", flip)
    checks.integer("shift", shift, at_least=0)

    def fit(data: FittingData) -> State:
        if not (flip or shift):
            warn(
                [
                    "tta has only the plain view, so it changes nothing. By default it uses the "
                    "run's own flips and crops. To add views that keep the label, set "
                    "`config.posthoc.flip=True` or `config.posthoc.shift=N`."
                ]
            )
        return {}

    def logits(state: State, source: Source, images: jax.Array) -> jax.Array:
        views = _shifted(images, shift) if shift else [images]
        if flip:
            views += [jnp.flip(_as_images(view), axis=2) for view in views]
        if len(views) == 1:
            return source.logits(images)
        together = source.logits(jnp.concatenate(views))  # so that the network is compiled once
        return log_mean_probability(together.reshape(len(views), -1, together.shape[-1]))

    return Posthoc(logits=logits, fit=fit)


def _shifted(images: jax.Array, shift: int) -> list[jax.Array]:
    _, height, width, _ = _as_images(images).shape
    if shift >= min(height, width):
        raise InputError(f"posthoc.shift is {shift}, but the images are {height} x {width}.")
    padded = jnp.pad(images, [(0, 0), (shift, shift), (shift, shift), (0, 0)])
    corners = [(shift, shift), (0, shift), (2 * shift, shift), (shift, 0), (shift, 2 * shift)]
    # In this form, since indexing doesn't export to ONNX.
    rows = [jax.lax.slice_in_dim(padded, top, top + height, axis=1) for top, _ in corners]
    return [
        jax.lax.slice_in_dim(x, left, left + width, axis=2)
        for x, (_, left) in zip(rows, corners, strict=True)
    ]


def _as_images(inputs: jax.Array) -> jax.Array:
    if inputs.ndim != 4:
        raise InputError("tta needs images, [N, H, W, C], and this run's inputs are not.")
    return inputs
