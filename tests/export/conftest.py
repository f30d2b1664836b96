"""One small run of two classes that are hard to tell apart, with its test images as files."""

import runpy
import sys

import numpy as np
import pytest
from helpers import fashion, small_config
from PIL import Image

import calib_jax
from calib_jax.cli import main
from calib_jax.data import from_arrays


@pytest.fixture(scope="session")
def shirts(tmp_path_factory):
    """The run's folder. Its test images are in `images` beside it, in the order of their rows."""
    folder, source = tmp_path_factory.mktemp("shirts"), fashion().train
    is_shirt = np.isin(source.labels, (0, 6))
    images, labels = source.inputs[is_shirt], source.labels[is_shirt] // 6
    data = from_arrays(images, labels, class_names=["T-shirt", "=shirt"])
    sizes = {"data.train_size": 400, "data.calibration_size": 600, "data.test_size": 60}
    calib_jax.train(small_config(num_epochs=6, **sizes), folder / "run", data=data)
    (folder / "images").mkdir()
    for row, index in enumerate(np.load(folder / "run/predictions/test.npz")["ids"]):
        Image.fromarray(images[index, ..., 0]).save(folder / f"images/{row:02d}.png")
    return folder / "run"


@pytest.fixture
def output(capsys):
    def run(*words):
        capsys.readouterr()
        status, shown = main(list(map(str, words))), capsys.readouterr()
        assert status == 0, shown.err
        return shown.out

    return run


@pytest.fixture
def served(monkeypatch, capsys):
    """What an export's serve.py prints."""

    def run(folder, *images):
        monkeypatch.setattr(sys, "path", [*sys.path])
        monkeypatch.setattr(sys, "argv", ["serve.py", *map(str, images)])
        capsys.readouterr()
        assert runpy.run_path(str(folder / "serve.py"))["main"]() == 0
        return capsys.readouterr().out

    return run
