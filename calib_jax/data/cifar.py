"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009) from their official binary files."""

import dataclasses

import numpy as np
from etils import epath

from calib_jax.data.dataset import Dataset, Examples
from calib_jax.errors import InputError

_PIXEL_BYTES = 3 * 32 * 32


@dataclasses.dataclass(frozen=True)
class _Layout:
    folder: str
    url: str
    train_files: dict[str, int]  # the number of images in each
    test_files: dict[str, int]
    names_file: str
    num_classes: int
    label_bytes: int  # the last is the class

    @property
    def remedy(self) -> str:
        return f"Unpack {self.url} and pass the folder that holds {self.folder}/ as --data_dir."


_LAYOUTS = {
    "cifar10": _Layout(
        folder="cifar-10-batches-bin",
        url="https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        train_files={f"data_batch_{i}.bin": 10_000 for i in range(1, 6)},
        test_files={"test_batch.bin": 10_000},
        names_file="batches.meta.txt",
        num_classes=10,
        label_bytes=1,
    ),
    "cifar100": _Layout(
        folder="cifar-100-binary",
        url="https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
        train_files={"train.bin": 50_000},
        test_files={"test.bin": 10_000},
        names_file="fine_label_names.txt",
        num_classes=100,
        label_bytes=2,
    ),
}


def read_cifar(name: str, data_dir: epath.Path | None) -> Dataset:
    layout = _LAYOUTS[name]
    if data_dir is None:
        raise InputError(f"{name} is read from files, but no --data_dir was given. {layout.remedy}")
    nested = data_dir / layout.folder
    is_the_folder = any((data_dir / file).exists() for file in layout.train_files)
    folder = data_dir if is_the_folder and not nested.exists() else nested
    return Dataset(
        name=name,
        train=_read_records(folder, layout.train_files, layout),
        test=_read_records(folder, layout.test_files, layout),
        class_names=_read_names(folder / layout.names_file, layout),
    )


def _read(path: epath.Path, layout: _Layout) -> bytes:
    if not path.exists():
        raise InputError(f"The data file {path} is missing. {layout.remedy}")
    return path.read_bytes()


def _read_records(folder: epath.Path, files: dict[str, int], layout: _Layout) -> Examples:
    record_bytes = layout.label_bytes + _PIXEL_BYTES
    parts = []
    for file, count in files.items():
        content = _read(folder / file, layout)
        if len(content) != count * record_bytes:
            fault = "cut short" if len(content) < count * record_bytes else "too long"
            raise InputError(
                f"The data file {folder / file} is {fault}: it has {len(content):,} bytes, not "
                f"{count * record_bytes:,}. {layout.remedy}"
            )
        parts.append(np.frombuffer(content, np.uint8).reshape(count, record_bytes))
        if (highest := parts[-1][:, layout.label_bytes - 1].max()) >= layout.num_classes:
            raise InputError(
                f"The data file {folder / file} is damaged: it has a label of {highest}. "
                f"{layout.remedy}"
            )
    records = np.concatenate(parts)
    planes = records[:, layout.label_bytes :].reshape(-1, 3, 32, 32)
    return Examples(
        inputs=np.ascontiguousarray(planes.transpose(0, 2, 3, 1)),
        labels=records[:, layout.label_bytes - 1].astype(np.int32),
        ids=np.arange(len(records), dtype=np.int32),
    )


def _read_names(path: epath.Path, layout: _Layout) -> tuple[str, ...]:
    names = tuple(_read(path, layout).decode("utf-8-sig", errors="replace").split())
    if len(names) != layout.num_classes or not all(name.isprintable() for name in names):
        raise InputError(
            f"{path} should be a UTF-8 list of {layout.num_classes} class names, one a line. "
            f"{layout.remedy}"
        )
    return names
