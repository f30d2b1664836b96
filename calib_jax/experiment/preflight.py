"""Builds the parts of a run, and refuses before training whatever would fail later."""

from collections.abc import Iterator

import flax.linen as nn
from etils import epath

from calib_jax._jax import multihost
from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax.config import step_sizes
from calib_jax.config.method_factories import build_method
from calib_jax.config.sections import Config, MethodConfig
from calib_jax.data.run_data import RunData
from calib_jax.errors import InputError
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.evaluation.suite import Suite
from calib_jax.experiment.configuration import freeze_stored
from calib_jax.models import forward_pass, from_config
from calib_jax.models.family import family_of
from calib_jax.runs.directory import RunDirectory
from calib_jax.training import linear_probe, network_inputs, requirements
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
            linear_probe.require_suitable(config, method, "validation" in data.splits)
        self.suite = Suite(config, data)
        self.dataset = network_inputs.with_normalization(
            config, model, data.description, stored.get("dataset")
        )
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
                and forward_pass.count_stages(classifier.model, shapes) == 1
            ):
                self.warnings.append(method.warning_without_stages)


def checked_method(config: Config, method: Method | None = None) -> Method:
    method = method or build_method(config.method.to_dict())
    requirements.require_precision(config, method)
    return method


def as_begun(stored: Json, config: Config) -> Config:
    """A run keeps the AutoLabel update that it began with, though the default has changed."""
    section = step_sizes.as_begun(config.method.to_dict(), stored["method"])
    if section != config.method.to_dict():
        multihost.say(
            "This run keeps the AutoLabel update that it began with, in place of today's default."
        )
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
    if is_class_folders and run.path.is_relative_to(storage.absolute(data_dir or "")):
        raise InputError(
            f"The run directory {run.path} is inside --data_dir, where it would count as a class. "
            "Give an --output_dir outside it."
        )


def names_other_data(stored: Json, data_dir: epath.PathLike | None) -> bool:
    return data_dir is not None and str(storage.absolute(data_dir)) != stored["dataset"]["data_dir"]


def unchecked_source_warnings(config: Config, stored: Json) -> Iterator[str]:
    """An earlier release drew a run's splits without regard to `init_from`, and it keeps them."""
    if not config.init_from or stored["dataset"].get("has_inherited_history"):
        return
    source, ours = RunDirectory(config.init_from), stored["dataset"]["fingerprints"]
    if not (source.exists() and source.read_config()["dataset"]["fingerprints"] == ours):
        yield (
            "An earlier release drew this run's splits, so the run in init_from may have trained "
            "on its held-out images. Train it again in a new --output_dir to rule that out."
        )
