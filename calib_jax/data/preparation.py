"""Reads a run's data, splits it, brings it to one shape, and describes it."""

import dataclasses
from collections.abc import Callable

import numpy as np
from etils import epath
from jax.sharding import Mesh

from calib_jax._jax import multihost
from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax.config import user_modules, user_reads
from calib_jax.config.factories import Registry
from calib_jax.config.sections import DataConfig
from calib_jax.data import input_shapes, intensities, split_warnings, surveys, unreadable
from calib_jax.data.dataset import Dataset, Examples
from calib_jax.data.group_columns import explaining_origin, find_groups
from calib_jax.data.history import History
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.readers.catalog import read_dataset, refuse_keys
from calib_jax.data.readers.manifest_folders import JOINS_CLASS_FOLDERS, grouped_by_whole_folder
from calib_jax.data.readers.manifests import ManifestKeys
from calib_jax.data.run_data import RunData, is_streamed
from calib_jax.data.run_splits import RunSplits, draw_splits, survey_dataset
from calib_jax.data.statistics import channel_moments
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError
from calib_jax.predictions.tables import table_files
from calib_jax.runs.data_record import DataRecord

_USER_DATASETS = Registry(built_in={}, product=Dataset)


def prepare_data(
    config: DataConfig,
    mesh: Mesh,
    data: Dataset | None = None,
    *,
    data_dir: epath.PathLike | None = None,
    download: bool = False,
    stored: DataRecord | None = None,
    network_view: Json | None = None,
    inherited: History | None = None,
    select: Callable[[Dataset], Dataset] | None = None,
) -> RunData:
    """Carries out a config's `data` section.

    Args:
      data: replaces the data set that the config names.
      stored: an existing run's description of its data. That run keeps its splits and its scaling.
      network_view: a pretrained network's `Preprocessing` fields, which apply unless a size is set.
      inherited: what the runs that this one learns from have seen, which is never held out.
      select: narrows the data set before it is split.
    """
    data_dir = data_dir or (stored.data_dir if stored else None)
    root = str(storage.absolute(data_dir)) if data_dir else None
    view = Preprocessing(**stored.preprocessing) if stored and stored.preprocessing else None
    pillow_only = bool(view and view.pillow_only)
    together = stored.keeps_copies_together if stored else config.keep_copies_together

    dataset = _read(config, data, data_dir, download)
    warnings: list[str] = []
    by_folder: Json = {}
    if config.group_by_folder and root and table_files.is_table(root):
        if stored and JOINS_CLASS_FOLDERS not in (stored.grouping or {}):
            dataset, warnings = grouped_by_whole_folder(dataset, root)
        else:
            by_folder = {JOINS_CLASS_FOLDERS: True}
    dataset, skipped = unreadable.readable_dataset(dataset, config, stored, root, pillow_only)
    grouping = find_groups(select(dataset) if select else dataset, config.find_groups, stored)
    dataset = grouping.dataset
    with explaining_origin(grouping.column):
        drawn = draw_splits(survey_dataset(dataset, config, together), config, inherited)

    window = view.intensity_range if view else None
    if not stored:
        window = config.intensity_range or intensities.choose_range(drawn.survey("train")["extent"])
    is_plain_benchmark = dataset.is_benchmark and config.imbalance_ratio == 1
    warnings += [*grouping.warnings, *_warnings(drawn, window, is_plain_benchmark)]
    multihost.warn(warnings)

    scaled = {name: _in_8_bits(x, dataset, window) for name, x in drawn.examples.items()}
    preprocessing = _preprocessing(drawn, scaled["train"], config, window, pillow_only)
    if preprocessing and network_view and not config.image_size:
        preprocessing = preprocessing.replace(**network_view)
        if config.center_crop < 1:  # it replaces the network's way of resizing, but not its size
            preprocessing = preprocessing.replace(center_crop=config.center_crop, resizing="window")
    splits = {name: _network_inputs(name, x, config, preprocessing) for name, x in scaled.items()}

    description = DataRecord(
        name=dataset.name,
        class_names=list(dataset.class_names),
        **_describe_inputs(splits["train"], scaled["train"], preprocessing),
        **_describe_splits(drawn),
        class_counts=None if is_plain_benchmark else _class_counts(drawn),
        has_inherited_history=inherited is not None,
        grouping=grouping.record and grouping.record | by_folder,
        notes=grouping.notes,
        skipped=skipped,
        passed_over=dataset.passed_over or {},
        warnings=warnings,
        data_dir=root,
    )
    return RunData(
        config=config,
        mesh=mesh,
        class_names=dataset.class_names,
        splits=splits,
        drawn=drawn,
        preprocessing=preprocessing,
        description=description,
        inherited=inherited,
        data_dir=data_dir,
        download=download,
        stored=stored,
    )


def _read(
    config: DataConfig, data: Dataset | None, data_dir: epath.PathLike | None, download: bool
) -> Dataset:
    keys = {field.name: getattr(config, field.name) for field in dataclasses.fields(ManifestKeys)}
    if not (data or user_modules.is_reference(config.name)):
        return read_dataset(config.name or "", data_dir, download_data=download, **keys)
    refuse_keys(ManifestKeys(**keys), "data from your own code. Set its groups there")
    if data:
        return data
    offered: Json = {"download_data": download} | ({"data_dir": data_dir} if data_dir else {})
    with user_reads.recording():  # and dropped, since data has fingerprints of its own
        dataset = _USER_DATASETS.build("data", config.name, config.arguments, offered=offered)
    return dataset.replace(name=config.name) if dataset.name == "arrays" else dataset


def _class_counts(drawn: RunSplits) -> dict[str, list[int]]:
    num_classes = len(drawn.source.dataset.class_names)
    return {
        name: np.bincount(examples.labels, minlength=num_classes).tolist()
        for name, examples in drawn.examples.items()
    }


def _warnings(
    drawn: RunSplits, window: intensities.Range | None, is_plain_benchmark: bool
) -> list[str]:
    counts, names = _class_counts(drawn), drawn.source.dataset.class_names
    warnings = [*split_warnings.missing_classes(counts, names), *drawn.warnings]
    if drawn.source.is_decoded:
        warnings += split_warnings.duplicates(drawn)
        warnings += split_warnings.lost_contrast(drawn, window)
    if not is_plain_benchmark:
        warnings += split_warnings.scarce_classes(counts, names)
    return warnings


def _in_8_bits(examples: Examples, dataset: Dataset, window: intensities.Range | None) -> Examples:
    """Applies the intensity range to deep arrays. Files are scaled as they are decoded."""
    inputs = examples.inputs
    if not window or isinstance(inputs, StoredImages) or inputs.dtype == np.uint8:
        return examples
    raw = (surveys.raw_intensities(image, dataset.intensity_scale or 1) for image in inputs)
    return examples.replace(inputs=np.stack([intensities.to_8_bits(x, window) for x in raw]))


def _preprocessing(
    drawn: RunSplits,
    scaled: Examples,
    config: DataConfig,
    window: intensities.Range | None,
    pillow_only: bool,
) -> Preprocessing | None:
    """`scaled` is the training split in 8 bits."""
    # Where it can, the whole training part decides the shape, so that the splits' sizes don't.
    train = drawn.source.dataset.train if scaled is drawn.examples["train"] else scaled
    preprocessing = input_shapes.choose_preprocessing(train, config, pillow_only)
    if not (preprocessing and window):
        return preprocessing
    are_integers = b"f" not in drawn.survey("train")["extent"]["kind"]
    return preprocessing.replace(intensity_range=list(window), has_integer_intensities=are_integers)


def _network_inputs(
    split: str, examples: Examples, config: DataConfig, preprocessing: Preprocessing | None
) -> Examples:
    if split == "train" and config.min_crop_area < 1:  # cropped on the host, at every step
        if preprocessing is None:
            raise InputError("Only images can be cropped. Set data.min_crop_area to 1.")
        if isinstance(examples.inputs, np.ndarray):
            examples = examples.replace(inputs=StoredImages.in_memory(examples.inputs, split))
        return input_shapes.fitted(examples, preprocessing, split)
    examples = input_shapes.fitted(examples, preprocessing, split)
    return examples if is_streamed(examples, config) else examples.decoded()


def _describe_inputs(
    train: Examples, original: Examples, preprocessing: Preprocessing | None
) -> Json:
    """Images that had to be decoded or resized get their moments from a sample."""
    mean, std = channel_moments(train if train.inputs is original.inputs else train.sample())
    return {
        "input_shape": list(train.inputs.shape[1:]),
        "input_dtype": str(train.inputs.dtype),
        "preprocessing": preprocessing and dataclasses.asdict(preprocessing),
        "mean": mean,
        "std": std,
    }


def _describe_splits(drawn: RunSplits) -> Json:
    splits = drawn.examples
    fingerprints = {name: examples.fingerprint() for name, examples in splits.items()}
    of_every_file = {
        name: surveys.full_fingerprint(drawn.survey(name), examples.labels)
        for name, examples in splits.items()
        if isinstance(examples.inputs, StoredImages)
    }
    return {
        "sizes": {name: len(examples) for name, examples in splits.items()},
        "num_groups": {k: len(set(x.groups)) for k, x in splits.items() if x.groups is not None},
        "fingerprints": fingerprints,
        "full_fingerprints": fingerprints | of_every_file,
        "keeps_copies_together": drawn.source.keeps_copies_together,
    }
