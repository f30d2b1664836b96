"""Reads the weights that a run starts from: pretrained ones, or another run's."""

import flax.linen as nn
from etils import epath
from flax import traverse_util

from calib_jax._jax import multihost
from calib_jax.config.sections import Config
from calib_jax.config.validation import freeze
from calib_jax.errors import InputError
from calib_jax.models import from_config
from calib_jax.models.classifier import head_path
from calib_jax.models.forward_pass import Variables
from calib_jax.models.pretrained import with_pretrained_weights
from calib_jax.runs.data_record import DataRecord
from calib_jax.runs.stored_run import StoredRun
from calib_jax.training import checkpoints
from calib_jax.training.run_writer import open_run


def load_starting_weights(
    config: Config, model: nn.Module, dataset: DataRecord, fresh: Variables
) -> Variables | None:
    """Returns `fresh` with the weights that the config names, or None if it names none."""
    if not (config.init_from or from_config.is_pretrained(model)):
        return None
    variables = dict(fresh)

    def load() -> None:
        if config.init_from:
            variables.update(_from_run(open_source(config.init_from), model, dataset, fresh))
        else:
            variables.update(with_pretrained_weights(model, fresh))  # type: ignore[arg-type]

    multihost.on_first(load)
    return multihost.arrays_of_first(variables)


def open_source(path: epath.PathLike) -> StoredRun:
    """The finished run that another starts from."""
    try:
        return open_run(path).require_finished()
    except InputError as error:
        raise InputError(f"init_from must name a finished run. {error}") from error


def _from_run(run: StoredRun, model: nn.Module, dataset: DataRecord, fresh: Variables) -> Variables:
    """The head is kept only if the classes are the same, and in the same order."""
    if run.sources:
        raise InputError(f"init_from: the run in {run.path} was scored. Name a trained one.")
    saved = traverse_util.flatten_dict(
        checkpoints.read_weights(run, freeze(run.config).weights, None)
    )
    result = traverse_util.flatten_dict(fresh)
    head = None
    if run.dataset.class_names != dataset.class_names:
        head = head_path(model, fresh, dataset.input_shape, "init_from with other classes")
        multihost.say(f"The run in {run.path} had other classes, so the last layer starts fresh.")
    for path in sorted(saved.keys() | result.keys()):
        if path[1:-1] == head and path in saved and path in result:
            continue
        theirs, ours = (x[path].shape if path in x else "absent" for x in (saved, result))
        if theirs != ours:
            raise InputError(
                f"init_from: the run in {run.path} has another network. {'/'.join(path)} is "
                f"{theirs} there and {ours} here. Use its model keys and its image size."
            )
        result[path] = saved[path].astype(result[path].dtype)
    return traverse_util.unflatten_dict(result)
