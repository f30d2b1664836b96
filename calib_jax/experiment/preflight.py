"""Builds the parts of a run, and refuses before training whatever would fail later."""

from collections.abc import Iterator

import flax.linen as nn
from etils import epath

from calib_jax._jax import multihost
from calib_jax._utils import storage
from calib_jax.config import step_sizes
from calib_jax.config.method_factories import build_method
from calib_jax.config.sections import MAX_STEPS, Config
from calib_jax.config.validation import freeze
from calib_jax.data import Dataset
from calib_jax.data.run_data import RunData
from calib_jax.errors import InputError
from calib_jax.experiment import assembly, network_inputs
from calib_jax.experiment.configuration import with_earlier_defaults
from calib_jax.experiment.suite import Suite
from calib_jax.models import forward_pass, from_config
from calib_jax.models.family import family_of
from calib_jax.runs.files import RunFiles
from calib_jax.runs.stored_run import StoredRun
from calib_jax.training.run_writer import find_run
from calib_jax.types import Method


class Parts:
    """A run's checked parts. `stored` is None for a new run.

    Attributes:
      dataset: the description of the data that config.json keeps.
      warnings: what the user should know about how the parts fit together.
    """

    def __init__(
        self,
        config: Config,
        method: Method,
        model: nn.Module | None,
        data: RunData,
        stored: StoredRun | None,
    ):
        _require_enough_data(config, method, data)
        if config.probe.enabled:
            _require_suitable_for_a_probe(config, method, "validation" in data.splits)
        self.suite = Suite(config, data)
        self.dataset = network_inputs.with_normalization(
            config, model, data.description, stored.dataset if stored else None
        )
        classifier = assembly.build_classifier(config, self.dataset, model)
        if family_of(classifier.model).needs_validation and "validation" not in data.splits:
            raise InputError(
                "SNGP fits its mean-field factor on a validation set, and the run has none. Raise "
                "data.validation_size, or set uncertainty.mean_field_factor."
            )
        self.held_out = self.suite.held_out(classifier)
        self.warnings = []
        if (warning := method.warning_without_stages) or classifier.num_samples > 1:
            shapes = from_config.variable_shapes(classifier, self.dataset.input_shape)
            if warning and forward_pass.count_stages(classifier.model, shapes) == 1:
                self.warnings.append(warning)
        if step_sizes.in_effect(section := config.method.to_dict()) != section:
            self.warnings.append(
                "total_step_size is unused, because step_size is a number. It needs step_size=None."
            )


def checked_method(config: Config, method: Method | None = None) -> Method:
    method = method or build_method(config.method.to_dict())
    if method.needs_float32 and config.dtype != "float32":
        raise InputError(
            f"This method is numerically unstable in {config.dtype}. Set dtype to float32, or "
            "change the method's settings (for MIT, raise method.margin)."
        )
    return method


def with_the_runs_defaults(config: Config, run: StoredRun) -> Config:
    """The command that began a run also resumes it, even if a default has changed since."""
    kept = freeze(with_earlier_defaults(config.to_dict(), run.earlier_defaults))
    if kept != config:
        multihost.say(
            "This run keeps the AutoLabel update that it began with, in place of today's default."
        )
    return kept


def require_same_training(run: StoredRun, config: Config, remedy: str) -> None:
    if differences := freeze(run.config).training_differences(config):
        raise InputError(
            f"{run.path} already holds a run with other settings: {'; '.join(differences)}. "
            f"{remedy}"
        )


def with_new_scoring(run: StoredRun, config: Config, remedy: str) -> Config:
    """Checks that the config differs from the run's only in how it is scored."""
    # A config can't speak for objects that were passed in its place.
    passed = {x: run.config[x]["name"] is None for x in ("method", "model", "data")}
    config = with_the_runs_defaults(config.with_objects(**passed), run)
    require_same_training(run, config, remedy)
    require_same_samples(run, config)
    return config


def require_same_samples(run: StoredRun, config: Config) -> None:
    own = freeze(run.config)
    if own.posthoc.name and own.inference != config.inference:
        raise InputError(
            f"The post-hoc method in {run.path} was fitted with inference.samples="
            f"{own.inference.samples}. To change that, score its source into a new `output_dir`."
        )


def require_passed_data(run: StoredRun, data: Dataset | None) -> None:
    if data is None and run.config["data"]["name"] is None:
        raise InputError(
            f"The run in {run.path} was given its data in Python. Pass it again, as in "
            "calib_jax.experiment.evaluate_run(output_dir, data=...), or to calib_jax.score."
        )


def require_outside_the_data(
    output_dir: epath.Path, config: Config, data_dir: epath.PathLike | None
) -> None:
    is_class_folders = config.data.name == "custom" and data_dir
    if is_class_folders and output_dir.is_relative_to(storage.absolute(data_dir or "")):
        raise InputError(
            f"The run directory {output_dir} is inside `data_dir`, where it would count as a "
            "class. Give an `output_dir` outside it."
        )


@multihost.first_host_only
def names_other_data(run: StoredRun, data_dir: epath.PathLike | None) -> bool:
    return data_dir is not None and str(storage.absolute(data_dir)) != run.dataset.data_dir


def unchecked_source_warnings(config: Config, run: StoredRun) -> Iterator[str]:
    """A run keeps its splits, even if they were drawn without regard to `init_from`."""
    if not config.init_from or run.dataset.has_inherited_history:
        return
    source = find_run(config.init_from)
    if not source or source.dataset.fingerprints != run.dataset.fingerprints:
        yield (
            "An earlier release drew this run's splits, so the run in init_from may have trained "
            "on its held-out images. Train it again in a new `output_dir` to rule that out."
        )


@multihost.first_host_only
def require_kept_epochs(run: RunFiles, config: Config, epochs_done: int) -> None:
    """Earlier epochs' weights are gone, so their predictions can't be made again."""
    for epoch in range(config.earlier_kept_epochs.start, min(epochs_done + 1, config.num_epochs)):
        kept = run.saved_splits(epoch)
        if not kept or run.load_predictions(kept[0], epoch).num_samples != config.inference.samples:
            which = f" with inference.samples={config.inference.samples}" if kept else ""
            raise InputError(
                f"evaluation.last_epochs is {config.evaluation.last_epochs}, but the run kept no "
                f"predictions of epoch {epoch}{which}. Lower it."
            )


def _require_enough_data(config: Config, method: Method, data: RunData) -> None:
    if "validation" not in data.splits and (method.num_probes or config.keep_best):
        user = "This method learns from" if method.num_probes else "keep_best needs"
        raise InputError(
            f"{user} a validation set, and the run has none. Raise data.validation_size."
        )
    if config.data.balance and not data.splits.keys() & {"validation", "calibration"}:
        raise InputError(
            "data.balance shifts the probabilities, and only held-out data can bring them back to "
            "the real class frequencies. Raise data.validation_size."
        )
    if config.probe.enabled:
        return
    order = data.training_order(config.batch_size, config.seed)
    if config.num_epochs * order.steps_per_epoch > MAX_STEPS:
        raise InputError(
            f"num_epochs is {config.num_epochs:,}, which makes more than the {MAX_STEPS:,} steps "
            "that a run can count. Lower it."
        )


def _require_suitable_for_a_probe(config: Config, method: Method, has_validation: bool) -> None:
    """Refuses the settings that a probe would have to ignore."""
    if not has_validation:
        raise InputError(
            "A probe chooses its penalty on validation data. Raise data.validation_size."
        )
    data = config.data
    ignored = {
        "a method other than erm": config.method.name != "erm" and method != Method(),
        "data.flip": data.flip,
        "data.crop_padding": data.crop_padding,
        "data.min_crop_area": data.min_crop_area < 1,
        "averaging.name": config.averaging.name,
        "sam_rho": config.sam_rho,
        "uncertainty.name": config.uncertainty.name,
        "keep_best": config.keep_best,
        "evaluation.last_epochs": config.evaluation.last_epochs > 1,
        "inference.samples": config.inference.samples > 1,
    }
    if names := [name for name, is_set in ignored.items() if is_set]:
        raise InputError(
            "A probe computes each image's features once and has no epochs, so it can't use "
            f"{names[0]}. Use custom/deterministic:probe as it is, or train a head step by step "
            "with the finetune recipe and `config.model.frozen_stages=-1`."
        )
