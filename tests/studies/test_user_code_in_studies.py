"""Users' methods, data and metrics in sweeps and in tables."""

import base64
import json
import re
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import SMALL
from scipy import special

import calib_jax
from calib_jax.cli import main
from calib_jax.studies import formats, plans, summary
from calib_jax.studies.records import StudyResults

MINE = """
import calib_jax, numpy as np
from my_constants import SMOOTHING

def method():
    return calib_jax.methods.label_smoothing(smoothing=SMOOTHING)

def data(count):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(count, 4))
    return calib_jax.data.from_arrays(inputs, inputs[:, 0] + rng.normal(size=count) > 0)

def sharpness(probs, labels):
    return probs.max(axis=1).mean()

def _recall(probs, labels):
    return (probs.argmax(axis=1) == 1)[labels == 1].mean()

recall = calib_jax.Metric("caught", unit="fraction", higher_is_better=True, function=_recall)
"""


AWKWARD = "Mine\r\x1b[31m"


STUDY = {
    "variants": {
        "MIT-A": "quickstart/mit",
        AWKWARD: {"config": "quickstart/deterministic", "keys": {"method.name": "mine:method"}},
    },
    "seeds": [0, 1],
    "keys": {
        **SMALL,
        "model.name": "user_code:Perceptron",
        "data.name": "mine:data",
        "data.count": 500,
        "evaluation.last_epochs": 2,
        "evaluation.metrics": ["mine:sharpness", "mine:recall"],
        "evaluation.custom": ["user_code:negated"],
    },
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Trained in this process, which is quicker than a sweep's."""
    root = tmp_path_factory.mktemp("study")
    (root / "mine.py").write_text(MINE)
    (root / "my_constants.py").write_text("SMOOTHING = 0.1\n")
    (root / "study.py").write_text(f"def get_study():\n    return {STUDY!a}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root)
        for run in plans.plan(str(root / "study.py"), {}).runs:
            calib_jax.train(run.config, root / "runs" / run.folder)
        assert sweep(root) == 0
        yield root
    del sys.modules["mine"], sys.modules["my_constants"]


def sweep(root):
    return main(["sweep", str(root / "study.py"), f"--output_dir={root}/runs"])


def stored(root, variant, key):
    paths = sorted(root.glob(f"runs/{variant}*/*/results.json"))
    return [json.loads(path.read_text())[key] for path in paths]


def test_a_users_metrics_are_columns_of_the_data_frame(study):
    run = study / "runs/mit_a/seed_0"
    logits = np.load(run / "predictions/test.npz")["logits"]
    scaled = logits / stored(study, "mit", "temperature")[0]
    for key, values in (("test/sharpness", logits), ("test/calibrated_sharpness", scaled)):
        assert stored(study, "mit", key)[0] == pytest.approx(
            special.softmax(values, 1).max(1).mean()
        )
    frame = calib_jax.studies.table(study / "runs")
    assert frame["method"].tolist() == ["MIT-A", AWKWARD] and "mine:data" in frame["data"][0]
    assert frame["sharpness"][0] == pytest.approx(
        np.mean(stored(study, "mit", "test_last_epochs/sharpness"))
    )
    assert frame["sharpness_rank"].isna().all()  # a plain function doesn't say which way is better
    assert frame["caught_rank"][frame["caught"].argmax()] == 1
    assert "MIT-A: MIT-A mixes around each stage" in frame.attrs["notes"][0]


@pytest.mark.parametrize(
    "asked", [{"ensembles": True}, {"metrics": ["accuracy", "negated/accuracy"]}]
)
def test_final_epochs_are_never_set_beside_means_of_epochs(asked, study):
    frame = calib_jax.studies.table(study / "runs", **asked)
    final = np.mean(stored(study, "mit", "test/accuracy"))
    assert (
        frame["accuracy"][0] == final != np.mean(stored(study, "mit", "test_last_epochs/accuracy"))
    )
    np.testing.assert_allclose(frame["accuracy_gain"][1:], frame["accuracy"][1:] - final)
    assert "Every value is of the final epoch" in " ".join(frame.attrs["notes"])
    assert "ensembles" not in asked or frame["sharpness"].notna().all()


def test_an_edited_method_is_named_by_the_sweep_and_the_table(study, capsys):
    constants = study / "my_constants.py"
    constants.write_text("SMOOTHING = 0.1  # only a comment\n")
    assert sweep(study) == 0 and "has changed" not in "".join(capsys.readouterr())
    run = plans.plan(str(study / "study.py"), {}).runs[1]
    constants.write_text("SMOOTHING = 0.2\n")
    try:
        calib_jax.train(run.config, study / "runs" / run.folder)
        assert "The code of mine:method has changed" in capsys.readouterr().err
        assert main(["table", str(study / "runs")]) == 0
        assert "The code of mine:method has changed" in capsys.readouterr().out
    finally:
        constants.write_text("SMOOTHING = 0.1\n")


def test_a_name_with_control_characters_stays_text(study, capsys, tmp_path):
    import pandas

    runs = shutil.copytree(study / "runs", tmp_path / "runs")
    assert main(["table", str(runs)]) == 0
    assert not re.search("[\r\x1b]", "".join(capsys.readouterr()))
    assert main(["table", str(runs), "--format=csv"]) == 0
    (tmp_path / "table.csv").write_bytes(capsys.readouterr().out.encode())
    assert pandas.read_csv(tmp_path / "table.csv")["method"].tolist() == ["MIT-A", AWKWARD]
    pictures = re.findall(r'base64,([^"]+)"', (runs / "report.html").read_text())
    assert [ElementTree.fromstring(base64.b64decode(x)).tag[-3:] for x in pictures] == ["svg"] * 3


def test_seeds_whose_differences_tie_make_no_claim():
    runs = [
        {"setting": "", "variant": name, "swept": {}, "seed": seed, "status": "finished"}
        | {"data": {"hash": "x"}, "values": {"accuracy": value}}
        for name, values in (("A", [0.7, 0.8]), ("B", [0.71, 0.81]))
        for seed, value in enumerate(values)
    ]
    variants = {name: {"baseline": "A"} for name in "AB"}
    study = {"settings": {"": {"published": {}}}, "variants": variants}
    stored = {"study": study, "metrics": ["accuracy"], "runs": runs}
    blocks = summary.summarize(StudyResults.from_json(stored, "results"))
    assert re.search(r"B vs A +\+1\.00\n", formats.render(blocks, "terminal"))
