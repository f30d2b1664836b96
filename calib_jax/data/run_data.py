"""A run's data: read, split, brought to one shape, and handed to the devices."""

import dataclasses
import re
from collections.abc import Callable, Iterator

import numpy as np
from etils import epath
from jax.sharding import Mesh

from calib_jax._jax import multihost
from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed
from calib_jax.config import user_modules, user_reads
from calib_jax.config.factories import Registry
from calib_jax.config.sections import DataConfig
from calib_jax.data import Dataset, Examples, group_columns, input_shapes, intensities, read_dataset
from calib_jax.data.history import History
from calib_jax.data.order import TrainingOrder
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.readers.catalog import refuse_keys
from calib_jax.data.readers.manifests import ManifestKeys
from calib_jax.data.run_splits import RunSplits
from calib_jax.data.sources import (
    DeviceEvaluationSource,
    DeviceTrainingSource,
    EvaluationSource,
    TrainingSource,
    TrainingView,
)
from calib_jax.data.statistics import channel_moments
from calib_jax.data.stored import Files, StoredImages
from calib_jax.data.streamed_sources import Stream, StreamedEvaluationSource, StreamedTrainingSource
from calib_jax.errors import InputError, UnreadableImageError
from calib_jax.predictions.tables import table_files

MAX_BYTES_ON_A_DEVICE = 2**31  # of one split
_FEW_TO_CALIBRATE = 10
_USER_DATASETS = Registry(built_in={}, product=Dataset)
_IDENTITY = ("class_names", "input_shape", "sizes", "fingerprints", "full_fingerprints")
_SHAPE_KEYS = ("image_size", "min_image_size", "max_image_size", "channels", "center_crop")


class RunData:
    """Everything that a config's `data` section decides.

    `before` is the description in the config.json of a run that exists already. `network_view`
    holds a pretrained network's `Preprocessing` fields, which apply unless a size is set.
    `inherited` is what the runs that this one learns from have seen, which is never held out.
    `select` narrows the data set before it is split.

    Attributes:
      splits: the non-empty ones, by name. Those that fit on the devices are decoded.
      description: what config.json keeps: enough to rebuild the model without the data.
      has_files: whether the images came in files, and not in arrays.
      data_dir, download: where and how further data, such as corruptions, is found.
    """

    def __init__(
        self,
        keys: DataConfig,
        mesh: Mesh,
        data: Dataset | None,
        data_dir: epath.PathLike | None,
        download: bool,
        before: Json | None = None,
        network_view: Json | None = None,
        *,
        inherited: History | None = None,
        select: Callable[[Dataset], Dataset] | None = None,
    ):
        self._keys, self.mesh, self._before = keys, mesh, before or {}
        data_dir = data_dir or self._before.get("data_dir")
        self.data_dir, self.download = data_dir, download
        if data or user_modules.is_reference(keys.name):
            refuse_keys(
                ManifestKeys(**_manifest_keys(keys)),
                "data from your own code. Set its groups there",
            )
        dataset = data or _read(keys, data_dir, download)
        stored_view = self._before.get("preprocessing")
        self._pillow_only = bool(stored_view and Preprocessing.from_stored(stored_view).pillow_only)
        dataset, skipped = self._readable(dataset)
        dataset = select(dataset) if select else dataset
        self.class_names = dataset.class_names
        self.has_files = isinstance(dataset.train.inputs, StoredImages)
        grouping = group_columns.find_groups(dataset, keys.find_groups, self._before)
        dataset = grouping.dataset
        with grouping.explaining_errors():
            drawn = RunSplits(dataset, self._keys, self._before, inherited)
        self.inherited, self.history, self.splits_seen_by = (
            inherited,
            drawn.history,
            drawn.splits_seen_by,
        )
        stored = {name: drawn.in_8_bits(examples) for name, examples in drawn.examples.items()}
        counts = {
            name: np.bincount(examples.labels, minlength=len(self.class_names)).tolist()
            for name, examples in stored.items()
        }
        is_tidy = dataset.is_benchmark and keys.imbalance_ratio == 1
        warnings = [*grouping.warnings, *self._missing_classes(stored), *drawn.warnings()]
        multihost.warn(warnings := [*warnings, *(() if is_tidy else self._scarce_classes(counts))])
        self.preprocessing = input_shapes.choose_preprocessing(
            dataset.train if stored["train"] is drawn.examples["train"] else stored["train"],
            max_image_pixels=self._keys.max_image_pixels,
            pillow_only=self._pillow_only,
            **{key: getattr(self._keys, key) for key in _SHAPE_KEYS},
        )
        if self.preprocessing:
            self.preprocessing = self.preprocessing.replace(
                intensity_range=drawn.intensity_range and list(drawn.intensity_range),
                has_integer_intensities=drawn.has_integer_intensities,
            )
            if network_view and not keys.image_size:
                crop = (
                    {"center_crop": keys.center_crop, "resizing": "window"}
                    if keys.center_crop < 1
                    else {}
                )
                self.preprocessing = self.preprocessing.replace(**network_view | crop)
        self._files = {
            name: x.inputs
            for name, x in stored.items()
            if isinstance(getattr(x.inputs, "store", None), Files)
        }
        self.splits = {name: self._prepared(name, examples) for name, examples in stored.items()}
        train = self.splits["train"]
        is_changed = train.inputs is not stored["train"].inputs
        mean, std = channel_moments(train.sample() if is_changed else train)
        fingerprints = {name: examples.fingerprint() for name, examples in drawn.examples.items()}
        self.description: Json = {
            "name": dataset.name,
            "class_names": list(dataset.class_names),
            "input_shape": list(train.inputs.shape[1:]),
            "input_dtype": str(train.inputs.dtype),
            "preprocessing": self.preprocessing and dataclasses.asdict(self.preprocessing),
            "mean": mean,
            "std": std,
            "sizes": {name: len(examples) for name, examples in stored.items()},
            "class_counts": None if is_tidy else counts,
            "num_groups": {
                name: len(set(x.groups)) for name, x in stored.items() if x.groups is not None
            },
            "fingerprints": fingerprints,
            "full_fingerprints": drawn.full_fingerprints(fingerprints),
            "keeps_copies_together": drawn.keeps_copies_together,
            "has_inherited_history": inherited is not None,
            "grouping": grouping.record,
            "notes": grouping.notes,
            "skipped": skipped,
            "passed_over": dataset.passed_over or {},
            "warnings": warnings,
            "data_dir": self._absolute_data_dir,
        }

    def require_unchanged(self, run_path: epath.PathLike) -> None:
        """Refuses data that differs between hosts, or from what an existing run was trained on."""
        identity = {key: self.description[key] for key in _IDENTITY}
        multihost.require_same_everywhere(identity, "data set")
        before = identity | self._before  # the first release kept no full fingerprints
        if changed := [
            key.removeprefix("full_") for key in identity if identity[key] != before[key]
        ]:
            raise InputError(
                f"This data is not what the run in {run_path} was trained and scored on: its "
                f"{' and '.join(dict.fromkeys(changed))} differ. Give the --data_dir that it used, "
                "or choose another --output_dir."
            )

    def history_record(self) -> Json:
        """What history.json holds."""
        inherited = self.inherited and self.inherited.to_json()
        return {"own": self.history().to_json(), "inherited": inherited}

    def file_names(self, split: str) -> list[str]:
        """Where each of a split's images came from, relative to the data. Arrays have no names."""
        images, root = self._files.get(split), self._absolute_data_dir or ""
        if not isinstance(images, StoredImages):
            return []
        root = root.rpartition("/")[0] if table_files.is_table(root) else root
        return [images.name(row).removeprefix(f"{root}/") for row in range(len(images))]

    def training_order(self, batch_size: int, seed: int, partners: bool = False) -> TrainingOrder:
        labels, balanced = self.splits["train"].labels, self._keys.balance == "sampling"
        return TrainingOrder(
            labels, batch_size=batch_size, seed=seed, partners=partners, balanced=balanced
        )

    def training_source(self, order: TrainingOrder, num_steps: int) -> TrainingSource:
        train = self.splits["train"]
        view = TrainingView(self._keys.crop_padding, self._keys.flip)
        if not (self._streams(train) or self._crops_on_the_host):
            return DeviceTrainingSource(train, len(self.class_names), self.mesh, order, view)
        stream = dataclasses.replace(
            self._stream(train), min_crop_area=self._keys.min_crop_area, seed=order.seed
        )
        return StreamedTrainingSource(stream, order, view, num_steps)

    def evaluation_source(self, examples: Examples) -> EvaluationSource:
        if self._streams(examples):
            return StreamedEvaluationSource(self._stream(examples))
        return DeviceEvaluationSource(examples, len(self.class_names), self.mesh)

    def foreign(self, examples: Examples, name: str, view: Preprocessing | None = None) -> Examples:
        """Examples from elsewhere, as this run's network takes them."""
        examples, _ = self._without_unreadable(examples)
        if isinstance(inputs := examples.inputs, np.ndarray) and inputs.ndim == 4:
            if self.preprocessing and (window := self.preprocessing.intensity_range):
                pixels = [
                    intensities.to_8_bits(self.preprocessing.raw_intensities(x), window)
                    for x in inputs
                ]
                examples = examples.replace(inputs=np.stack(pixels))
            elif inputs.dtype == np.uint16:
                examples = examples.replace(inputs=inputs / np.float32(intensities.FULL_16_BITS))
        if self.preprocessing and not input_shapes.is_pixels(examples):
            raise InputError(f"{name} must be images: [N, H, W, C], uint8 or floats in [0, 1].")
        examples = input_shapes.fitted(examples, view or self.preprocessing, name)
        theirs, ours = examples.inputs, self.splits["train"].inputs
        if not self.preprocessing and (theirs.dtype, theirs.shape[1:]) != (
            ours.dtype,
            ours.shape[1:],
        ):
            raise InputError(
                f"{name} must be {ours.dtype} {ours.shape[1:]}, as this run's data is."
            )
        return examples

    def require_readable_held_out(self) -> None:
        """Streamed splits that are first read after the last epoch are tried before the first."""
        for name in {"calibration", "test"} & self.splits.keys():
            _, faults = input_shapes.without_unreadable(
                self.splits[name], self._keys.max_image_pixels, self._pillow_only
            )
            if faults:
                raise UnreadableImageError(faults[0])

    @property
    def _crops_on_the_host(self) -> bool:
        return bool(self._keys.min_crop_area < 1)

    def _streams(self, examples: Examples) -> bool:
        asked = self._keys.streaming
        return examples.nbytes > MAX_BYTES_ON_A_DEVICE if asked is None else bool(asked)

    def _stream(self, examples: Examples) -> Stream:
        return Stream(examples, len(self.class_names), self.mesh, self._keys.num_workers)

    def _prepared(self, name: str, examples: Examples) -> Examples:
        if name == "train" and self._crops_on_the_host:
            if self.preprocessing is None:
                raise InputError("Only images can be cropped. Set data.min_crop_area to 1.")
            if isinstance(examples.inputs, np.ndarray):
                examples = examples.replace(inputs=StoredImages.in_memory(examples.inputs, name))
            return input_shapes.fitted(examples, self.preprocessing, name)
        examples = input_shapes.fitted(examples, self.preprocessing, name)
        return examples if self._streams(examples) else examples.decoded()

    def _readable(self, dataset: Dataset) -> tuple[Dataset, list[str]]:
        found = {
            name: self._without_unreadable(self._without_skipped_before(part))
            for name, part in dataset.parts.items()
        }
        dataset = dataset.replace(**{name: part for name, (part, _) in found.items()})
        if not len(dataset.train):
            raise InputError(" ".join(["None of the images can be read.", *found["train"][1][:1]]))
        faults = [fault for _, faults in found.values() for fault in faults]
        return dataset, [*self._before.get("skipped", ()), *faults]

    def _without_skipped_before(self, examples: Examples) -> Examples:
        """A file that a run skipped stays out of it, even if it can be read now."""
        images, faults = examples.inputs, self._before.get("skipped")
        if not (faults and isinstance(images, StoredImages)):
            return examples
        old, new = self._before["data_dir"] or "", self._absolute_data_dir or ""
        names = {re.split(" can't be read| is too large", x)[0].removeprefix(old) for x in faults}
        kept = [i for i in range(len(images)) if images.name(i).removeprefix(new) not in names]
        return examples.take(np.array(kept, int))

    @property
    def _absolute_data_dir(self) -> str | None:
        return str(storage.absolute(self.data_dir)) if self.data_dir else None

    def _without_unreadable(self, examples: Examples) -> tuple[Examples, list[str]]:
        if not self._keys.skip_unreadable:
            return examples, []
        examples, faults = input_shapes.without_unreadable(
            examples, self._keys.max_image_pixels, self._pillow_only
        )
        if faults:
            multihost.warn([f"Skipping {len(faults):,} unreadable files:", *faults[:10]])
        return examples, faults

    def _missing_classes(self, splits: dict[str, Examples]) -> Iterator[str]:
        for name, examples in splits.items():
            missing = np.setdiff1d(range(len(self.class_names)), examples.labels)
            if len(missing):
                names = listed([self.class_names[k] for k in missing])
                yield f"The {name} split has {len(examples):,} examples, and none of {names}."

    def _scarce_classes(self, counts: dict[str, list[int]]) -> Iterator[str]:
        split = "calibration" if "calibration" in counts else "validation"
        pairs = zip(self.class_names, counts.get(split, ()), strict=False)
        if scarce := [name for name, count in pairs if 0 < count < _FEW_TO_CALIBRATE]:
            yield (
                f"The {split} split has under {_FEW_TO_CALIBRATE} examples of {listed(scarce)}, "
                f"which is too few to calibrate a class's probability. Raise data.{split}_size, or "
                "add examples."
            )


def _manifest_keys(keys: DataConfig) -> Json:
    return {field.name: getattr(keys, field.name) for field in dataclasses.fields(ManifestKeys)}


def _read(keys: DataConfig, data_dir: epath.PathLike | None, download: bool) -> Dataset:
    if not user_modules.is_reference(keys.name):
        return read_dataset(keys.name, data_dir, download_data=download, **_manifest_keys(keys))  # type: ignore[arg-type]
    offered: Json = {"download_data": download} | ({"data_dir": data_dir} if data_dir else {})
    with user_reads.recording():  # and dropped, since data has fingerprints of its own
        dataset = _USER_DATASETS.build("data", keys.name, keys.arguments, offered=offered)
    return dataset.replace(name=keys.name) if dataset.name == "arrays" else dataset
