"""Has TensorFlow and TFDS's own builders write tests/fixtures/tfds from generated images.

Run it in an environment of its own:

    pip install tensorflow-cpu tensorflow-datasets importlib_resources pillow scipy
    python scripts/write_tfds_fixtures.py

Row i of every part is a flat image of colour (10 i, 100, 200) with the label i mod 10, except
that its top left pixel is black.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from scipy import io

FIXTURES = Path(__file__).parents[1] / "tests/fixtures/tfds"
_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"


def examples(count: int) -> tuple[np.ndarray, np.ndarray]:
    images = np.tile(np.array([0, 100, 200], np.uint8), (count, 32, 32, 1))
    images[..., 0] = 10 * np.arange(count)[:, None, None]
    images[:, 0, 0] = 0
    return images, np.arange(count) % 10


def prepare(builder: Any, downloaded: Any) -> None:
    """Runs the builder on local files in place of its downloads."""
    manager = tfds.download.DownloadManager
    with (
        mock.patch.object(manager, "download", return_value=downloaded),
        mock.patch.object(manager, "download_and_extract", return_value=downloaded),
    ):
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )


def write_cifar10(scratch: Path) -> None:
    folder = scratch / "cifar-10-batches-bin"
    folder.mkdir()
    images, labels = examples(20)
    planes = images.transpose(0, 3, 1, 2).reshape(20, -1)
    records = np.column_stack([labels.astype(np.uint8), planes])
    for index, part in enumerate(np.split(records, 5), 1):
        part.tofile(folder / f"data_batch_{index}.bin")
    records[:10].tofile(folder / "test_batch.bin")
    (folder / "batches.meta.txt").write_text(_CLASSES.replace(" ", "\n"))
    prepare(tfds.builder("cifar10", data_dir=FIXTURES), scratch)


def write_svhn_without_ids(scratch: Path) -> None:
    files = {part: scratch / f"{part}.mat" for part in ("train", "test", "extra")}
    for path, count in zip(files.values(), (20, 10, 1), strict=True):
        images, labels = examples(count)
        io.savemat(path, {"X": np.moveaxis(images, 0, -1), "y": (labels[:, None] - 1) % 10 + 1})
    builder = tfds.builder_cls("svhn_cropped")
    with mock.patch.multiple(builder, VERSION=tfds.core.Version("3.0.0"), SUPPORTED_VERSIONS=[]):
        prepare(builder(data_dir=FIXTURES), files)


def write_corrupted(scratch: Path) -> None:
    folder = scratch / "CIFAR-10-C"
    folder.mkdir()
    images, labels = examples(20)
    np.save(folder / "glass_blur.npy", images)
    np.save(folder / "labels.npy", np.tile(labels[:4], 5))
    prepare(tfds.builder("cifar10_corrupted/frosted_glass_blur_3", data_dir=FIXTURES), scratch)

    # As uncertainty-baselines keeps CIFAR-100-C.
    with tf.io.TFRecordWriter(str(FIXTURES / "fog-2.tfrecords")) as writer:
        for image, label in zip(*examples(2), strict=True):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(image.tobytes())
            example.features.feature["label"].int64_list.value.append(label)
            writer.write(example.SerializeToString())


if __name__ == "__main__":
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    shutil.rmtree(FIXTURES, ignore_errors=True)
    with tempfile.TemporaryDirectory() as name:
        for write in (write_cifar10, write_svhn_without_ids, write_corrupted):
            write(Path(name))
    shutil.rmtree(FIXTURES / "downloads", ignore_errors=True)
