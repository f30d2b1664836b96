"""The published files that `download_data` fetches."""

import hashlib
import shutil
from pathlib import Path
from typing import NamedTuple

from etils import epath

from calib_jax._utils import storage
from calib_jax.data.readers import archives, transfers
from calib_jax.errors import InputError


class Download(NamedTuple):
    url: str
    known_hash: str
    folder: str | None = None  # the one that an archive unpacks to

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


DOWNLOADS = {
    "cifar10": [
        Download(
            "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
            "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            "cifar-10-batches-bin",
        )
    ],
    "cifar100": [
        Download(
            "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
            "sha256:58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
            "cifar-100-binary",
        )
    ],
    "svhn": [
        Download(
            "http://ufldl.stanford.edu/housenumbers/train_32x32.mat",
            "sha256:435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
        ),
        Download(
            "http://ufldl.stanford.edu/housenumbers/test_32x32.mat",
            "sha256:cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
        ),
    ],
    "tiny_imagenet": [
        Download(
            "http://cs231n.stanford.edu/tiny-imagenet-200.zip",
            "md5:90528d7ca1a48142e341f4ef8d21d0de",
            "tiny-imagenet-200",
        )
    ],
    "CIFAR-10-C": [
        Download(
            "https://zenodo.org/record/2535967/files/CIFAR-10-C.tar",
            "sha256:c72763e101c723b7c507b96205f7e938912a5d587376173b825850cf3cb876a7",
            "CIFAR-10-C",
        )
    ],
    "CIFAR-100-C": [
        Download(
            "https://zenodo.org/record/3555552/files/CIFAR-100-C.tar",
            "md5:11f0ed0f1191edbf9fa23466ae6021d3",
            "CIFAR-100-C",
        )
    ],
}


def fetch(download: Download, data_dir: epath.Path) -> None:
    """Downloads and verifies a file, unpacks any archive, and moves it into place atomically."""
    if not storage.is_local(data_dir):
        raise InputError(
            f"A download needs a local folder, not {data_dir}. Download to one, and copy it."
        )
    root = Path(data_dir)
    root.mkdir(parents=True, exist_ok=True)
    target = root / (download.folder or download.file_name)
    with storage.locked(root / f".{download.file_name}.lock"):
        if target.exists():
            return
        file = root / download.file_name
        received = root / f".incomplete.{download.file_name}"
        if not (file.exists() and _has_its_hash(download, file)):
            _receive(download, file := received)
        if download.folder:
            scratch = root / f".{download.file_name}.partial"
            shutil.rmtree(scratch, ignore_errors=True)  # whatever an interrupted attempt left
            try:
                archives.unpack(epath.Path(file), scratch)
                (scratch / target.name).rename(target)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            received.unlink(missing_ok=True)
        else:
            file.rename(target)


def _receive(download: Download, file: Path) -> None:
    """Continues what an earlier attempt left, and starts afresh if that turns out wrong."""
    for _ in range(2 if file.exists() else 1):
        try:
            transfers.transfer(download.url, file)
        except OSError as error:
            kept = "The next attempt continues it" if file.exists() else "Nothing was kept"
            raise InputError(
                f"The download of {download.url} failed: {error}. {kept}. Try again, or put that "
                f"file in {file.parent} yourself."
            ) from error
        if _has_its_hash(download, file):
            return
        file.unlink()
    raise InputError(
        f"{download.url} gave a file with the wrong hash (not {download.known_hash}), and nothing "
        "was kept. Try again, or from another network."
    )


def _has_its_hash(download: Download, path: Path) -> bool:
    algorithm, _, expected = download.known_hash.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == expected
