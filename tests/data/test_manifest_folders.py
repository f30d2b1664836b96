"""Groups from the folders in a manifest's paths."""

import numpy as np
import pandas as pd
import pytest
from helpers import run_data, save_image

from calib_jax.data.readers.manifest_folders import groups_of
from calib_jax.errors import InputError

PEOPLE, LABELS = np.arange(80) // 4, np.arange(80) % 2


def paths_like(layout):
    return [
        layout.format(kind=("cat", "dog")[label], person=person, split=split, visit=row % 4 // 2)
        + f"/{row}.png"
        for row, (person, label, split) in enumerate(
            zip(PEOPLE, LABELS, ["train", "train", "Test_set", "val"] * 20, strict=True)
        )
    ]


@pytest.mark.parametrize(
    "layout",
    [
        "/data/{kind}/p{person}",
        "/data/photos/{kind}/{person}",
        "/data/{kind}/p{person}/visit{visit}",
        "/data/{split}/{kind}/p{person}",
        "/data/p{person}/{kind}",
        "/data/{person}",
        "gs://bucket/{kind}/p{person}",
    ],
)
def test_a_person_is_one_group_in_any_layout(layout):
    corrected, warnings = np.where(np.arange(80) < 7, 0, LABELS), []
    groups = groups_of(paths_like(layout), corrected, "/data/m.csv", warnings)
    assert pd.factorize(groups)[0].tolist() == PEOPLE.tolist() and not warnings


def test_a_loose_image_is_alone_and_no_folders_are_an_error():
    loose = paths_like("/data/{kind}")
    paths = loose[:4] + paths_like("/data/{kind}/p{person}")[4:]
    assert len(set(groups_of(paths, LABELS, "/data/m.csv", []))) == 4 + 19
    with pytest.raises(InputError, match="needs a folder for each group"):
        groups_of(loose, LABELS, "/data/m.csv", [])


def test_folders_of_one_name_that_stay_apart_are_named():
    groups_of(paths_like("/data/site{visit}/p{person}"), LABELS, "/data/m.csv", warnings := [])
    assert "'site0/p0' and 'site1/p0'" in warnings[0]


def test_new_runs_keep_a_person_whole_and_stored_runs_keep_their_splits(tmp_path):
    paths = paths_like("photos/{kind}/p{person}")
    for row, path in enumerate(paths):
        save_image(tmp_path / path, (row, 0, 0))
    frame = pd.DataFrame({"path": paths, "label": LABELS})
    frame.to_csv(file := tmp_path / "m.csv", index=False)
    for source in (tmp_path / "photos", file):
        data = run_data(source, group_by_folder=True)
        people = [{x.split("/")[-2] for x in data.file_names(split)} for split in data.splits]
        assert sum(map(len, people)) == 20
    resumed = run_data(file, before=data.description, group_by_folder=True)
    assert resumed.description.fingerprints == data.description.fingerprints

    whole = frame.assign(group=[x.rpartition("/")[0] for x in paths])
    whole.to_csv(tmp_path / "whole.csv", index=False)
    earlier = run_data(tmp_path / "whole.csv").description
    for grouping in (None, {"column": None}):
        stored = earlier.replace(grouping=grouping)
        resumed = run_data(file, before=stored, group_by_folder=True).description
        assert (resumed.fingerprints, resumed.grouping) == (earlier.fingerprints, grouping)
        assert "cat/p1 and dog/p1" in resumed.warnings[0]
