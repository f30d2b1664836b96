"""Reads TFRecord files without TensorFlow. Grain's reader lacks remote paths and checksums."""

import struct
from collections.abc import Iterator
from typing import Any

from etils import epath

from calib_jax.errors import InputError

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")  # length and its sum; the data's sum


def read_records(path: epath.Path) -> Iterator[bytes]:
    damaged = InputError(f"The data file {path} is cut short or damaged. Get it again.")
    with path.open("rb") as file:
        while header := file.read(_HEADER.size):
            if len(header) < _HEADER.size or _HEADER.unpack(header)[1] != _checksum(header[:8]):
                raise damaged
            record = file.read(_HEADER.unpack(header)[0])
            if file.read(_FOOTER.size) != _FOOTER.pack(_checksum(record)):
                raise damaged
            yield record


def parse_example(record: bytes) -> dict[str, Any]:
    """The first value of each feature of a `tf.train.Example`."""
    from tensorflow_datasets.proto import tf_example_pb2

    features = tf_example_pb2.Example.FromString(record).features.feature
    lists = {name: x.bytes_list.value or x.int64_list.value for name, x in features.items()}
    return {name: values[0] for name, values in lists.items() if values}


def _checksum(content: bytes) -> int:
    import google_crc32c

    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
