"""Manifests, and groups that no split divides."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from data_helpers import split_dataset
from helpers import as_flags, run_data, save_image, small_config
from PIL import Image

import calib_jax
from calib_jax.cli import main
from calib_jax.data import from_arrays, read_dataset
from calib_jax.data.splits import split_rows
from calib_jax.errors import InputError


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """80 parts with arbitrary labels, and six nearly identical photos of each."""
    root, rng, rows = tmp_path_factory.mktemp("parts"), np.random.default_rng(0), []
    for part in range(80):
        look, label = rng.integers(20, 236, (8, 8, 3)), ["good", "<bad>"][part % 2]
        (root / f"photos/{label}/{part:03}").mkdir(parents=True)
        for shot in range(6):
            path = f"photos/{label}/{part:03}/{shot}.png"
            Image.fromarray((look + rng.integers(-3, 4, look.shape)).astype("u1")).save(root / path)
            rows.append([path, label, f"{part:03}", "AB"[part // 40]])
    frame = pd.DataFrame(rows, columns=["path", "label", "part", "site"]).sample(
        frac=1, random_state=0
    )
    frame.to_csv(root / "manifest.csv", index=False)
    return root, frame.reset_index(drop=True)


def train(root, name, **changes):
    keys = {"num_epochs": 12, "model.width": 8, "data.test_size": 0.3, **changes}
    flags = [f"--data_dir={root}/manifest.csv", f"--output_dir={root / name}", *as_flags(keys)]
    assert main(["train", "--config=custom/deterministic", *flags]) == 0
    return root / name


@pytest.fixture(scope="module")
def grouped(parts):
    return train(parts[0], "grouped", **{"data.group_column": "part"})


@pytest.mark.slow
def test_groups_bring_accuracy_on_arbitrary_labels_down_to_chance(parts, grouped, capsys):
    leaky = train(parts[0], "leaky")
    assert "Class      train    validation    test" in capsys.readouterr().out
    without, with_groups = (json.loads((x / "results.json").read_text()) for x in (leaky, grouped))
    # The test split has 24 parts, so chance is 50% with a standard deviation of 10 points.
    assert without["test/accuracy"] > 0.95 and 0.25 < with_groups["test/accuracy"] < 0.75


def test_ids_are_rows_and_other_columns_reach_the_audit(parts, grouped, audit):
    saved, frame = np.load(grouped / "predictions/test.npz"), parts[1]
    assert saved["class_names"][saved["labels"]].tolist() == frame.label[saved["ids"]].tolist()
    expected = frame.site[saved["ids"]].value_counts().to_dict()
    for place in (grouped, grouped / "predictions/test.npz"):
        found = audit(place, "--group_column=site")
        assert {name: x["num_examples"] for name, x in found["groups"].items()} == expected
    assert audit(grouped)["num_clusters"] == 24


def test_predicting_a_manifest_gives_a_file_to_audit(parts, grouped, audit, capsys):
    root, frame = parts
    ids = np.load(grouped / "predictions/test.npz")["ids"]
    frame.iloc[ids].to_excel(root / "new.xlsx", index=False)
    assert main(["predict", str(grouped), str(root / "new.xlsx"), "--format=csv"]) == 0
    (root / "predicted.csv").write_text(shown := capsys.readouterr().out)
    assert [x["part"] for x in csv.DictReader(io.StringIO(shown))] == frame.part[ids].tolist()
    expected = json.loads((grouped / "results.json").read_text())["test/calibrated_brier"]
    assert audit(root / "predicted.csv", "--group_column=site")["brier"] == pytest.approx(
        expected, abs=1e-4
    )


def test_the_report_shows_the_most_confident_mistakes(grouped):
    page = (grouped / "report.html").read_text()
    assert "Confusion matrix on the test set" in page and page.count("data:image/jpeg") == 24
    assert "photos/&lt;bad&gt;/" in page and "<bad>" not in page


@pytest.mark.parametrize("source", ["photos", "manifest.csv"])
def test_folders_give_the_same_kind_of_groups(source, parts):
    data = run_data(parts[0] / source, group_by_folder=True)
    folders = [{x.split("/")[-2] for x in data.file_names(split)} for split in data.splits]
    assert sorted(map(len, folders)) == [8, 8, 64] and len(set().union(*folders)) == 80
    assert data.description.class_counts["test"] == [24, 24]


def test_an_untidy_manifest_reads_as_the_clean_one(parts):
    root, frame = parts
    untidy = frame.assign(path=frame.path.str.replace("/", "\\"), label=frame.label + " ")
    untidy.loc[0, "label"] = untidy.label[0].upper()
    text = untidy.rename(columns={"path": "File Name", "label": "CLASS"}).to_csv(
        sep=";", index=False
    )
    (root / "untidy.csv").write_text(f"Inspection, week 3\n\n{text}\n;;;\n", "utf-16")
    clean, other = (
        read_dataset("custom", root / x, group_column="part")
        for x in ("manifest.csv", "untidy.csv")
    )
    assert (clean.class_names, clean.train.fingerprint()) == (
        other.class_names,
        other.train.fingerprint(),
    )
    assert clean.train.groups.tolist() == other.train.groups.tolist() == frame.part.tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "path,label\n0.png,a\nx.png,b\ny.png,a",
            r"2 of its 3 files are missing.*row 3 \('x.png'\), row 4",
        ),
        ("path,label\n0.png,a\n1.png,\n2.png,b", "row 3, column 'label': the label is empty"),
        ("path,label\n0.png,a\n1.png,b\n./0.png,b", "two labels: 'a' in row 2 and 'b' in row 4"),
        ("path,kind\n0.png,a\n1.png,b", "no column 'label'.*data.label_column"),
        ("path,label,split\n0.png,a,train\n1.png,b,tset", "'tset' is none of train"),
        ("path,label,split\n0.png,a,train\n1.png,b,test", "no training images of 'b'"),
        ("path,label,group\n0.png,a,1\n1.png,b,", "the group is empty"),
        (
            "path,label,group\n0.png,a,1\n1.png,a,1\n2.png,b,2\n3.png,b,2",
            "too few groups for a test split",
        ),
        (
            "path,label,group,split\n0.png,a,1,train\n1.png,b,2,train\n2.png,b,2,TEST",
            "both your train and your test split.*'2'",
        ),
    ],
)
def test_a_bad_manifest_is_refused_by_name(text, cause, tmp_path):
    for number in range(4):
        save_image(tmp_path / f"{number}.png", mark=number + 1)
    (tmp_path / "manifest.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        run_data(tmp_path / "manifest.csv")


def test_a_key_for_groups_is_never_ignored(parts, tmp_path):
    with pytest.raises(InputError, match="group_column doesn't apply"):
        run_data(parts[0] / "photos", group_column="part")
    with pytest.raises(InputError, match="group_by_folder doesn't apply"):
        calib_jax.train(small_config(**{"data.group_by_folder": True}), tmp_path)


@pytest.mark.parametrize("seed", range(4))
def test_uneven_mixed_groups_stay_whole_and_keep_the_classes_in_proportion(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(300), rng.geometric(0.15, 300))
    labels = np.where(
        (groups < 40) & (rng.random(len(groups)) < 0.5), 2, rng.integers(2, size=len(groups))
    )
    data = from_arrays(np.zeros((len(groups), 1)), labels, groups=groups)
    splits = split_dataset(data, split_seed=seed, test_size=0.2, calibration_size=0.1)
    assert sum(len(set(x.groups)) for x in splits.values()) == 300
    for name, share in (("test", 0.2), ("validation", 0.1), ("calibration", 0.1)):
        np.testing.assert_allclose(
            np.bincount(splits[name].labels), share * np.bincount(labels), atol=3
        )


def test_groups_that_share_an_image_stay_together():
    groups = np.arange(400) // 4
    data = from_arrays(np.zeros((400, 1)), groups // 2 % 2, groups=groups)
    pixels = np.where(np.arange(400) % 8 == 4, np.arange(400) - 1, np.arange(400))
    pairs = [set(groups[rows] // 2) for _, rows in split_rows(data, {"train": pixels}).values()]
    assert sum(map(len, pairs)) == 50
