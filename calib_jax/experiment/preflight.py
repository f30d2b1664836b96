"""Builds the parts of a run, and refuses before training whatever would fail later."""

from collections.abc import Iterator

import flax.linen as nn
from etils import epath

from calib_jax import _files, _hosts
from calib_jax._files import Json
from calib_jax.config import step_sizes, user_modules
from calib_jax.config.method_factories import build_method
from calib_jax.config.sections import Config, MethodConfig
from calib_jax.data.run_data import RunData
from calib_jax.errors import InputError
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.evaluation.suite import Suite
from calib_jax.experiment.configuring import freeze_stored
from calib_jax.models import calling, from_config
from calib_jax.models.family import family_of
from calib_jax.runs.directory import RunDirectory
from calib_jax.training import probing, requirements, starting_weights
from calib_jax.types import Method


class Parts:
    """A run's checked parts. `stored` is its config.json if it exists already, or else empty.

    Attributes:
      dataset: the description of the data that config.json keeps.
      warnings: what the user should know about how the parts fit together.
    """

    def __init__(
        self, config: Config, method: Method, model: nn.Module | None, data: RunData, stored: Json
    ):
        requirements.require_enough_data(config, method, data)
        if config.probe.enabled:
            probing.require_suitable(config, method, "validation" in data.splits)
        self.suite = Suite(config, data)
        if stored:
            normalization = {name: stored["dataset"][name] for name in ("mean", "std")}
        else:
            normalization = starting_weights.inherited_normalization(config)
        self.dataset = data.description | normalization
        classifier = from_config.build_classifier(config, self.dataset, model)
        if family_of(classifier.model).needs_validation and "validation" not in data.splits:
            raise InputError(
                "SNGP fits its mean-field factor on a validation set, and the run has none. Raise "
                "data.validation_size, or set uncertainty.mean_field_factor."
            )
        self.held_out = HeldOut(classifier, data, config)
        self.warnings = []
        if method.warning_without_stages or classifier.num_samples > 1:
            shapes = from_config.variable_shapes(classifier, self.dataset["input_shape"])
            if (
                method.warning_without_stages
                and calling.count_stages(classifier.model, shapes) == 1
            ):
                self.warnings.append(method.warning_without_stages)


def checked_method(config: Config, method: Method | None = None) -> Method:
    method = method or build_method(config.method.to_dict())
    requirements.require_precision(config, method)
    return method


def as_begun(stored: Json, config: Config) -> Config:
    """A run that began before a config had `total_step_size` keeps the step size that it had."""
    section = step_sizes.as_begun(config.method.to_dict(), stored["method"])
    if section != config.method.to_dict():
        _hosts.say("This run keeps the step_size that it began with, in place of total_step_size.")
    return config.replace(method=MethodConfig.parse(section, "method."))


def unused_key_warnings(config: Config) -> Iterator[str]:
    if step_sizes.in_effect(section := config.method.to_dict()) != section:
        yield "total_step_size is unused, because step_size is a number. It needs step_size=None."


def require_same_training(run: RunDirectory, stored: Json, config: Config, remedy: str) -> None:
    if differences := freeze_stored(stored).training_differences(config):
        raise InputError(
            f"{run.path} already holds a run with other settings: {'; '.join(differences)}. "
            f"{remedy}"
        )


def require_outside_the_data(
    run: RunDirectory, config: Config, data_dir: epath.PathLike | None
) -> None:
    is_class_folders = config.data.name == "custom" and data_dir
    if is_class_folders and run.path.is_relative_to(_files.absolute(data_dir or "")):
        raise InputError(
            f"The run directory {run.path} is inside --data_dir, where it would count as a class. "
            "Give an --output_dir outside it."
        )


def names_other_data(stored: Json, data_dir: epath.PathLike | None) -> bool:
    return data_dir is not None and str(_files.absolute(data_dir)) != stored["dataset"]["data_dir"]


def changed_code_warnings(run: RunDirectory, stored: Json, config: Config) -> Iterator[str]:
    current = user_modules.fingerprints(config.training_references())
    for reference in user_modules.changed(stored.get("user_code", {}), current):
        yield (
            f"The code of {reference} has changed since the run in {run.path} began. To train "
            "with the new code from the start, choose another --output_dir."
        )
