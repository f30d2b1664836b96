"""An export's folder, and its serve.py."""

import io
import json
import runpy
import shutil
import subprocess
import sys
import zipfile

import imagecodecs
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tifffile
from helpers import FIXTURES, slow
from PIL import Image

import calib_jax
from calib_jax import calibrators
from calib_jax.cli import main
from calib_jax.export import export_run

# Runs a script as if only these packages were installed.
BARE_PYTHON = """
import runpy, sys

class Only:
    def find_spec(name, path=None, target=None):
        known = {*sys.stdlib_module_names, "numpy", "PIL", "onnxruntime"}
        if name.partition(".")[0] not in known and not name.startswith(("calib_jax_", "_")):
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Only)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """One file of each kind that needs a step of its own before it is resized."""
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    deep = rng.integers(2**16, size=(4, 5, 4), dtype="u2").repeat(30, axis=0).repeat(40, axis=1)
    image = Image.fromarray((deep >> 8).astype("u1"))
    (exif := Image.Exif())[0x0112] = 6
    image.save(folder / "transparent.png")
    image.convert("LA").save(folder / "grey and alpha.png")
    image.convert("L").save(folder / "grey.bmp")
    image.convert("RGB").save(folder / "turned.jpg", exif=exif)
    image.convert("CMYK").save(folder / "cmyk.tif")
    image.convert("RGB").quantize(8).save(folder / "palette.gif", transparency=0)
    for name, values in ("grey", deep[..., 0]), ("colour", deep[..., :3]), ("alpha", deep):
        content = imagecodecs.png_encode(np.ascontiguousarray(values))
        (folder / f"16-bit {name}.png").write_bytes(content)
    tifffile.imwrite(folder / "16-bit colour.tif", deep[..., :3], compression="lzw")
    tifffile.imwrite(folder / "float.tif", (deep[..., 0] / 65535).astype("f4"))
    return folder


@pytest.fixture(scope="module")
def exported(shirts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    export_run(shirts, folder, target_risk=0.25, coverage=0.85, set_score="aps")
    return folder


@pytest.mark.parametrize(
    "run", ["shirts", slow("format_1/run"), slow("format_1_scans"), slow("format_2")]
)
def test_serve_py_prints_what_predict_does_with_only_its_three_packages(
    run, shirts, exported, photos, tmp_path, output
):
    flags, folder = [f"--load_calibrator={exported}/calibrator.json"], exported
    if run != "shirts":
        flags, folder = [], tmp_path / "served"
        export_run(run := shutil.copytree(FIXTURES / run, tmp_path / "run"), folder)
    expected = output("predict", shirts if flags else run, photos, "--format=csv", *flags)
    command = [sys.executable, "-I", "-c", BARE_PYTHON, folder / "serve.py", photos]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    tables = [pd.read_csv(io.StringIO(text)) for text in (done.stdout, expected)]
    pd.testing.assert_frame_equal(*tables, atol=1e-4)
    assert len(tables[0]) == 11


def test_a_server_passes_files_bytes_or_images(shirts, exported, photos, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    model, file = runpy.run_path(str(exported / "serve.py"))["load"](), photos / "transparent.png"
    over_white = Image.alpha_composite(Image.new("RGBA", (200, 120), "white"), Image.open(file))
    pixels = np.asarray(over_white.convert("RGB"))
    forms = [file, file.read_bytes(), Image.open(file), pixels, pixels / 255]
    expected = calib_jax.load(shirts).logits([pixels] * 5)
    np.testing.assert_allclose(model.logits(forms), expected, atol=1e-4)
    assert len(model.classify(forms[1])["answer"]) == 1 and not len(model.classify([])["answer"])
    with pytest.raises(ValueError, match="Image 1 can't be read as an image"):
        model.classify([file, b"junk"])
    with pytest.raises(ValueError, match="Give a list of images"):
        model.classify(pixels)


def test_an_export_names_no_training_file(tmp_path):
    run = shutil.copytree(FIXTURES / "format_2", tmp_path / "run")
    dataset = json.loads((run / "config.json").read_text())["dataset"]
    export_run(run, folder := tmp_path / "served")
    archive = zipfile.ZipFile(folder / "modules.zip")
    assert all(name.endswith(".py") for name in archive.namelist())
    content = b"".join(
        [*map(archive.read, archive.namelist()), *(x.read_bytes() for x in folder.iterdir())]
    )
    for secret in (
        dataset["data_dir"],
        *dataset["skipped"],
        str(tmp_path),
        str(FIXTURES.parent.parent),
    ):
        assert secret.encode() not in content


def test_serve_py_refuses_a_swapped_rule(exported, photos, tmp_path, monkeypatch, capsys):
    folder = shutil.copytree(exported, tmp_path / "served")
    calibrators.Temperature(3.0).save(folder / "calibrator.json")
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "argv", ["serve.py", str(photos)])
    assert runpy.run_path(str(folder / "serve.py"))["main"]() == 2
    assert "calibrator.json is not the file that was exported" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["serve.py", "calibrator.json"])
def test_exporting_again_keeps_what_a_user_changed(name, shirts, exported, tmp_path, capsys):
    folder = shutil.copytree(exported, tmp_path / "served")
    (folder / name).write_text(mine := (folder / name).read_text() + "\n")
    assert main(["export", str(shirts), f"--output_dir={folder}"]) == 2
    assert name in capsys.readouterr().err and (folder / name).read_text() == mine


def test_a_calibrator_that_onnx_cannot_hold_leaves_only_logits(shirts, photos, tmp_path, output):
    file, folder = tmp_path / "calibrator.json", tmp_path
    output("evaluate", shirts, "--calibrator=isotonic", "--top_label", f"--save_calibrator={file}")
    card = export_run(shirts, folder, load_calibrator=file)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    assert card["outputs"] == [x.name for x in session.get_outputs()] == ["logits"]
    assert "Runner-up" not in output("predict", shirts, photos, f"--load_calibrator={file}")


def test_accept_above_is_given_only_where_it_is_the_whole_rule(shirts, exported, tmp_path):
    assert json.loads((exported / "model.json").read_text())["cutoff"]["accept_above"] is None
    cutoff = export_run(shirts, tmp_path, target_risk=0.15)["cutoff"]
    logits = np.load(shirts / "predictions/test.npz")["logits"]
    is_asked = calib_jax.serving.load(tmp_path / "calibrator.json").apply(logits)["ask_a_person"]
    confidence = np.exp(logits).max(axis=1) / np.exp(logits).sum(axis=1)
    assert cutoff["confidence"] == "max(softmax(logits))" and 0 < is_asked.mean() < 1
    np.testing.assert_array_equal(confidence <= cutoff["accept_above"], is_asked)
