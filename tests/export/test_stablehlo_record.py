"""The version of JAX that model.json records for a StableHLO file."""

import json
import shutil

import jax
from helpers import FIXTURES

from calib_jax.export import export_run


def test_the_version_is_recorded_and_outlives_an_onnx_export(tmp_path):
    run, folder = shutil.copytree(FIXTURES / "format_1/run", tmp_path / "run"), tmp_path / "export"
    record = export_run(run, folder, format="stablehlo")["stablehlo"]
    assert record["jax_version"] == jax.__version__
    assert "6 months newer or 3 weeks older" in record["compatibility"]
    export_run(run, folder, format="onnx")
    assert json.loads((folder / "model.json").read_text())["stablehlo"] == record
