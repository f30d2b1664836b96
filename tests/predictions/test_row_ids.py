"""Pairing and repeats go by each row's ID."""

import json
import shutil
import unicodedata

import numpy as np
import pandas as pd
import pytest
from core_helpers import FIXTURES, simulated
from scipy import special

from calib_jax.cli import main

SIZE = 600


def table(probs, labels, **columns):
    return pd.DataFrame(probs).add_prefix("prob_").assign(label=labels, **columns)


def save(frame, name):
    frame.to_csv(name, index=False)
    return name


def shuffled_within_classes(frame, seed=0):
    return frame.sample(frac=1, random_state=seed).sort_values("label", kind="stable")


@pytest.fixture
def models():
    """Two models' predictions on the same images, sorted by class."""
    probs, labels = simulated(0, SIZE, 3)
    other = special.softmax(np.log(probs) + np.random.default_rng(1).normal(size=probs.shape), 1)
    order, paths = np.argsort(labels, kind="stable"), [f"café/{i}.png" for i in range(SIZE)]
    return [table(x[order], labels[order], path=paths) for x in (probs, other)]


@pytest.fixture
def compare(audit, capsys):
    def run(a, b, *flags):
        status = main(["compare", save(a, "a.csv"), save(b, "b.csv"), "--json", *flags])
        shown = capsys.readouterr()
        assert status in (0, 2)
        return shown.err if status else json.loads(shown.out)["accuracy"]

    return run


def accuracy(*frames):
    probs = sum(frame.filter(like="prob_").to_numpy() for frame in frames)
    return np.mean(probs.argmax(axis=1) == frames[0].label)


def test_an_ensemble_pairs_its_members_by_id(models, audit):
    a, b = models
    found = audit(save(a, "a.csv"), save(shuffled_within_classes(b), "b.csv"), "--ensemble")
    assert found["accuracy"] == pytest.approx(accuracy(a, b)) and found["id_column"] == "path"
    assert accuracy(a, shuffled_within_classes(b)) > found["accuracy"] + 0.03


@pytest.mark.parametrize(
    "respelled",
    [
        lambda b: b,
        lambda b: b.assign(path="/mnt/photos/" + b.path),
        lambda b: b.assign(path=b.path.str.replace("/", "\\")),
        lambda b: b.assign(path=[unicodedata.normalize("NFD", f" ./{x}") for x in b.path]),
        lambda b: b.rename(columns={"path": "File Name"}),
    ],
    ids=["alike", "absolute", "Windows", "accents", "another header"],
)
def test_compare_pairs_by_id(respelled, models, compare):
    a, b = models
    numbered = shuffled_within_classes(b).assign(id=range(SIZE))  # a path outranks a row's number
    assert compare(a.assign(id=range(SIZE)), respelled(numbered)) == compare(a, b)


def test_numbers_are_one_id_however_they_are_written(models, compare):
    a, b = (frame.drop(columns="path") for frame in models)
    padded = shuffled_within_classes(b.assign(key=[f"{7 * i:06d}" for i in range(SIZE)]))
    assert compare(a.assign(key=7.0 * np.arange(SIZE)), padded, "--id_column=key") == compare(a, b)


def test_different_sets_of_ids_are_refused_with_examples(models, compare):
    a, b = models
    renamed = b.assign(path=b.path.replace("café/5.png", "other.png"))
    message = compare(a, renamed)
    assert "Only a.csv has 'café/5.png'" in message and "Only b.csv has 'other.png'" in message
    assert "Only a.csv has 'café/599.png'" in compare(a, b[:-1])
    assert "Only b.csv has 'café/599.png'" in compare(a[:-1], b)
    assert compare(a, renamed, "--id_column=none") == compare(a, b)
    assert "labels differ, first at path 'café/0.png'" in compare(a, b.assign(label=2))


def test_without_usable_ids_another_order_is_refused_where_it_shows(models, compare):
    a, b = (frame.drop(columns="path") for frame in models)
    assert "within each class their scores are unrelated" in compare(a, shuffled_within_classes(b))
    a, b = (frame.assign(path=frame.path.replace("café/5.png", "")) for frame in models)
    assert "column 'path' differs" in compare(a, shuffled_within_classes(b))
    assert compare(a, b)["a"] == pytest.approx(accuracy(a))


def test_a_studys_added_row_is_paired_with_the_runs_by_id(tmp_path, capsys, jax):
    stored = shutil.copytree(FIXTURES / "format_1", tmp_path / "stored")
    shutil.copytree(stored / "run", stored / "study/autolabel_step_size_0.02/seed_0")
    run = np.load(stored / "run/predictions/test.npz")
    frame = table(special.softmax(run["logits"], axis=1), run["labels"], id=run["ids"])

    def added(rows, *flags):
        words = ["table", str(stored / "study"), "--format=csv", "--predictions", "X"]
        status = main([*words, save(rows, str(tmp_path / "x.csv")), *flags])
        shown = capsys.readouterr()
        return shown.err if status else shown.out

    expected = added(frame)
    assert ",X," in f",{expected.splitlines()[-1]}"
    assert added(frame.assign(id=range(len(frame)))) == expected
    assert added(shuffled_within_classes(frame)) == expected
    assert "their IDs differ" in added(frame.assign(id=frame.id + 10**6))
    unlabelled, late = frame.drop(columns="label"), tmp_path / "late.csv"
    assert added(unlabelled, f"--labels={save(frame[['id', 'label']][::-1], late)}") == expected
    assert "their IDs differ" in added(unlabelled, f"--labels={save(frame[:20], late)}")
    row = ["--predictions", "X", str(stored / "run"), str(tmp_path / "x.csv")]
    assert main(["table", str(stored / "study"), *row, f"--labels={late}"]) == 2
    assert "A run has labels of its own" in capsys.readouterr().err


def test_rows_that_a_sampler_repeats_count_once(models, audit):
    frame = models[0]
    expected = audit(save(frame, "a.csv"))
    found = audit(save(pd.concat([frame, frame[:40]]).assign(id=range(SIZE + 40)), "a.csv"))
    assert (found["num_examples"], found["num_repeats"]) == (SIZE, 40)
    assert found["ece"] == expected["ece"] and "40 rows of a.csv repeat" in found["warnings"][0]
    assert audit("a.csv", "--id_column=none")["num_examples"] == SIZE + 40
    assert audit("a.csv", "--cluster_column=path")["num_examples"] == SIZE + 40


@pytest.mark.parametrize("column", ["label", "prob_0"])
def test_an_id_with_different_scores_or_labels_is_no_id(column, models, audit):
    frame = pd.concat([models[0], models[0][:40]], ignore_index=True)
    frame.loc[SIZE, column] += 1 if column == "label" else 0.001
    found = audit(save(frame, "a.csv"))
    assert (found["num_examples"], found["id_column"], found["warnings"]) == (SIZE + 40, None, [])
    assert "rows 2 and 602 both have 'café/0.png'" in audit("a.csv", "--id_column=path")
    assert "no column 'key' for --id_column" in audit("a.csv", "--id_column=key")


def test_ids_that_only_count_the_rows_do_not_hide_another_order(models, audit):
    a, b = (frame.drop(columns="path") for frame in models)
    flags = [save(a.assign(id=range(SIZE)), "a.csv"), "b.csv", "--ensemble"]
    save(b.assign(id=range(SIZE)), "b.csv")
    assert audit(*flags)["warnings"] == []
    save(shuffled_within_classes(b).assign(id=range(SIZE)), "b.csv")
    assert "only counts their rows" in audit(*flags)["warnings"][0]


def test_two_spellings_of_one_path_in_a_file_are_refused(models, compare):
    a, b = (x.assign(path=x.path.replace("café/1.png", "café\\0.png")) for x in models)
    assert "spell 'café/0.png' differently" in compare(a, b)
