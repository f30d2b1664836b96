"""The migration of a run's records from format 1 to format 2."""

import json
import shutil

import pytest
from core_helpers import FIXTURES

from calib_jax._utils import nested
from calib_jax.runs.stored_run import StoredRun


@pytest.fixture
def upgraded(tmp_path):
    """Opens the first release's run, with other values for some dotted keys of its config.json."""

    def open_with(changes):
        folder = shutil.copytree(FIXTURES / "format_1/run", tmp_path / "run")
        record = json.loads((folder / "config.json").read_text())
        for path, value in changes.items():
            section, key = nested.locate(record, path)
            section[key] = value
        (folder / "config.json").write_text(json.dumps(record))
        return StoredRun.open(folder)

    return open_with


def test_a_missing_key_means_what_was_done_before_it_existed():
    run = StoredRun.open(FIXTURES / "format_1_scans")
    data = run.dataset
    assert data.preprocessing["pillow_only"] and data.preprocessing["intensity_range"] is None
    assert not (data.keeps_copies_together or data.has_inherited_history or data.moments_are_final)
    assert data.grouping is None and data.full_fingerprints is None
    assert not run.tracks_inputs and run.results.num_samples == 1
    assert run.results.evaluations["splits"]["settings"]["num_bins"] == 15


def test_keys_that_later_releases_added_are_kept(upgraded):
    later = {
        "user_inputs./teacher": "0f",
        "dataset.preprocessing.pillow_only": False,
        "dataset.grouping.column": "patient_id",
        "dataset.keeps_copies_together": True,
        "dataset.moments_are_final": True,
    }
    run = upgraded(later)
    assert later.items() <= dict(nested.flatten(run.to_json())).items() and run.tracks_inputs


def test_skipped_files_are_named(upgraded):
    messages = ["/a/1.png can't be read as an image: cut short.", "/a/2 b.png is too large: 9."]
    skipped = upgraded({"dataset.skipped": messages}).dataset.skipped
    assert skipped == {"/a/1.png": messages[0], "/a/2 b.png": messages[1]}


SCALED = {"name": "autolabel", "step_size": None, "total_step_size": 4.0}


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ({"name": "autolabel", "step_size": 0.02}, [("method", {"step_size": 0.02})]),
        (SCALED, [("method", {"noise_test_below": 0})]),
        ({"name": "combine", "labels": SCALED}, [("method.labels", {"noise_test_below": 0})]),
        (SCALED | {"noise_test_below": 1000}, []),
        (SCALED | {"step_size": 0.02}, []),
        ({"name": "erm"}, []),
    ],
)
def test_autolabels_earlier_defaults_are_recorded(method, expected, upgraded):
    run = upgraded({"method": method})
    assert [(x["section"], x["then"]) for x in run.earlier_defaults] == expected
    config = dict(nested.flatten(run.config))
    for section, values in expected:
        assert dict(nested.flatten(values, f"{section}.")).items() <= config.items()


@pytest.mark.parametrize("name", ["format_1/run", "format_1_scans"])
@pytest.mark.parametrize(
    "files", [["config.json"], ["results.json"], ["config.json", "results.json"]]
)
def test_an_upgraded_run_is_the_same_once_it_is_written_in_format_2(name, files, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    run = StoredRun.open(folder)
    records = {"config.json": run.to_json(), "results.json": run.results.to_json()}
    for file in files:
        (folder / file).write_text(json.dumps(records[file] | {"format_version": 2}))
    again = StoredRun.open(folder)
    assert again.to_json() == records["config.json"]
    assert json.dumps(again.results.to_json()) == json.dumps(records["results.json"])  # NaN too
