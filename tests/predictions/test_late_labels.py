"""Labels from a file of their own, and rows that have no label."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from core_helpers import FIXTURES, simulated

import calib_jax

SIZE = 600
PROBS, LABELS = simulated(0, SIZE, 3)
ACCURACY = np.mean(PROBS.argmax(axis=1) == LABELS)


def save(frame, name):
    frame.to_csv(name, index=False)
    return name


@pytest.fixture
def frame():
    paths = [f"café/{i}.png" for i in range(SIZE)]
    return pd.DataFrame(PROBS).add_prefix("prob_").assign(label=LABELS, path=paths)


@pytest.fixture
def join(frame, audit):
    """Audits the scores beside some columns, with labels in a shuffled table beside others."""

    def joined(ours, theirs, *flags, footnote="", shuffle=True):
        late = pd.DataFrame({**theirs, "label": LABELS})
        late = late.sample(frac=1, random_state=0) if shuffle else late
        Path("late.csv").write_text(late.to_csv(index=False) + footnote)
        return audit(
            save(frame.filter(like="prob_").assign(**ours), "a.csv"), "--labels=late.csv", *flags
        )

    return joined


@pytest.mark.parametrize("name", ["late.csv", "late.parquet", "late.xlsx", "late.jsonl"])
def test_late_labels_are_joined_by_id(name, frame, audit):
    if name.endswith(".parquet"):
        pytest.importorskip("pyarrow")
    late = frame.sample(frac=0.15, random_state=0)
    expected = audit(save(late, "known.csv"))
    labels = late[["label", "path"]]
    {
        "csv": lambda: labels.to_csv(name, index=False, sep=";"),
        "parquet": lambda: labels.to_parquet(name),
        "xlsx": lambda: labels.to_excel(name, index=False),
        "jsonl": lambda: labels.to_json(name, orient="records", lines=True),
    }[name.partition(".")[2]]()
    found = audit(save(frame.drop(columns="label"), "a.csv"), f"--labels={name}")
    assert (found["num_examples"], found["num_unlabelled"]) == (90, 510)
    assert found["ece"] == pytest.approx(expected["ece"])
    assert "510 of the 600 rows of a.csv have no label" in found["warnings"][0]


def test_late_labels_that_cannot_be_joined_are_explained(frame, audit):
    late, flags = frame[["path", "label"]][::7], [save(frame.drop(columns="label"), "a.csv")]

    def joined(labels):
        return audit(*flags, "--labels", save(labels, "late.csv"))

    assert "no ID in common" in joined(late.assign(path=late.path + ".bak"))
    assert "both need a column of IDs" in joined(late[["label"]])
    assert "two different labels" in joined(
        pd.concat([late, late[:1].assign(label=(LABELS[0] + 1) % 3)])
    )
    assert "late.csv, row 3, column 'label'" in joined(late.assign(label=[0, 9, *late.label[2:]]))
    extra = pd.DataFrame({"path": ["new.png", "café/1.png"], "label": [0, None]})
    found = joined(pd.concat([late, late[:3], extra]))
    assert found["num_examples"] == len(late) and "'new.png'" in found["warnings"][0]
    save(frame.assign(path=frame.path.replace("café/1.png", "café/0.png")), "a.csv")
    assert "doesn't identify the rows" in joined(late)


def test_rows_with_an_empty_label_are_left_out_and_counted(frame, audit):
    frame = frame.assign(weight=1 + np.arange(SIZE) % 3)
    gappy = frame.assign(label=frame.label.where(frame.index % 4 > 0))
    expected = audit(save(gappy.dropna(), "known.csv"), "--weight_column=weight")
    in_memory = calib_jax.audit.evaluate(gappy, weight_column="weight").results
    for found in (audit(save(gappy, "a.csv"), "--weight_column=weight"), in_memory):
        assert found["ece"] == pytest.approx(expected["ece"]) and found["num_unlabelled"] == 150
    assert "No row of a.csv has a label" in audit(save(frame.assign(label=None), "a.csv"))


def test_labels_for_a_run_are_not_ignored(audit):
    np.save("labels.npy", [0, 1])
    flags = [FIXTURES / "format_1/run", "--labels=labels.npy"]
    assert "labels of its own" in audit(*flags)
    assert "labels of its own" in audit(*flags, "--validation=validation.csv")
    assert "--validation_labels needs --validation" in audit("a.csv", "--validation_labels=v.csv")


CASES = 100 + np.arange(SIZE)


@pytest.mark.parametrize("names", [("case", "case"), ("id", "case"), ("case", "Case No")])
def test_labels_are_not_taken_in_order_if_a_column_shows_another_order(names, join):
    columns = [{name: CASES} for name in names]
    assert "same values in different orders" in join(*columns)
    in_order = join(*columns, shuffle=False)
    assert (in_order["accuracy"], in_order["warnings"]) == (ACCURACY, [])
    assert join(*columns, "--id_column=none")["accuracy"] < ACCURACY / 1.5


def test_ids_that_match_nothing_give_a_warning(frame, join):
    found = join({"id": CASES}, {"file": frame.path}, shuffle=False)
    assert found["accuracy"] == ACCURACY and "order of the rows" in found["warnings"][0]
    assert join({"id": CASES}, {"id": CASES})["warnings"] == []


def test_an_empty_id_or_a_footnote_leaves_the_other_ids_numbers(join):
    found = join({"id": CASES}, {"sample_id": CASES}, footnote="Checked by Ann,\n")
    assert found["accuracy"] == ACCURACY
    found = join({"id": CASES}, {"sample_id": [None, *CASES[1:]]})
    assert found["accuracy"] == np.mean(PROBS.argmax(axis=1)[1:] == LABELS[1:])
    assert "1 labels of late.csv have an empty 'sample_id'" in found["warnings"][0]


def test_a_file_of_the_same_name_in_another_folder_is_another_example(frame, join):
    others = ["cover.png", *frame.path.str.replace("café", "train")[1:]]
    assert "no ID in common" in join({"path": frame.path}, {"path": others})


def test_a_runs_own_file_is_joined_by_its_paths(frame, audit):
    paths = {"column.path": frame.path.to_numpy(str)}
    np.savez("test.npz", logits=np.log(PROBS), labels=0 * LABELS, ids=CASES, **paths)
    found = audit("test.npz", "--labels", save(frame[["path", "label"]][::-1], "late.csv"))
    assert (found["accuracy"], found["id_column"]) == (ACCURACY, "path")


@pytest.mark.parametrize(
    ("above", "below", "cause"),
    [
        ("", "Total,1.0,\n", "row 5, column 'name': 'Total' looks like a summary"),
        (",%,\n", "", "row 2, column 'prob': '%' is not a number"),
        ("", "```\n", None),
        ("", ",1.2,\n", None),
        ("d,NaN,\n", "", None),
    ],
)
def test_a_row_without_a_label_that_is_no_example(above, below, cause, audit):
    Path("a.csv").write_text(f"name,prob,label\n{above}a,0.2,0\nb,0.7,1\nc,0.3,1\n{below}")
    if cause:
        assert cause in audit("a.csv")
    else:
        assert audit("a.csv")["brier"] == pytest.approx(2 * (0.04 + 0.09 + 0.49) / 3)
