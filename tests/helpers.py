"""Small configs, batches and comparisons for the tests of the half that trains."""

import functools
import json
import re

import jax
import numpy as np
import tifffile
from core_helpers import FIXTURES, ROOT, SHARED, needs_shared, simulated, slow  # noqa: F401
from PIL import Image

import calib_jax
from calib_jax._utils import nested
from calib_jax.config.fields import plain
from calib_jax.config.validation import freeze
from calib_jax.data.preparation import prepare_data

TINY = {
    "num_epochs": 2,
    "batch_size": 32,
    "model.width": 4,
    "data.train_size": 256,
    "data.validation_size": 50,
    "data.test_size": 101,
    "evaluation.batch_size": 32,
}
SMALL = {
    **{k: x for k, x in TINY.items() if k != "model.width"},
    "batch_size": 64,
    "model.name": "user_code:Staged",
}


def config_with(name, changes):
    config = plain(calib_jax.get_config(name))
    for path, value in changes.items():
        section, key = nested.locate(config, path)
        section[key] = value
    return config


def tiny_config(family, **changes):
    """A quickstart config that trains in seconds."""
    return config_with(f"quickstart/{family}", {**TINY, **changes})


def small_config(**changes):
    """As `tiny_config`, with a network that has no convolution, and so compiles quickly."""
    config = tiny_config("deterministic", **{**SMALL, **changes})
    del config["model"]["width"]
    return config


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def as_flags(changes):
    return [f"--config.{key}={value}" for key, value in changes.items()]


def history(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def flat(results):
    """The results without the record of how they were made."""
    return {key: value for key, value in results.items() if key != "scored_with"}


def untimed(records):
    return [{key: x for key, x in record.items() if "second" not in key} for record in records]


def without_recalls(results):
    """The results that the first release had."""
    return {
        key: x
        for key, x in results.items()
        if not key.endswith(("/balanced_accuracy", "/recall_by_class"))
    }


def assert_same_run(actual, expected, atol=0.0):
    """Weights, results, predictions and the log."""
    assert_trees_close(*(calib_jax.load(run).variables for run in (actual, expected)), atol=atol)

    def numbers(run):
        records = [flat(json.loads((run / "results.json").read_text())), *untimed(history(run))]
        if expected.is_relative_to(FIXTURES):
            records = map(without_recalls, records)
        others = ("probe_names", "format_version")
        found = [{k: np.array(x, float) for k, x in r.items() if k not in others} for r in records]
        return [*found, np.load(run / "predictions/test.npz")["logits"]]

    check = functools.partial(np.testing.assert_allclose, atol=atol, rtol=atol)
    jax.tree.map(check, numbers(actual), numbers(expected))


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def save_image(path, color="red", size=(8, 8), mode="RGB", mark=0, **options):
    """A flat image. A `mark` changes its last corner, so that it is no copy of another."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new(mode, size, color)
    if mark:
        side = min(size) // 5
        image.paste(Image.new("L", (side, side), 37 * mark % 256), (size[0] - side, size[1] - side))
    image.save(path, **options)
    return path


def save_classes(root, classes, count=2, suffix="png", **options):
    """A folder of nearly flat images for each class. `classes` gives each one's colour."""
    for name, color in classes.items():
        for index in range(count):
            save_image(root / name / f"{name}_{index}.{suffix}", color, mark=index, **options)
    return root


def run_data(folder, name="custom/mit", before=None, data=None, **keys):
    config = freeze(config_with(name, {f"data.{key}": x for key, x in keys.items()}))
    return prepare_data(config.data, mesh_of(1), data, data_dir=folder, stored=before)


def mesh_of(count):
    return jax.sharding.Mesh(np.array(jax.devices()[:count]), ("batch",))


@functools.cache
def fashion():
    return calib_jax.data.read_dataset("quickstart")


def image_batch(size=16, num_classes=10, start=0):
    examples = fashion().train.take(np.arange(start, start + size))
    inputs = examples.inputs.astype(np.float32) / 255
    return calib_jax.Batch.create(inputs, examples.labels % num_classes, num_classes)


def make_context(seed=0, num_classes=10, **fields):
    key, shared_key = jax.random.split(jax.random.key(seed))
    return calib_jax.Context(key=key, shared_key=shared_key, num_classes=num_classes, **fields)


def replicate(tree, count=4):
    return jax.tree.map(lambda x: np.stack([x] * count), tree)


def shard(tree, count=4):
    return jax.tree.map(lambda x: np.reshape(np.asarray(x), (count, -1, *x.shape[1:])), tree)


def assert_trees_close(actual, expected, atol=0.0, rtol=0.0):
    check = functools.partial(np.testing.assert_allclose, atol=atol, rtol=rtol, equal_nan=False)
    assert jax.tree.leaves(actual)
    jax.tree.map(check, actual, expected)


def save_untidy_scans(root):
    """The data of tests/fixtures/format_1_scans: 12-bit, with copies and a file of float64."""
    for index in range(48):
        (folder := root / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        values = np.random.RandomState(index % 24).randint(2048 * (1 + index % 2), size=(8, 8))
        # The plainest format, so that the files' bytes never depend on a library's version.
        (folder / f"{index:02d}.pgm").write_bytes(
            b"P5 8 8 65535\n" + values.astype(">u2").tobytes()
        )
    tifffile.imwrite(root / "a/float64.tif", np.zeros((8, 8)))
    return root
