"""Orbax checkpoints. The model's variables are an item apart, so they open without the method."""

from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from calib_jax import _files
from calib_jax.errors import InputError


def save(folder: epath.Path, step: int, *, variables: Any, training: Any) -> None:
    with ocp.CheckpointManager(folder) as manager:
        items = ocp.args.Composite(
            variables=ocp.args.StandardSave(variables),
            training=ocp.args.StandardSave(training),
            about=ocp.args.JsonSave({"format_version": _files.FORMAT_VERSION}),
        )
        manager.save(step, args=items)


def restore_variables(folder: epath.Path, like: Any) -> Any:
    """The latest variables as NumPy arrays. `like` gives their structure, shapes and dtypes."""
    options = ocp.CheckpointManagerOptions(create=False)
    with ocp.CheckpointManager(folder, options=options) as manager:
        step = manager.latest_step()
        if step is None:
            raise InputError(f"{folder} holds no checkpoint. Train the run to its end first.")
        target = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like)
        items = ocp.args.Composite(
            variables=ocp.args.StandardRestore(target), about=ocp.args.JsonRestore()
        )
        try:
            restored = manager.restore(step, args=items)
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise InputError(
                f"The checkpoint {folder / str(step)} is damaged, or was made by another model: "
                f"{str(error).splitlines()[0][:300]}"
            ) from error
    _files.check_version(restored["about"].get("format_version"), folder)
    if jax.tree.map(np.shape, restored["variables"]) != jax.tree.map(np.shape, target):
        raise InputError(f"The checkpoint in {folder} was made by a model of other sizes.")
    return restored["variables"]
