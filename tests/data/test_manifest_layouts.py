"""Manifests as people save them: no header, one-hot labels, bare IDs and images elsewhere."""

import unicodedata

import pandas as pd
import pytest
from helpers import run_data, save_image

from calib_jax.config.sections import DataConfig
from calib_jax.data import read_dataset
from calib_jax.errors import InputError
from calib_jax.evaluation.classification import _read_manifest

EXPECTED = [("a.png", "cat"), ("b.png", "dog"), ("c.jpg", "cat")]


@pytest.fixture
def folder(tmp_path):
    for mark, (name, _) in enumerate(EXPECTED):
        save_image(tmp_path / name, mark=mark)
    return tmp_path


def read(folder, text=None, file="manifest.csv", **keys):
    """Each row's file, relative to the folder, and its class."""
    if text:
        (folder / file).write_text(text, "utf-8")
    data = read_dataset("custom", folder / file, **keys)
    return [
        (data.train.inputs.name(row).removeprefix(f"{folder}/"), data.class_names[label])
        for row, label in enumerate(data.train.labels)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "a.png,cat\nb.png,dog\nc.jpg,cat\n",
        "cat;a.png\ndog;b.png\ncat;c.jpg\n",
        "a.png cat\nb.png dog\nc.jpg cat\n",
        "Week 3\n\na.png\tcat\nb.png\tdog\nc.jpg\tcat\n",
        "0,a.png,cat\n1,b.png,dog\n2,c.jpg,cat\n",
        "TRAIN,a.png,cat\nTRAIN,b.png,dog\nTRAIN,c.jpg,cat\n",
        "a,cat\nb,dog\nc,cat\n",
        "id,label\na,cat\nb,dog\nc,cat\n",
        "path,label\nA.PNG,cat\nb.png,dog\nC,cat\n",
        "image,cat,dog\na,1.0,0.0\nb,0.0,1.0\nc,1.0,0.0\n",
        "path,cat,dog,unknown,site\na.png,TRUE,FALSE,FALSE,x\nb.png,0,1,0,y\nc.jpg,1,,0,x\n",
        "path,blurred,label_cat,label_dog\na.png,1,1,0\nb.png,1,0,1\nc.jpg,0,1,0\n",
    ],
)
def test_other_layouts_read_as_the_usual_one(text, folder):
    assert read(folder, text) == EXPECTED


def test_a_workbook_needs_no_header(folder):
    pd.DataFrame(EXPECTED).to_excel(folder / "m.xlsx", header=False, index=False)
    assert read(folder, file="m.xlsx") == EXPECTED


def test_one_hot_lists_are_numbered_classes(folder):
    frame = pd.DataFrame({"path": ["a.png", "b.png"], "label": [[0, 1], [1, 0]]})
    frame.to_parquet(folder / "m.parquet")
    assert read(folder, file="m.parquet") == [("a.png", "1"), ("b.png", "0")]


@pytest.mark.parametrize(
    ("text", "cause", "remedy"),
    [
        (
            "path,cat,dog,blurred\na.png,1,0,1\nb.png,0,1,0\nc.jpg,1,0,0\n",
            "row 2.*2 classes are marked.*label_column=cat,dog",
            {"label_column": "cat,dog"},
        ),
        (
            "a.png,x,cat\nb.png,y,dog\nc.jpg,y,cat\n",
            "no column 'label'.*'column 3'.*label_column",
            {"label_column": "column 3"},
        ),
        (
            "path,species,male,female\na.png,cat,1,0\nb.png,dog,1,0\nc.jpg,cat,0,1\n",
            "may be in 'species', or in the 0/1 columns 'male', 'female'",
            {"label_column": "species"},
        ),
        (
            "path,coat,cat,dog\na.png,long,1,0\nb.png,long,0,1\nc.jpg,short,1,0\n",
            "may be in 'coat'.*label_column='cat,dog'",
            {"label_column": "cat,dog"},
        ),
        (
            "shot,label\na.png,cat\nb.png,dog\nc.jpg,cat\n",
            "no column 'path'.*path_column",
            {"path_column": "shot"},
        ),
    ],
)
def test_an_ambiguous_layout_is_refused_with_a_remedy_that_works(text, cause, remedy, folder):
    with pytest.raises(InputError, match=cause):
        read(folder, text)
    assert read(folder, **remedy) == EXPECTED


@pytest.mark.parametrize("names", ["male,female", "Sex_M,Sex_F", "isTrain,isTest", "site1,site2"])
def test_0_1_columns_of_metadata_are_labels_only_if_they_are_named(names, folder):
    rows = "a.png,1,0\nb.png,1,0\nc.jpg,0,1\n"
    with pytest.raises(InputError, match=f"don't look like classes.*label_column='{names}'"):
        read(folder, f"path,{names}\n{rows}")
    assert read(folder, label_column=names)[2] == ("c.jpg", names.split(",")[1])
    labelled = "a.png,cat,1,0\nb.png,dog,1,0\nc.jpg,cat,0,1\n"
    assert read(folder, f"path,label,{names}\n{labelled}", label_column=None) == EXPECTED


@pytest.mark.parametrize("first", ["gone.png", "gone"])
def test_a_first_row_whose_file_is_missing_is_not_taken_for_a_title(first, folder):
    with pytest.raises(InputError, match=r"gone.*data\.image_dir"):
        read(folder, f"{first},dog\na,cat\nb,dog\nc,cat\n")


def test_a_bad_cell_among_one_hot_labels_is_named(folder):
    rows = "a,1,0\nb,0,1\nc,1,0\n" * 2
    with pytest.raises(InputError, match="row 8, column 'cat': '#REF!' is neither 0 nor 1"):
        read(folder, f"id,cat,dog\n{rows}a,#REF!,0\n")


def test_an_id_that_fits_two_files_is_refused(folder):
    save_image(folder / "a.jpg")
    with pytest.raises(InputError, match=r"row 2.*could be any of.*a\.jpg.*a\.png"):
        read(folder, "id,label\na,cat\nb,dog\n")


@pytest.mark.parametrize(("on_disk", "written"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_match_however_they_are_composed(on_disk, written, tmp_path):
    names = [unicodedata.normalize(on_disk, x) for x in ("été/café.png", "été/thé.png")]
    for name in names:
        save_image(tmp_path / name)
    text = unicodedata.normalize(written, "path,label\nété/café.png,a\nété/thé,b\n")
    assert read(tmp_path, text) == [(names[0], "a"), (names[1], "b")]


def test_images_in_another_folder_are_found_under_image_dir(tmp_path):
    expected = [("images/one/001.png", "cat"), ("images/two/002.png", "dog")]
    for name, _ in expected:
        save_image(tmp_path / name)
    with pytest.raises(InputError, match=r"2 of its 2 files are missing.*data\.image_dir"):
        read(tmp_path, "image_id,label\n001,cat\n002,dog\n")
    for image_dir in ("images", tmp_path / "images"):
        assert read(tmp_path, image_dir=image_dir) == expected
    moved = "path,label\nD:\\old\\one\\001.png,cat\n/mnt/old/two/002.png,dog\n"
    assert read(tmp_path, moved, image_dir="images") == expected
    with pytest.raises(InputError, match="1 of its 2 files are missing"):
        read(tmp_path, "path,label\ntwo/001.png,cat\ntwo/002.png,dog\n", image_dir="images")
    with pytest.raises(InputError, match="there is none at"):
        read(tmp_path, image_dir="photos")


def test_a_run_takes_image_dir_from_its_config(tmp_path):
    for number in range(20):
        save_image(tmp_path / f"images/{number}.png", (number, 0, 0))
    (tmp_path / "m.csv").write_text("".join(f"{n}.png,{'ab'[n % 2]}\n" for n in range(20)))
    sizes = run_data(tmp_path / "m.csv", image_dir="images").description.sizes
    assert sizes == {"train": 16, "validation": 2, "test": 2}


def test_predict_finds_a_manifests_files_and_its_one_hot_labels(folder, capsys):
    stored = DataConfig(image_dir=str(folder)), ["cat", "dog"]
    (file := folder / "new/m.csv").parent.mkdir()
    file.write_text("id,cat,dog\na,1,0\nb,0,1\n")
    manifest = _read_manifest(file, None, *stored)
    assert manifest.paths == [f"{folder}/a.png", f"{folder}/b.png"]
    assert manifest.text(manifest.roles["label"]).tolist() == ["cat", "dog"]
    assert "the run's data.image_dir" in capsys.readouterr().err

    file.write_text("id,indoor,outdoor\na,1,0\nb,0,1\n")
    assert "label" not in _read_manifest(file, None, *stored).roles

    later = [str(save_image(folder / f"later/{name}.png")) for name in "ab"]
    file.write_text("a.png\nb.png\n")
    assert _read_manifest(file, str(folder / "later"), *stored).paths == later
