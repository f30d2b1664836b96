"""Runs the Python examples of the manual, as written."""

import re

import numpy as np
import pytest
from helpers import ROOT, simulated

from calib_jax import calibrators
from calib_jax.cli import main
from calib_jax.experiment.schema import KEYS


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run(code):
    names = {"__name__": "example"}
    exec(code, names)
    return names


@pytest.mark.parametrize("index", range(3), ids=["plain JAX", "Linen", "NNX"])
def test_each_own_loop_learns_and_moves_its_table(index):
    names = run(examples("docs/own-loop.md")[index])
    assert names["accuracy"] > 0.75
    assert names["table"].min() < 0.999


def test_adding_a_method(tmp_path, monkeypatch):
    module, usage = examples("docs/extending.md")
    (tmp_path / "my_methods.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    names = run(usage)
    assert names["results"]["test/accuracy"] > 0.7
    assert len(names["results"]["autolabel/table"]) == 4


def test_every_config_key_is_in_the_manual():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [key for key in KEYS if f"`{key}`" not in manual] == []


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("baselines/**/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_metrics_examples():
    names = run("".join(examples("docs/metrics.md")))
    assert names["streamed"]["ece"] == pytest.approx(names["error"], abs=1e-6)
    assert names["noise"].p_value < 0.01


def test_serving_with_numpy_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    probs, labels = simulated(0, 2000, 3, sharpen=2)
    np.savez("validation.npz", logits=np.log(probs), labels=labels)
    flags = ["--split", "--target_risk=0.1", "--save_calibrator=calibrator.json"]
    assert main(["evaluate", "validation.npz", *flags]) == 0
    code = examples("docs/calibrators.md")[-1]
    assert "calib_jax" not in code
    calibrated, ask_a_person = run(code)["serve"](np.log(probs))
    calibrator = calibrators.load("calibrator.json")
    np.testing.assert_allclose(calibrated, calibrator.apply(probs=probs))
    np.testing.assert_array_equal(ask_a_person, ~calibrator.cutoff.accepts(probs.max(axis=1)))
