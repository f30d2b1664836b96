"""The papers' data sets, in each layout that users have them in."""

import dataclasses
import gzip
import importlib.util
import io
import os
import pickle
import shutil
import tarfile
import types
import zipfile

import numpy as np
import pytest
from data_helpers import split_dataset
from etils import epath
from helpers import FIXTURES, SHARED, config_with, needs_shared, save_classes, save_image, snapshot
from PIL import Image
from scipy.io import savemat

import calib_jax
from calib_jax.data import read_dataset
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.readers import archives, cache, catalog, cifar, tfds
from calib_jax.errors import InputError

CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
WNIDS = {"n09000001": "red", "n01000002": "blue"}


def examples(count):
    """As scripts/write_tfds_fixtures.py makes them."""
    images = np.tile(np.uint8([0, 100, 200]), (count, 32, 32, 1))
    images[..., 0] = 10 * np.arange(count)[:, None, None]
    images[:, 0, 0] = 0
    return images, np.arange(count) % 10


def decoded(part, side=8):
    return np.asarray(
        part.inputs.replace(preprocessing=Preprocessing(height=side, width=side, channels=3))
    )


def assert_as_generated(dataset):
    for part, count in ((dataset.train, 20), (dataset.test, 10)):
        np.testing.assert_array_equal(part.inputs, examples(count)[0])
        np.testing.assert_array_equal(part.labels, examples(count)[1])
        np.testing.assert_array_equal(part.ids, range(count))


@pytest.fixture
def cifar10(tmp_path, monkeypatch):
    """Folders with a CIFAR-10 of 20 and 10 images, as binary files and as pickles."""
    counts = {
        "train_files": dict.fromkeys(cifar.CIFAR10.train_files, 4),
        "test_files": {"test_batch": 10},
    }
    small = dataclasses.replace(cifar.CIFAR10, **counts)
    monkeypatch.setitem(catalog._UNPACKED, "cifar10", small.find_unpacked)
    monkeypatch.setitem(catalog._PACKED, "cifar10", [small.find_archive])
    binary, pickles = tmp_path / "a/cifar-10-batches-bin", tmp_path / "b/cifar-10-batches-py"
    binary.mkdir(parents=True)
    pickles.mkdir(parents=True)
    images, labels = examples(20)
    planes = images.transpose(0, 3, 1, 2).reshape(20, -1)
    files = {f"data_batch_{i + 1}": slice(4 * i, 4 * i + 4) for i in range(5)}
    for name, rows in {**files, "test_batch": slice(10)}.items():
        np.column_stack([np.uint8(labels[rows]), planes[rows]]).tofile(binary / f"{name}.bin")
        content = pickle.dumps({b"data": planes[rows], b"labels": labels[rows].tolist()}, 2)
        (pickles / name).write_bytes(content.replace(b"numpy._core", b"numpy.core"))
    (binary / "batches.meta.txt").write_text(CLASSES.replace(" ", "\r\n") + "\n\n")
    (pickles / "batches.meta").write_bytes(pickle.dumps({b"label_names": CLASSES.encode().split()}))
    return binary, pickles


def packed(folder, name):
    archive = folder.parent.parent / "packed" / name
    archive.parent.mkdir(exist_ok=True)
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, folder.name)
    return archive


def test_cifar_is_the_same_from_every_source_and_none_is_changed(cifar10, tmp_path):
    binary, pickles = cifar10
    archive = packed(pickles, "cifar-10-python.tar.gz")
    before = snapshot(tmp_path), snapshot(FIXTURES)
    prepared = FIXTURES / "tfds"
    places = [binary.parent, binary, pickles.parent, pickles, archive.parent, archive]
    fingerprints = set()
    for place in (*places, prepared, prepared / "cifar10", prepared / "cifar10/3.0.2"):
        dataset = read_dataset("cifar10", place)
        assert_as_generated(dataset)
        assert dataset.class_names == tuple(CLASSES.split())
        fingerprints.add(split_dataset(dataset, validation_size=5)["validation"].fingerprint())
    assert len(fingerprints) == 1
    assert (snapshot(tmp_path), snapshot(FIXTURES)) == before
    assert importlib.util.find_spec("tensorflow") is None


def test_cifar100_records_are_planes_after_two_labels(tmp_path):
    for name, size in (("train.bin", 50_000), ("test.bin", 10_000)):
        with (tmp_path / name).open("wb") as file:
            # Coarse label 3, fine label 42, and one green pixel at row 1, column 2.
            file.write(bytes([3, 42]) + bytes(1024 + 32 + 2) + bytes([200]))
            file.truncate(size * 3074)
    (tmp_path / "fine_label_names.txt").write_text("".join(f"class_{i}\n" for i in range(100)))
    dataset = read_dataset("cifar100", tmp_path)
    assert (len(dataset.train), len(dataset.test)) == (50_000, 10_000)
    assert dataset.class_names[dataset.test.labels[0]] == "class_42"
    assert np.argwhere(dataset.test.inputs).tolist() == [[0, 1, 2, 1]]


def test_a_cut_or_missing_file_is_named(cifar10):
    binary, pickles = cifar10
    archive = packed(binary, "cifar-10-binary.tar.gz")
    for path in (binary / "data_batch_2.bin", pickles / "data_batch_2", archive):
        os.truncate(path, path.stat().st_size // 2)
        with pytest.raises(InputError, match=f"{path.name} is cut short"):
            read_dataset("cifar10", path.parent)
    (binary / "data_batch_1.bin").unlink()
    with pytest.raises(InputError, match=r"data_batch_1\.bin is missing"):
        read_dataset("cifar10", binary.parent)


def test_a_pickle_runs_no_code(cifar10, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (cifar10[1] / "data_batch_1").write_bytes(pickle.dumps({b"data": MakesAFolder()}))
    with pytest.raises(InputError, match="mkdir, which is not allowed"):
        read_dataset("cifar10", cifar10[1])
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("kind", ["up", "absolute", "link", "zip"])
def test_unpacking_stays_in_its_folder(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    name = {"absolute": str(tmp_path / "escaped"), "link": "escaped"}.get(kind, "../escaped")
    if kind == "zip":
        with zipfile.ZipFile(tmp_path / "tiny-imagenet-200.zip", "w") as archive:
            archive.writestr(name, "")
    else:
        member = tarfile.TarInfo(name)
        if kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
        with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as tar:
            tar.addfile(member, io.BytesIO())
    with pytest.raises(InputError, match="is a link, or leaves its folder"):
        read_dataset("tiny_imagenet" if kind == "zip" else "cifar10", tmp_path)
    assert not list(tmp_path.rglob("escaped"))


def test_missing_data_says_where_we_looked_which_is_where_tfds_does(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    with pytest.raises(InputError) as caught:
        read_dataset("cifar100")
    for part in (
        str(tmp_path),
        "cifar-100-binary/",
        "cifar-100-python/",
        "TFDS",
        "`download_data=True`",
    ):
        assert part in str(caught.value)
    with pytest.raises(InputError, match="tfds build mnist"):
        read_dataset("mnist")
    with pytest.raises(InputError, match=r"image-net\.org"):
        read_dataset("imagenet", download_data=True)
    monkeypatch.setenv("TFDS_DATA_DIR", str(FIXTURES / "tfds"))
    assert_as_generated(read_dataset("cifar10"))


def test_svhn_is_the_same_from_matlab_files_and_from_tfds_without_ids(tmp_path):
    for part, count in (("train", 20), ("test", 10)):
        images, labels = examples(count)
        stored = {"X": images.transpose(1, 2, 3, 0), "y": np.where(labels, labels, 10)[:, None]}
        savemat(tmp_path / f"{part}_32x32.mat", stored)
    assert_as_generated(read_dataset("svhn", tmp_path))
    assert_as_generated(read_dataset("svhn", FIXTURES / "tfds"))
    os.truncate(tmp_path / "test_32x32.mat", 500)
    with pytest.raises(InputError, match=r"test_32x32\.mat is cut short"):
        read_dataset("svhn", tmp_path)


def test_fashion_mnist_is_read_from_its_idx_files(tmp_path):
    (folder := tmp_path / "FashionMNIST/raw").mkdir(parents=True)
    images = np.arange(3 * 28 * 28).astype(np.uint8).reshape(3, 28, 28)
    for prefix in ("train", "t10k"):
        for kind, array in (("images-idx3", images), ("labels-idx1", np.uint8([9, 0, 3]))):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            content = gzip.compress(header + array.tobytes())
            (folder / f"{prefix}-{kind}-ubyte.gz").write_bytes(content)
    for place in (tmp_path, folder):
        dataset = read_dataset("fashion_mnist", place)
        np.testing.assert_array_equal(dataset.test.inputs[..., 0], images)
        assert dataset.class_names[dataset.train.labels[0]] == "Ankle boot"
    os.truncate(folder / "t10k-images-idx3-ubyte.gz", 50)
    with pytest.raises(InputError, match=r"t10k-images-idx3-ubyte\.gz is missing, cut short"):
        read_dataset("fashion_mnist", tmp_path)


@pytest.mark.parametrize("fault", ["cut", "changed", "empty", "missing"])
def test_a_damaged_tfrecord_is_named(fault, tmp_path):
    shard = next(shutil.copytree(FIXTURES / "tfds", tmp_path / "copy").glob("cifar10/*/*train*"))
    content = shard.read_bytes()
    changed = content[:100] + bytes([content[100] ^ 1]) + content[101:]
    shard.write_bytes({"cut": content[:-3], "changed": changed}.get(fault, b""))
    if fault == "missing":
        shard.unlink()
    with pytest.raises(InputError, match=r"train.* (cut short or damaged|is missing)"):
        read_dataset("cifar10", tmp_path / "copy")


def test_a_large_tfrecord_split_is_converted_once(monkeypatch, capsys):
    monkeypatch.setattr(tfds, "_MAX_BYTES_IN_MEMORY", 0)
    for _ in range(2):
        train = read_dataset("cifar10", FIXTURES / "tfds").train
        np.testing.assert_array_equal(
            decoded(pickle.loads(pickle.dumps(train)), 32), examples(20)[0]
        )
    assert capsys.readouterr().out.count("(train) once") == 1


def test_a_conversion_goes_where_the_user_says_and_only_if_it_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds, "_MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setenv("CALIB_JAX_DATA_CACHE", str(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(InputError, match="CALIB_JAX_DATA_CACHE"):
        patch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=10))
        read_dataset("cifar10", FIXTURES / "tfds")
    assert not list(tmp_path.rglob("*.array_record"))
    read_dataset("cifar10", FIXTURES / "tfds")
    assert len(list(tmp_path.rglob("*.array_record"))) == 2


def prepare_array_record(root, name, splits):
    """A TFDS folder of each split's files, with ImageNet's features."""
    import tensorflow_datasets as library

    class Files(library.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = library.core.Version("5.1.0")

        def _info(self):
            features = {
                "image": library.features.Image(),
                "label": library.features.ClassLabel(names=sorted(WNIDS)),
                "file_name": library.features.Text(),
            }
            return library.core.DatasetInfo(
                builder=self, features=library.features.FeaturesDict(features)
            )

        def _split_generators(self, manager):
            return {split: self._generate_examples(split) for split in splits}

        def _generate_examples(self, split):
            for path in splits[split]:
                label = -1 if split == "test" else path.parent.name
                yield path.name, {"image": path, "label": label, "file_name": path.name}

    Files.name = name
    assert library.core.utils.gcs_utils._is_gcs_disabled
    config = library.download.DownloadConfig(try_download_gcs=False)
    Files(data_dir=root, file_format="array_record").download_and_prepare(download_config=config)


@pytest.mark.parametrize("in_memory", [2**28, 0])
def test_imagenet_is_the_same_from_folders_and_from_array_record(in_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(tfds, "_MAX_BYTES_IN_MEMORY", in_memory)
    for part in ("train", "val"):
        for index in range(12):
            wnid = list(WNIDS)[index % 2]
            path = tmp_path / "folders/imagenet" / part / wnid / f"{wnid}_{index}.JPEG"
            save_image(path, (20 * index, 0, 0), size=(9 + index, 12))
    Image.new("CMYK", (9, 9), (0, 255, 255, 0)).save(path)
    files = {part: list(tmp_path.glob(f"folders/imagenet/{part}/*/*")) for part in ("train", "val")}
    splits = {"train": files["train"], "validation": files["val"], "test": files["val"][:1]}
    prepare_array_record(tmp_path / "tfds", "imagenet2012", splits)
    first, second = (read_dataset("imagenet", tmp_path / name) for name in ("folders", "tfds"))
    assert first.class_names == second.class_names == ("n01000002", "n09000001")
    assert first.parts.keys() == second.parts.keys() == {"train", "test"}
    for a, b in zip(first.parts.values(), second.parts.values(), strict=True):
        np.testing.assert_array_equal(decoded(a), decoded(b))
        assert a.fingerprint() == b.fingerprint()
    assert (
        read_dataset("imagenet2012:5.1.0", tmp_path / "tfds").train.fingerprint()
        == first.train.fingerprint()
    )
    shard = next(tmp_path.glob("tfds/*/*/*train*"))
    os.truncate(shard, 100)
    with pytest.raises(InputError, match="cut short or damaged"):
        read_dataset("imagenet", tmp_path / "tfds")


def test_tiny_imagenet_joins_its_annotations_by_name(tmp_path):
    root = tmp_path / "tiny-imagenet-200"
    for wnid, color in WNIDS.items():
        save_image(root / f"train/{wnid}/images/{wnid}_0.JPEG", color)
        (root / f"train/{wnid}/{wnid}_boxes.txt").write_text("0 0 1 1")
    save_image(root / "val/images/val_0.JPEG", "red")
    save_image(root / "val/images/val_1.JPEG", 255, mode="L")
    save_image(root / "test/images/test_0.JPEG")
    (root / "wnids.txt").write_text("\n".join(WNIDS))
    annotations = root / "val/val_annotations.txt"
    annotations.write_text("val_1.JPEG\tn01000002\t0\t0\nval_0.JPEG\tn09000001\t0\t0\n")
    dataset = read_dataset("tiny_imagenet", tmp_path)
    assert dataset.class_names == ("n01000002", "n09000001")
    assert dataset.train.labels.tolist() == dataset.test.labels.tolist() == [0, 1]
    np.testing.assert_allclose(
        decoded(dataset.test)[:, 0, 0], [[255, 255, 255], [255, 0, 0]], atol=2
    )
    annotations.write_text("val_1.JPEG\tn01000002\n")
    with pytest.raises(InputError, match=r"no class for val_0\.JPEG"):
        read_dataset("tiny_imagenet", root)
    shutil.rmtree(root / "val")
    assert len(read_dataset("tiny_imagenet", save_classes(root / "val", WNIDS).parent).test) == 4


@needs_shared
def test_the_real_tiny_imagenet_sample(tmp_path):
    shutil.unpack_archive(SHARED / "data/tiny_imagenet_sample.tar.gz", tmp_path)
    dataset = read_dataset("tiny_imagenet", tmp_path)
    assert decoded(dataset.train, 64).shape == (500, 64, 64, 3)
    assert (len(dataset.class_names), len(dataset.test)) == (10, 200)


@pytest.mark.parametrize("is_kaggles", [False, True])
def test_imagenet_with_a_flat_validation_folder(is_kaggles, tmp_path):
    root = tmp_path / "ILSVRC/Data/CLS-LOC" if is_kaggles else tmp_path
    # The official classes of the first two validation images: a sea snake and an alp.
    first, second = ("n01000002", "n09000001") if is_kaggles else ("n01751748", "n09193705")
    save_classes(root / "train", {first: "red", second: "blue"})
    for number, color in ((1, "red"), (2, "blue")):
        save_image(root / f"val/ILSVRC2012_val_{number:08d}.JPEG", color)
    if is_kaggles:
        (tmp_path / "LOC_val_solution.csv").write_text(
            f"ImageId,PredictionString\nILSVRC2012_val_00000002,{second} 1 2 3 4 {second} 5 6 7 8\n"
            f"ILSVRC2012_val_00000001,{first} 85 1 499 272 \n"
        )
    test = read_dataset("imagenet", tmp_path).test
    assert test.labels.tolist() == [0, 1] and decoded(test)[:, 0, 0].argmax(1).tolist() == [0, 2]
    save_image(root / "val/renamed.JPEG")
    with pytest.raises(InputError, match=r"no class for .*renamed"):
        read_dataset("imagenet", tmp_path)


def test_tfdss_imagenet_c_is_not_called_published(tmp_path):
    for part in ("train", "val"):
        save_classes(tmp_path / part, WNIDS, count=8)
    files = {"validation": sorted(tmp_path.glob("val/*/*"))}
    prepare_array_record(tmp_path / "imagenet2012_corrupted", "fog_1", files)
    changes = {
        "num_epochs": 1,
        "batch_size": 8,
        "model.name": "user_code:Perceptron",
        "data.name": "imagenet",
    }
    config = config_with("custom/deterministic", {**changes, "evaluation.corruptions": True})
    results = calib_jax.train(config, tmp_path / "run", data_dir=tmp_path)
    assert results["test/examples_origin"] == "Regenerated by TFDS" and "test/ece_fog_1" in results
    page = (tmp_path / "run/report.html").read_text()
    assert "Regenerated by TFDS, 1 type" in page and "Published" not in page


@pytest.mark.parametrize("damage", ["deleted", "deleted with no manifest", "truncated"])
def test_an_incomplete_unpacked_archive_is_unpacked_again(damage, tmp_path, capsys):
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        for index in range(6):
            archive.writestr(f"class/{index}.png", "pixels")
    folder = archives.unpacked_copy(epath.Path(tmp_path / "images.zip"))
    for index in range(3):
        file = folder / f"class/{index}.png"
        file.write_text("") if damage == "truncated" else file.unlink()
    if "no manifest" in damage:
        (folder / cache._MANIFEST).unlink()
    for _ in range(2):
        assert archives.unpacked_copy(epath.Path(tmp_path / "images.zip")) == folder
        assert [file.read_text() for file in (folder / "class").iterdir()] == ["pixels"] * 6
    assert capsys.readouterr().out.count("Unpacking") == 2


def test_a_folder_with_no_manifest_is_kept_if_it_has_the_expected_files(tmp_path):
    (source := epath.Path(tmp_path / "source")).touch()
    folder = cache.cached_folder([source], lambda new: (new / "index").write_text("old"))
    (folder / cache._MANIFEST).unlink()
    assert cache.cached_folder([source], pytest.fail, expected_files=["index"]) == folder
