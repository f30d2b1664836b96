"""Runs the Python examples of the manual, as written."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, examples, simulated, slow

from benchmarks import records
from benchmarks.error_rates import gates
from calib_jax.cli import main
from calib_jax.cli.training_flags import REPLACEMENTS
from calib_jax.config.validation import declared_keys
from calib_jax.studies import plans
from scripts import write_results


def run(code):
    names = {"__name__": "example"}
    exec(code, names)
    return names


@pytest.mark.parametrize(
    "index",
    [0, slow(1), slow(2)],
    ids=["plain JAX", "Linen", "NNX"],
)
def test_each_own_loop_learns_and_moves_its_table(index):
    names = run(examples("docs/own-loop.md")[index])
    assert names["accuracy"] > 0.75
    assert names["table"].min() < 0.999


def test_every_config_key_is_in_the_manual():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [key for key in declared_keys() if f"`{key}`" not in manual] == []


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("baselines/**/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text()):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {link}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {link}"


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [x.name for x in ROOT.glob("docs/*.md") if f"(docs/{x.name})" not in readme] == []


def test_the_metrics_examples():
    names = run("".join(examples("docs/metrics.md")))
    assert names["streamed"]["ece"] == pytest.approx(names["error"], abs=1e-6)
    assert names["noise"].p_value < 0.01


def test_the_audits_python_examples():
    _needs_pytorch, *others = examples("docs/evaluate.md")
    names = run("".join(others))
    assert names["audit"].results["miscalibrated"] and -0.1 < names["scores"].mean() < 0


def test_the_example_of_unfamiliar_inputs():
    assert run(*examples("docs/unfamiliar.md"))["is_unfamiliar"].mean() > 0.9


def commands(page):
    lines = (ROOT / page).read_text().splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("calib-jax ")]


def test_the_walk_from_an_audit_to_apply(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(*examples("docs/before-a-release.md"))
    assert [main(words) for words in commands("docs/before-a-release.md")] == [0, 0, 0, 0]
    header = (tmp_path / "calibrated.csv").read_text().partition("\n")[0].split(",")
    assert {"id", "size", "decision", "prediction_set", "prob_malignant"} <= set(header)


@pytest.mark.slow
def test_the_walk_from_the_export_to_the_alarm(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_images, add_dates = examples("docs/monitoring.md")
    _, train, export, alarm, with_labels = commands("docs/monitoring.md")
    run(make_images)
    assert (main(train), main(export)) == (0, 0)
    served = subprocess.check_output([sys.executable, "served/serve.py", "camera"])
    (tmp_path / "answers.csv").write_bytes(served)
    run(add_dates)
    assert (main(alarm), main(with_labels)) == (3, 0)
    assert capsys.readouterr().out.count("has drifted since 2026-11-09") == 2


def test_serving_a_rule(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    probs, labels = simulated(0, 2000, 3, sharpen=2)
    np.savez("validation.npz", logits=np.log(probs), labels=labels)
    flags = ["--split", "--target_risk=0.1", "--save_calibrator=calibrator.json"]
    assert main(["evaluate", "validation.npz", *flags]) == 0
    run("logits = [[0, 20, 0], [0, 0.1, 0]]\n" + examples("docs/calibrators.md")[-1])
    assert capsys.readouterr().out.endswith("\n1\nAsk a person: low confidence\n")


def test_the_results_tables_are_those_of_the_committed_figures():
    assert write_results.rebuilt() == write_results.PAGE.read_text()
    assert "±" in write_results.PAGE.read_text()
    assert f"-->\n{write_results.verdict_summary()}\n<!--" in (ROOT / "README.md").read_text()


def test_the_performance_tables_are_those_of_the_committed_figures():
    for name, text in write_results.performance_sections().items():
        assert f"<!-- {name} -->\n{text}\n<!-- end -->" in records.PAGE.read_text()


def test_the_gates_tables_are_those_of_the_committed_figures():
    page, saved = (ROOT / "docs/metrics.md").read_text(), records.load("gates")
    assert gates.rates_table(saved) in page and gates.flips_table(saved) in page


def test_the_example_study_plans_its_runs(tmp_path):
    (tmp_path / "mine.py").write_text(examples("docs/studies.md")[0])
    runs = plans.plan(str(tmp_path / "mine.py"), {}).runs
    assert [run.config["method"].get("gamma") for run in runs] == [None, 1, 2, 3] * 3


def test_every_flag_of_uncertainty_baselines_is_mapped():
    page = (ROOT / "docs/from-uncertainty-baselines.md").read_text()
    assert [name for name in REPLACEMENTS if f"`--{name}" not in page] == []
