"""Builds a run's data, classifier and training loop from a config's sections."""

import functools

import flax.linen as nn
import jax
import numpy as np
import optax
from etils import epath

from calib_jax._jax import placement
from calib_jax.config.sections import Config
from calib_jax.data import Dataset
from calib_jax.data.history import History
from calib_jax.data.preparation import prepare_data
from calib_jax.data.run_data import RunData
from calib_jax.data.statistics import data_info
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.experiment import network_inputs
from calib_jax.experiment.starting_weights import load_starting_weights
from calib_jax.models import Classifier, from_config
from calib_jax.runs.data_record import DataRecord
from calib_jax.runs.stored_run import StoredRun
from calib_jax.training import optimizers, requirements
from calib_jax.training.loop import Loop
from calib_jax.training.state import init_state
from calib_jax.types import Method


def build_data(
    config: Config,
    stored: StoredRun | None,
    inherited: History | None,
    model: nn.Module | None,
    data: Dataset | None,
    data_dir: epath.PathLike | None,
    download: bool,
) -> RunData:
    """A `stored` run keeps its splits, and refuses other data. `inherited` is never held out."""
    before, mesh = stored.dataset if stored else None, placement.all_devices()
    view = network_inputs.view(config, model, before)
    run_data = prepare_data(
        config.data,
        mesh,
        data,
        data_dir=data_dir,
        download=download,
        stored=before,
        network_view=view,
        inherited=inherited,
    )
    run_data.require_unchanged(stored.path if stored else "")
    return run_data


def build_classifier(
    config: Config, dataset: DataRecord, model: nn.Module | None = None
) -> Classifier:
    """`model` replaces the one that the config names."""
    model = model or from_config.build_model(config.model, len(dataset.class_names))
    model = from_config.adapt_model(model, dataset, config, config.uncertainty)
    return Classifier(
        model, num_samples=config.inference.samples, seed=config.seed, weights=config.weights
    )


def build_schedule(config: Config, steps_per_epoch: int) -> optax.Schedule:
    sections = config.schedule, config, config.averaging
    return optimizers.build_schedule(*sections, config.optimizer.learning_rate, steps_per_epoch)


def build_loop(
    config: Config, method: Method, held_out: HeldOut, dataset: DataRecord, *, is_fresh: bool = True
) -> Loop:
    """Unless `is_fresh`, a checkpoint will replace the state, so no starting weights are read."""
    model, data = held_out.classifier.model, held_out.data
    order = data.training_order(config.batch_size, config.seed, "partner" in method.needs)
    num_steps = config.num_epochs * order.steps_per_epoch
    schedule = build_schedule(config, order.steps_per_epoch)
    optimizer = optimizers.build_optimizer(config.optimizer, schedule)
    optimizer = optimizers.for_fine_tuning(
        optimizer, config.optimizer.backbone_rate_factor, model, dataset.input_shape
    )
    info = data_info(data.splits["train"], len(data.class_names), method.needs)
    # This runs once, and optimising its random draws would take ten times as long as running them.
    initialize = jax.jit(
        functools.partial(init_state, model, method, optimizer, info, num_steps=num_steps),
        compiler_options={"xla_backend_optimization_level": 0},
    )
    state = initialize(seed=np.uint32(config.seed))
    if is_fresh:
        fresh = placement.to_host(state.variables)
        if variables := load_starting_weights(config, model, dataset, fresh):
            state = state.with_variables(variables)
            state = state.replace(optimizer_state=jax.jit(optimizer.init)(state.params))
    if config.averaging.name:
        state = state.replace(averaged_variables=state.variables)
    requirements.require_optimizer_without_weights(optimizer, state, model)
    if config.slice_size(data.mesh.size) < config.batch_size:
        requirements.require_averageable_state(model, state, data)
    return Loop(
        model,
        method,
        optimizer,
        state,
        mesh=data.mesh,
        source=data.training_source(order, num_steps),
        validation=held_out.sources.get("validation"),
        config=config,
        averaging=config.averaging,
    )
