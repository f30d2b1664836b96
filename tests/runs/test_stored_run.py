"""Reading a stored run, which needs no JAX."""

import dataclasses
import json
import shutil

import pytest
from core_helpers import FIXTURES

from calib_jax.errors import InputError
from calib_jax.runs.stored_run import StoredRun

RUNS = ["format_1/run", "format_1_scans", "format_2"]


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FIXTURES / "format_2", tmp_path / "run")


def test_format_2_is_read_as_it_was_written():
    run = StoredRun.open(FIXTURES / "format_2")
    config, results = (
        json.loads((run.path / x).read_text()) for x in ("config.json", "results.json")
    )
    assert {"format_version": 2, **run.to_json()} == config
    assert run.results.to_json()["scored_with"] == results["scored_with"]
    assert run.results.values["test/accuracy"] == results["test/accuracy"]
    assert list(run.dataset.skipped) == ["/data/scans/a/broken.png"]
    assert "dataset" not in run.config and run.final_step == run.read_log()[-1]["step"] == 8


@pytest.mark.parametrize("name", RUNS)
def test_every_part_of_a_run_opens_and_nothing_is_written(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    run = StoredRun.open(folder)
    test = run.read_predictions("test")
    assert run.saved_splits() == ["validation", "test"] and len(run.read_log()) == 2
    assert test.fingerprint == run.dataset.fingerprints["test"]
    assert (test.logits.argmax(axis=1) == test.labels).mean() == run.results.values["test/accuracy"]
    assert (run.read_history() is not None) == (name == "format_2")
    assert run.model_fingerprint() == StoredRun.open(FIXTURES / name).model_fingerprint()
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_the_records_are_frozen():
    run = StoredRun.open(FIXTURES / "format_2")
    for record, field in ((run, "config"), (run.dataset, "sizes"), (run.results, "values")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(record, field, {})


def test_an_unfinished_run_opens_but_has_no_results(copy):
    (copy / "results.json").unlink()
    run = StoredRun.open(copy)
    assert not run.is_finished and run.dataset.class_names == ["a", "b"]
    with pytest.raises(InputError, match="didn't finish"):
        run.read_predictions("test")


def test_evaluation_settings_in_the_results_override_the_config(copy):
    results = json.loads((copy / "results.json").read_text())
    results["scored_with"]["config"]["evaluation"]["num_bins"] = 3
    (copy / "results.json").write_text(json.dumps(results))
    assert StoredRun.open(copy).config["evaluation"]["num_bins"] == 3


@pytest.mark.parametrize(
    ("file", "section", "key"),
    [
        ("config.json", "dataset", "full_fingerprints"),
        ("config.json", None, "user_inputs"),
        ("results.json", None, "scored_with"),
    ],
)
def test_in_format_2_a_missing_key_is_damage_and_not_age(file, section, key, copy):
    record = json.loads((copy / file).read_text())
    del record.get(section, record)[key]
    (copy / file).write_text(json.dumps(record))
    with pytest.raises(InputError, match=f"{file} is damaged.*{key}"):
        StoredRun.open(copy)
