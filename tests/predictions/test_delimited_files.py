"""Files as people really save them give the same predictions, or a message that names the cause."""

import gzip

import numpy as np
import pytest

from calib_jax.audit.readers import read_scored
from calib_jax.errors import InputError
from calib_jax.predictions.readers.options import ReadOptions

PROBS, LABELS = np.array([[0.6, 0.3, 0.1], [0.05, 0.57, 0.38]]), np.array([0, 2])
CLEAN = "label,prob_0,prob_1,prob_2\n0,0.6,0.3,0.1\n2,0.05,0.57,0.38\n"
NAMED = "label,prob_café,prob_Hot Dog,prob_NA\ncafé,0.6,0.3,0.1\nNA,0.05,0.57,0.38\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="file.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_scored(tmp_path / name, ReadOptions(**options))

    return write_and_read


@pytest.fixture
def read_npz(tmp_path):
    def save_and_read(options=None, **arrays):
        np.savez(tmp_path / "file.npz", **arrays)
        return read_scored(tmp_path / "file.npz", ReadOptions(**options or {}))

    return save_and_read


def assert_clean(saved):
    assert saved.form == "probs"
    np.testing.assert_array_equal(saved.values, PROBS)
    np.testing.assert_array_equal(saved.labels, LABELS)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,,\n  \n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "Label, confidence and more; run 3\n\n" + CLEAN,
        "sep=,\n# " + CLEAN,
        '"label","prob_0","prob_1","prob_2"\n"0","0,6","0,3","0,1"\n"2","0,05","0,57","0,38"',
        ",True Label,PROB 0,Prob-1,prob2\n0,0.0,0.6,0.3,0.1\n1,2.0,0.05,0.57,0.38\n",
        "label;prob_0;prob_1;prob_2\n0,0;60%;30 %;10,0%\n2,0;5%;57%;38%\n",
        "label,prob_0 (%),prob_1 (%),prob_2 (%)\n0,60,30,10\n2,5,57,38\n",
        "prob_10,prob_2,prob_1,label,pred,confidence\n0.1,0.3,0.6,1,1,0.6\n0.38,0.57,0.05,10,2,0.57\n",
        "label_0,label_1,label_2,prob_0,prob_1,prob_2\n1,0,0,0.6,0.3,0.1\n0,0,1,0.05,0.57,0.38\n",
        "label,prob_1,prob_0,prob_-1\n-1,0.1,0.3,0.6\n1,0.38,0.57,0.05\n",
        "label,Prob[0],Prob[1],Prob[2]\n0,0.6,0.3,0.1\n2,0.05,0.57,0.38\n",
        NAMED,
        NAMED.encode("cp1252"),
        NAMED.replace("\ncafé", "\ncafe\N{COMBINING ACUTE ACCENT}"),
        NAMED.replace("\ncafé", "\n CAFÉ "),
        NAMED.replace("\ncafé", "\n0").replace("\nNA", "\n2"),
    ],
)
def test_a_table_in_any_dress(read, content):
    assert_clean(read(content))


def test_gzip_and_names_that_survive_their_encoding(read):
    saved = read(gzip.compress(NAMED.encode("cp1252")), "FILE.CSV.GZ")
    assert_clean(saved)
    assert saved.class_names == ("café", "Hot Dog", "NA")


def test_flags_name_the_columns(read):
    content = "z10,z2,gold,z1\n0.1,0.3,a,0.6\n0.38,0.57,c,0.05\n"
    for columns in (["z*"], ["Z1", "z2", "z10"]):
        assert_clean(
            read(content, label_column="Gold", prob_columns=columns, class_names=list("abc"))
        )


def test_flags_settle_what_the_header_cannot(read, read_npz):
    assert_clean(
        read(CLEAN.replace("prob_2", "prob_x").replace("\n2", "\nx"), prob_columns=["prob_*"])
    )
    names = {"class_names": ["cat", "dog"]}
    for saved in (
        read("label,prob\ncat,0.75\n", positive_class="cat", **names),
        read("label,prob_cat\ncat,0.75\n", **names),
        read_npz({"positive_class": "cat"}, probs=[0.75], labels=["cat"], **names),
    ):
        assert (saved.values.tolist(), saved.labels.tolist()) == ([[0.75, 0.25]], [0])


def test_true_predicted_and_confidence(read):
    saved = read("true_label;pred_label;confidence\nCat;cat;0,9\ndog;cat;60%\nC++;C;1\n")
    assert (saved.predicted == saved.labels).tolist() == [True, False, False]
    assert saved.values.tolist() == [0.9, 0.6, 1]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("label,prob\n1,0.82\n0,0.18\n", {}),
        ("y_true,y_score\nTRUE,0.82\nFALSE,0.18\n", {}),
        ("label,prob_spam\nSpam,0.82\nham,0.18\n", {}),
        ("label,prob_0\n0,0.82\n1,0.18\n", {}),
        ("label,prob_0,x\n0,0.82,1\n1,0.18,1\n", {"prob_columns": ["prob_0"]}),
        ("y_test,logit,y_prob\n1,9,0.82\n0,9,0.18\n", {"kind": "probs"}),
        ("label,p\n2,0.82\n1,0.18\n", {"positive_class": "2"}),
        ("label,p\n1,0.82\n-1,0.18\n", {"positive_class": "1"}),
    ],
)
def test_a_binary_label_and_one_probability(read, content, options):
    saved = read(content, **options)
    assert (saved.values.tolist(), saved.labels.tolist()) == ([[0.18, 0.82], [0.82, 0.18]], [1, 0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.57", "NaN"), "row 3, column 'prob_1': 'NaN' is not a number"),
        (
            "Title\n\n" + CLEAN.replace("\n2,0.05", "\n\n2,"),
            "row 6, column 'prob_0': the cell is empty",
        ),
        (CLEAN.replace("\n2,", "\n3,"), "row 3, column 'label': the label '3' is out of range"),
        (CLEAN.replace("\n2,", "\n-1,"), "row 3, column 'label': the label '-1' is out of range"),
        (CLEAN.replace("\n2,", "\n1.5,"), "row 3, column 'label': the label '1.5'"),
        (CLEAN.replace("\n2,", "\ndog,"), "`class_names`"),
        (
            CLEAN.replace("0.57", "0.5"),
            "row 3, columns 'prob_0' to 'prob_2': the probabilities sum to 0.93",
        ),
        (CLEAN.replace(",0.38", ""), "row 3, column 'prob_2': the cell is empty"),
        (CLEAN.replace("0.38", "0,38"), "row 3 has more cells"),
        (CLEAN.replace(".", ","), "more cells"),
        (CLEAN.replace("prob_2", "prob_1"), "two columns for class '1'"),
        (CLEAN.replace("prob_2", "prob_max"), "also 'prob_max'"),
        (CLEAN.replace("label", "gold"), "no label column among 'gold'"),
        (CLEAN + "Mean,0.3,0.4,0.3\n", "row 4, column 'label'"),
        (CLEAN.partition("\n")[0], "no rows"),
        ("", "empty"),
        ("label,target,prob\n0,1,0.5\n", "`label_column`"),
        ("label,confidence\n0,0.5\n", "`prediction_column`"),
        (
            "label,pred,confidence\n0,0,95\n",
            "row 2, column 'confidence': '95' is not a probability",
        ),
        ("label,pred,confidence\n0,0,0.9\n-1,1,0.8\n", "row 3, column 'label'"),
        ("label,pred,confidence\n0,0,0.9\nnan,1,0.8\n", "row 3, column 'label'"),
        ("label,pred,confidence\ncat,0,0.9\n", "`class_names`"),
        ("label,pred,probability\n0,0,0.9\n", "`confidence_column` or with `prob_columns`"),
        ("true_label,label,score\nPOSITIVE,NEGATIVE,0.9\n", "`confidence_column` or with"),
        (
            "label,pred,confidence\ncat,cat,0.9\nNA,cat,0.8\n",
            "row 3, column 'label': 'NA' is no class",
        ),
        ("label,pred,confidence\ncat,LABEL_0,0.9\n", "no class in common"),
        ("label,logit_a,logit_b,logit_max\na,1,0,1\n", "'logit_max': this looks like a summary"),
        ("label_id,label_name,prob_0,prob_1\n0,a,0.5,0.5\n", "`label_column`"),
        ("label,prob\nspam,0.9\nham,0.2\n", "`positive_class`"),
        ("label,prob\n0,0.9\n1,0.9\n2,0.2\n", "row 4, column 'label'"),
        ("label;logit_0;logit_1\n0;1.5;0\n0;1,234;0\n", "thousands"),
        ("label,logit_0,logit_1,prob_0,prob_1\n0,0,0,0.9,0.1\n", "disagree"),
        ("y_0,y_1,p0,p1\n1,1,0.5,0.5\n", "row 2, columns 'y_0' to 'y_1': a one-hot label"),
    ],
)
def test_a_wrong_or_ambiguous_table_is_explained(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_arrays_in_any_dress(read_npz):
    assert_clean(read_npz(probs=PROBS, labels=LABELS))
    assert_clean(read_npz(Probs=PROBS, Labels=np.eye(3)[LABELS]))
    assert_clean(read_npz(probs=PROBS, labels=LABELS[:, None] * 1.0, class_names=["2", "1", "0"]))
    assert_clean(read_npz(probs=PROBS, labels=np.array([b"a", b"c"]), class_names=list("abc")))
    assert read_npz(probs=PROBS, logits=np.log(PROBS), labels=LABELS).form == "logits"
    assert read_npz(probs=[0.25, 0.5], labels=[False, True]).values.tolist() == [
        [0.75, 0.25],
        [0.5, 0.5],
    ]


def test_a_pair_of_npy_files_is_never_guessed_at(tmp_path):
    for name, array in (("test_probs", PROBS), ("outputs", PROBS), ("y", LABELS)):
        np.save(tmp_path / f"{name}.npy", array)
    labels = str(tmp_path / "y.npy")
    assert_clean(read_scored(tmp_path / "test_probs.npy", ReadOptions(labels=labels)))
    assert (
        read_scored(tmp_path / "outputs.npy", ReadOptions(labels=labels, kind="logits")).form
        == "logits"
    )
    with pytest.raises(InputError, match="`kind="):
        read_scored(tmp_path / "outputs.npy", ReadOptions(labels=labels))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"probs": PROBS, "labels": [0, 1, 2]}, "2 rows of probs and 3 labels"),
        (
            {"probs": PROBS, "labels": [0, 3]},
            "row 1, array 'labels': the label '3' is out of range",
        ),
        ({"probs": 1.5 * PROBS, "labels": LABELS}, "row 0, array 'probs': .* sum to 1.5"),
        ({"logits": np.nan * PROBS, "labels": LABELS}, "row 0, array 'logits': .* NaN"),
        ({"scores": PROBS, "labels": LABELS}, "whether 'scores' holds logits or prob"),
        (
            {"probs": PROBS, "labels": LABELS.astype(object)},
            "pickled objects, which are never loaded",
        ),
    ],
)
def test_wrong_arrays_are_explained(read_npz, arrays, message):
    with pytest.raises(InputError, match=message):
        read_npz(**arrays)


@pytest.mark.parametrize(
    "name",
    ["file.npz", "file.csv.gz", "file.pkl", "file.xlsx", "file.parquet", "file.json", "file.xls"],
)
def test_a_file_that_is_not_what_its_name_says(read, name):
    if name.endswith(".parquet"):
        pytest.importorskip("pyarrow")
    with pytest.raises(InputError, match=name):
        read(b"PK\x03\x04 cut short", name)
