"""Folders that TensorFlow Datasets prepared, as TFRecord or array_record, without TensorFlow."""

import dataclasses
import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath
from tqdm import tqdm

from calib_jax._utils.text import say
from calib_jax.data import group_columns
from calib_jax.data.dataset import Dataset, Examples
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.readers import tfrecords
from calib_jax.data.readers.cache import cached_folder, require_space
from calib_jax.data.readers.search import Search
from calib_jax.data.stored import StoredImages, file_version
from calib_jax.errors import InputError

_INFO = "dataset_info.json"
_MAX_BYTES_IN_MEMORY = 2**28  # of a split's files; a larger one is read record by record
_CONVERTED = "records.array_record"


def find_tfds(
    tfds_name: str, search: Search, name: str, group_column: str | None
) -> Dataset | None:
    """`tfds_name` is NAME, NAME/CONFIG, or either with :VERSION."""
    if not (folder := prepared_folder(tfds_name, search)):
        return None
    dataset = Prepared(folder, group_column=group_column).dataset(name)
    return group_columns.grouped_by(dataset, group_column) if group_column else dataset


def prepared_folder(tfds_name: str, search: Search) -> epath.Path | None:
    location, _, version = tfds_name.partition(":")
    search.note(f"{location}/{version or 'VERSION'}/ (TFDS)")
    root, stem = search.root, location.partition("/")[0]
    if root.parent.name == stem and (root / _INFO).exists():
        return root
    is_inside = root.name == stem and not (root / stem).exists()
    base = (root.parent if is_inside else root) / location
    versions = _versions(base, version)
    if not versions and base.is_dir():
        configs = [path for path in base.iterdir() if _versions(path, version)]
        if len(configs) > 1:
            names = ", ".join(sorted(f"{location}/{path.name}" for path in configs))
            raise InputError(f"{base} has several configs. Name one: {names}.")
        versions = _versions(configs[0], version) if configs else []
    return versions[-1] if versions else None


def _versions(folder: epath.Path, only: str) -> list[epath.Path]:
    pattern = re.escape(only) or r"\d+\.\d+\.\d+"
    paths = folder.iterdir() if folder.is_dir() else []
    versions = [
        path for path in paths if re.fullmatch(pattern, path.name) and (path / _INFO).exists()
    ]
    return sorted(versions, key=lambda path: [int(number) for number in path.name.split(".")])


class Prepared:
    """One version of one data set, whose splits come back in their source's order."""

    def __init__(
        self, folder: epath.Path, *, labelled: bool = True, group_column: str | None = None
    ):
        import tensorflow_datasets as tfds

        try:
            self._info = tfds.builder_from_directory(folder).info
        except Exception as error:  # TFDS raises many kinds
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"TFDS can't read the description in {folder}: {reason}") from error
        self._folder = folder
        self._image = self._feature(tfds.features.Image, "image")
        self._label = self._feature(tfds.features.ClassLabel, "label") if labelled else "label"
        self._possible_groups = [
            name
            for name, x in self._info.features.items()
            if name not in (self._image, self._label)
            and isinstance(x, tfds.features.Tensor)
            and x.shape == ()
            and group_columns.is_wanted(name, group_column)
        ]

    def dataset(self, name: str) -> Dataset:
        if "train" not in self._info.splits:
            raise InputError(f"{self._folder} has no train split: {list(self._info.splits)}.")
        names = [split for split in ("validation", "test") if split in self._info.splits]
        held_out = [self.split(split) for split in names if self._is_labelled(split)]
        # Where the test labels are secret, as ImageNet's are, validation serves as the test set.
        parts: dict[str, Any] = dict(zip(("test", "validation"), reversed(held_out), strict=False))
        class_names = tuple(self._info.features[self._label].names)
        return Dataset(name=name, class_names=class_names, train=self.split("train"), **parts)

    def last_split(self) -> Examples:
        """The one that `dataset` would call test, or else any. No other is read."""
        splits = list(self._info.splits)
        held_out = [name for name in ("test", "validation") if name in splits]
        return self.split([*filter(self._is_labelled, held_out), *held_out, *splits][0])

    def split(self, split: str) -> Examples:
        if self._info.splits[split].num_bytes > _MAX_BYTES_IN_MEMORY:
            return self._large_split(split)
        contents: list[bytes] = []
        index = self._index(split, lambda _, example: contents.append(example[self._image]))
        images = StoredImages.in_memory(contents, f"{self._folder} ({split})")[index["order"]]
        height, width, channels = shape = self._info.features[self._image].shape
        if None not in shape and channels in (1, 3):
            view = Preprocessing(height=height, width=width, channels=channels, pillow_only=True)
            return self._examples(images.replace(preprocessing=view), index).decoded()
        return self._examples(images, index)

    def _examples(self, images: StoredImages, index: Mapping[str, np.ndarray]) -> Examples:
        columns = {name: index[f"column {name}"] for name in self._possible_groups}
        return Examples.numbered(images, index["labels"]).replace(columns=columns or None)

    def _large_split(self, split: str) -> Examples:
        files = self._files(split)
        folder = cached_folder(
            files,
            functools.partial(self._write_cache, split),
            " ".join([self._label, *self._possible_groups]),
            expected_files=["index.npz", _CONVERTED] if self._is_tfrecord else ["index.npz"],
        )
        index = np.load(folder / "index.npz")
        paths = [folder / _CONVERTED] if self._is_tfrecord else files
        store = _Records([str(path) for path in paths], self._image, f"{self._folder} ({split})")
        return self._examples(StoredImages(store, index["order"]), index)

    def _write_cache(self, split: str, folder: Path) -> None:
        """Writes the order and labels, and a random-access copy if the split is TFRecord."""
        from array_record.python.array_record_module import ArrayRecordWriter

        say(f"Indexing {self._folder} ({split}) once, into {folder.parent}")
        if self._is_tfrecord:
            size = sum(path.stat().length for path in self._files(split))
            require_space(folder, size, f"Converting {self._folder} ({split}) to array_record")
            writer = ArrayRecordWriter(str(folder / _CONVERTED), "group_size:1,uncompressed")
            index = self._index(split, lambda record, _: writer.write(record))
            writer.close()
        else:
            index = self._index(split, lambda *_: None)
        np.savez(folder / "index.npz", **index)  # type: ignore[arg-type]

    def _index(
        self, split: str, keep: Callable[[bytes, dict[str, Any]], None]
    ) -> dict[str, np.ndarray]:
        """The rows' `order` before TFDS shuffled them, and the labels and columns in that order."""
        columns: dict[str, list[str]] = {name: [] for name in self._possible_groups}
        labels, keys, expected = [], [], self._info.splits[split].num_examples
        for record in tqdm(self._records(split), total=expected, leave=False, disable=None):
            example = tfrecords.parse_example(record)
            keep(record, example)
            labels.append(self._label_of(example))
            keys.append(self._source_position(example))
            for name, values in columns.items():
                x = example.get(name, "")
                values.append(x.decode(errors="replace") if isinstance(x, bytes) else str(x))
        if len(labels) != expected:
            raise InputError(
                f"The {split} files in {self._folder} are cut short or damaged: they hold "
                f"{len(labels):,} examples, not {expected:,}. Prepare them again."
            )
        if self._info.name == "svhn_cropped" and not keys[0]:
            keys = _shuffled_rows(split, expected)
        order = np.array(sorted(range(expected), key=keys.__getitem__), int)
        arrays = {"labels": labels, **{f"column {name}": x for name, x in columns.items()}}
        return {"order": order} | {name: np.array(x)[order] for name, x in arrays.items()}

    def _source_position(self, example: dict[str, Any]) -> Any:
        if "file_name" in example:  # as in a folder for each class
            return self._label_of(example), example["file_name"]
        return (example["id"],) if "id" in example else ()

    def _label_of(self, example: dict[str, Any]) -> int:
        label = example.get(self._label)
        return label if isinstance(label, int) else -1

    def _is_labelled(self, split: str) -> bool:
        first = itertools.islice(self._records(split), 1)
        return all(self._label_of(tfrecords.parse_example(record)) >= 0 for record in first)

    def _records(self, split: str) -> Iterator[bytes]:
        for path in self._files(split):
            yield from tfrecords.read_records(path) if self._is_tfrecord else _array_records(path)

    def _files(self, split: str) -> list[epath.Path]:
        files = [self._folder / name for name in self._info.splits[split].filenames]
        if missing := [path for path in files if not path.exists()]:
            raise InputError(f"The data file {missing[0]} is missing. Prepare the data set again.")
        return files

    @property
    def _is_tfrecord(self) -> bool:
        form = self._info.as_proto.file_format or "tfrecord"
        if form not in ("tfrecord", "array_record"):
            raise InputError(f"{self._folder} is in {form}. Prepare it as array_record.")
        return form == "tfrecord"

    def _feature(self, kind: type, usual: str) -> str:
        names = [name for name, x in self._info.features.items() if isinstance(x, kind)]
        if len(names) == 1:
            return names[0]
        for name in (*(self._info.supervised_keys or ()), usual):
            if name in names:
                return name
        raise InputError(
            f"{self._folder} is no image classification set: among {list(self._info.features)} "
            f"there is no one {usual}."
        )


@dataclasses.dataclass
class _Records:
    paths: list[str]
    feature: str
    location: str

    def __post_init__(self) -> None:
        from array_record.python.array_record_data_source import ArrayRecordDataSource

        self._source = ArrayRecordDataSource(self.paths)
        versions = repr([file_version(path) for path in self.paths])
        self._files_version = hashlib.sha256(versions.encode()).hexdigest()

    def version(self, row: int) -> str:
        return f"{self._files_version} {row}"

    def read(self, row: int) -> bytes:
        return tfrecords.parse_example(self._source[row])[self.feature]

    def name(self, row: int) -> str:
        return f"Record {row} of {self.location}"


def _array_records(path: epath.Path) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    try:
        reader = ArrayRecordReader(str(path))
        for _ in range(reader.num_records()):
            yield reader.read()
        reader.close()
    except (RuntimeError, IndexError) as error:
        raise InputError(f"The data file {path} is cut short or damaged ({error}).") from error


def _shuffled_rows(split: str, count: int) -> list[int]:
    """SVHN before 3.1.0 has no ids, but TFDS ordered it by a hash of each row's number."""
    from tensorflow_datasets.core import hashing

    return sorted(range(count), key=hashing.Hasher(split).hash_key)
