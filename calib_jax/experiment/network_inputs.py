"""Settles the size, mean and deviation of a network's inputs. A run stores them when it begins."""

import flax.linen as nn

from calib_jax._jax import multihost
from calib_jax._utils.storage import Json
from calib_jax.config import user_modules
from calib_jax.config.sections import Config
from calib_jax.config.validation import freeze
from calib_jax.errors import InputError
from calib_jax.experiment.starting_weights import open_source
from calib_jax.models import Network, from_config, pretrained_configs
from calib_jax.models.network import channel_values
from calib_jax.models.pretrained_configs import Files, Pretrained, PretrainedConfig
from calib_jax.models.resnet import IMAGENET_MOMENTS
from calib_jax.models.transformer import VisionTransformer, usual_moments
from calib_jax.runs.data_record import DataRecord

_MOMENTS = ("mean", "std")
_VIEW_FIELDS = ("height", "width", "center_crop", "resizing", "resample")
_ASSUMED = "assumed, since no config beside the weights gives it"


def view(config: Config, model: nn.Module | None, stored: DataRecord | None) -> Json | None:
    """The `Preprocessing` fields that the starting weights were trained with, if they have any.

    `stored` is an existing run's description of its data.
    """
    # data.center_crop turns the weights' own resizing into a window, but keeps their size.
    is_cropped = config.data.center_crop < 1
    if stored:
        return _stored_view(stored, even_a_window=is_cropped)
    if config.data.image_size or not (model or config.model.name):
        return None
    if config.init_from:
        source = open_source(config.init_from)
        was_pretrained = bool(source.config["model"].get("pretrained"))
        return _stored_view(source.dataset, even_a_window=is_cropped and was_pretrained)
    model = model or from_config.build_model(config.model, num_classes=2)
    if not (isinstance(model, Pretrained) and model.pretrained):
        return None
    own = _own_config(model)
    if pretrained_configs.is_sized_by_the_recipe(model):
        return None
    return (own and own.view()) or pretrained_configs.usual_view(model)


def with_normalization(
    config: Config, model: nn.Module | None, dataset: DataRecord, stored: DataRecord | None
) -> DataRecord:
    """Returns the data's description with the network's `mean` and `std`, and notes on them."""
    if stored:
        kept = (*_MOMENTS, "moments_are_final", "notes")
        return dataset.replace(**{name: getattr(stored, name) for name in kept})
    model = model or from_config.build_model(config.model, len(dataset.class_names))
    if not isinstance(model, Network):
        return dataset
    # Each value with its origin. Later ones replace earlier ones.
    moments = {name: (getattr(dataset, name), "") for name in _MOMENTS}
    size_notes = []
    if config.init_from:
        moments = {name: (x, "from init_from") for name, x in _inherited(config).items()}
    elif isinstance(model, Pretrained) and model.pretrained:
        own = _own_config(model)
        moments = {name: (x, _ASSUMED) for name, x in _factory_moments(model).items()}
        if own:
            moments |= {name: (x, f"from its {own.file}") for name, x in own.moments().items()}
        size_notes = [_size_note(config, model, own, dataset)]
    moments |= _chosen(config, model, dataset)
    notes = [*dataset.notes, *size_notes]
    if any(origin for _, origin in moments.values()):
        notes.append(_moments_note(moments))
    values: Json = {name: list(x) for name, (x, _) in moments.items()}
    return dataset.replace(**values, moments_are_final=True, notes=notes)


def for_an_outside_model(dataset: DataRecord) -> DataRecord:
    """It normalises its inputs itself, and says nothing about their size."""
    size = " x ".join(map(str, dataset.input_shape[:2]))
    note = f"The model gets images of {size}, from 0 to 1. data.image_size sets another size."
    return dataset.replace(notes=[*dataset.notes, note]) if dataset.preprocessing else dataset


def _own_config(model: Pretrained) -> PretrainedConfig | None:
    # Only the first host needs to have the weights' folder.
    files = multihost.on_first(lambda: pretrained_configs.read_files(str(model.pretrained)))
    return pretrained_configs.interpret(model, Files(*files))


def _stored_view(dataset: DataRecord, *, even_a_window: bool) -> Json | None:
    if not (fields := dataset.preprocessing) or (
        fields["resizing"] == "window" and not even_a_window
    ):
        return None
    return {name: fields[name] for name in _VIEW_FIELDS}


def _factory_moments(model: Network) -> Json:
    """What our factories give a network when they are told nothing."""
    if not from_config.is_pretrained(model):
        return {"mean": Network.mean, "std": Network.std}
    if isinstance(model, VisionTransformer):
        return usual_moments(model.is_dinov2)
    return IMAGENET_MOMENTS


def _chosen(config: Config, model: Network, dataset: DataRecord) -> Json:
    """The values that the user set, in the config or in Python, each with its origin."""
    channels = 3 if from_config.is_pretrained(model) else dataset.input_shape[-1]
    if config.model.name and not user_modules.is_reference(config.model.name):
        names = [name for name in _MOMENTS if config.model.arguments.get(name) is not None]
        for name in names:
            if dataset.preprocessing and max(getattr(model, name)) > 1:
                raise InputError(
                    f"model.{name} is for pixels from 0 to 1, got {list(getattr(model, name))}. "
                    "Divide it by 255."
                )
    else:
        given = {name: channel_values(name, getattr(model, name)) for name in _MOMENTS}
        names = [] if given == _factory_moments(model) else list(_MOMENTS)
    values = {x: channel_values(f"model.{x}", getattr(model, x), channels) for x in names}
    return {name: (x, f"from model.{name}") for name, x in values.items()}


def _inherited(config: Config) -> Json:
    """The `mean` and `std` that the weights of `init_from` were trained with."""
    run = open_source(str(config.init_from))
    source, dataset = freeze(run.config), run.dataset
    was_pretrained = source.model.arguments.get("pretrained")
    if config.model.arguments.get("pretrained") and not was_pretrained:
        raise InputError(
            f"init_from names a run that wasn't pretrained, so model.pretrained can't apply. Set "
            f"it to None, and use the model keys in {config.init_from}/config.json."
        )
    if was_pretrained and not dataset.moments_are_final:
        model = from_config.build_model(source.model, len(dataset.class_names))
        if isinstance(model, Network):
            return {"mean": model.mean, "std": model.std}
    return {name: getattr(dataset, name) for name in _MOMENTS}


def _moments_note(moments: Json) -> str:
    mean, std = (", ".join(f"{x:.4g}" for x in moments[name][0]) for name in _MOMENTS)
    first, second = (moments[name][1] or "from the training images" for name in _MOMENTS)
    origin = f" ({first})" if first != second else ""
    note = (
        f"The network normalises by a mean of {mean}{origin} and a deviation of {std} ({second})."
    )
    if _ASSUMED in (first, second):
        note += " If the weights were trained with others, set model.mean and model.std."
    return note


def _size_note(
    config: Config, model: Pretrained, own: PretrainedConfig | None, dataset: DataRecord
) -> str:
    size = " x ".join(map(str, dataset.input_shape[:2]))
    opening = f"The weights of {model.pretrained} get images of {size}"
    if config.data.image_size:
        return f"{opening}, from data.image_size."
    if not (own and (theirs := own.view())):
        return f"{opening} ({_ASSUMED}). data.image_size sets another size."
    if pretrained_configs.is_sized_by_the_recipe(model):
        return (
            f"{opening}, which the recipe chose. Its {own.file} has {theirs['height']} x "
            f"{theirs['width']}, and data.image_size sets another size."
        )
    return f"{opening}, from its {own.file}."
