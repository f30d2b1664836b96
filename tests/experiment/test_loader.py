"""Results stay with the settings that made them, and a stored run is never trusted blindly."""

import json
import os
import pathlib
import shutil
import sys

import pytest
from helpers import FIXTURES, flat, small_config, without_recalls

import calib_jax
from calib_jax.cli import main
from calib_jax.errors import InputError
from calib_jax.experiment import evaluate_run
from calib_jax.runs.stored_run import StoredRun

ATTACK = {"attack_steps": 1, "attack_restarts": 1, "attack_objectives": "margin", "attack_size": 20}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    calib_jax.train(small_config(), folder)
    return folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def score(run, **keys):
    return evaluate_run(run, small_config(**{f"evaluation.{k}": x for k, x in keys.items()}))


def edit(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


@pytest.mark.parametrize("survivors", [0, 1, 2])
def test_a_stop_while_writing_leaves_old_keys_and_results_or_new_ones(survivors, run, monkeypatch):
    old, done, replace = (
        StoredRun.open(run).results.values["test/ace"],
        [],
        pathlib.Path.replace,
    )

    def stop_at_last(self, target):
        if len(done) == survivors:
            raise KeyboardInterrupt
        done.append(replace(self, target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pathlib.Path, "replace", stop_at_last)
        score(run, num_bins=3)
    results, config = StoredRun.open(run).results, StoredRun.open(run).config
    is_new = results.values["test/ace"] != old
    assert is_new == (survivors == 2)
    assert config["evaluation"]["num_bins"] == (3 if is_new else 15)
    assert results.evaluations["splits"]["settings"]["num_bins"] == (3 if is_new else 15)


def test_validation_is_attacked_only_on_request_and_on_its_own_images(run):
    assert "validation_pgd_0/ece" not in score(run, **ATTACK, attack_eps=0)
    results = score(run, **ATTACK | {"attack_size": None}, attack_eps=0, attack_validation=True)
    for split in ("validation", "test"):
        assert results[f"{split}_pgd_0/ece"] == pytest.approx(results[f"{split}/ece"], abs=1e-6)


def test_each_attack_carries_its_own_settings(run):
    first = score(run, **ATTACK, attack_eps=0.1)
    results = score(run, **{**ATTACK, "attack_steps": 2}, attack_eps=0.03)
    assert results["test_pgd_0.1/ece"] == first["test_pgd_0.1/ece"]
    evaluations = results["scored_with"]["evaluations"]
    assert [evaluations[f"test_pgd_{x}"]["settings"]["attack_steps"] for x in (0.1, 0.03)] == [1, 2]
    assert not [key for key in score(run, num_bins=5) if "pgd" in key]


def test_a_first_release_run_keeps_its_results_and_admits_unknown_settings(tmp_path):
    run = shutil.copytree(FIXTURES / "format_1/run", tmp_path / "run")
    older = {"test_pgd_0.1/accuracy": 0.1, "test_pgd_0.03/accuracy": 0.3, "ood/x/auroc_energy": 0.7}
    edit(run / "results.json", lambda x: x.update(older))
    edit(run / "config.json", lambda x: x["evaluation"].update(attack_eps=[0.03], attack_steps=20))
    before = json.loads((run / "results.json").read_text())
    evaluations = StoredRun.open(run).results.evaluations
    assert evaluations["test_pgd_0.03"]["settings"]["attack_steps"] == 20
    assert evaluations["test_pgd_0.1"]["settings"]["unknown"]
    assert (
        main(["train", "--eval_only", f"--output_dir={run}", "--config.evaluation.attack_eps=[]"])
        == 0
    )
    after = without_recalls(flat(json.loads((run / "results.json").read_text())))
    assert after.keys() == before.keys()
    assert (before.pop("format_version"), after["format_version"]) == (1, 2)
    for key, value in before.items():
        assert after[key] == pytest.approx(value, abs=1e-4)


def test_links_in_a_run_never_lead_a_write_outside_it(run, tmp_path):
    outside, opened = tmp_path / "outside.txt", pathlib.Path.open
    outside.write_text("mine")

    def note_temporary_files(self, *arguments, **options):
        temporary.extend([self] if self.suffix == ".partial" else [])
        return opened(self, *arguments, **options)

    temporary = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pathlib.Path, "open", note_temporary_files)
        score(run)
    (run / "report.html").unlink()
    for path in [*temporary, run / "report.html"]:
        path.symlink_to(outside)
    score(run, num_bins=3)
    assert len(temporary) == 4 and outside.read_text() == "mine"
    (run / "predictions").rename(tmp_path / "elsewhere")
    (run / "predictions").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="predictions is a link"):
        score(run, save_logits=True)
    assert main(["evaluate", str(run)]) == 0


@pytest.mark.parametrize(("inside", "module"), [(True, "planted"), (False, "run.planted")])
def test_a_module_in_the_runs_folder_is_imported_only_on_request(
    inside, module, run, monkeypatch, capsys
):
    (run / "planted.py").write_text("print('it ran')\nfrom user_code import Staged\n")
    edit(run / "config.json", lambda x: x["model"].update(name=f"{module}:Staged"))
    monkeypatch.chdir(run if inside else run.parent)
    monkeypatch.setattr(sys, "path", [x for x in sys.path if x not in ("", ".")])
    for command in (
        ["predict", str(run), "x.png"],
        ["train", "--eval_only", f"--output_dir={run}"],
    ):
        assert main(command) == 2
        shown = capsys.readouterr()
        assert "inside the run's own folder" in shown.err and "it ran" not in shown.out
    monkeypatch.setenv("PYTHONPATH", os.fspath(pathlib.Path.cwd()))
    calib_jax.load(run)
    shown = capsys.readouterr()
    assert f"Importing {module}:Staged" in shown.err and "it ran" in shown.out


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", lambda x: x.pop("dataset"), "it has no 'dataset.name'"),
        ("config.json", lambda x: x["dataset"].pop("mean"), "it has no 'dataset.mean'"),
        ("results.json", lambda x: x.pop("temperature"), "it has no 'temperature'"),
        (
            "results.json",
            lambda x: x["scored_with"].pop("config"),
            "it has no 'scored_with.config'",
        ),
        ("results.json", None, "is damaged"),
    ],
)
def test_a_damaged_file_is_named(file, change, message, run):
    if change:
        edit(run / file, change)
    else:
        (run / file).write_text("[" * 100_000)
    for use in (calib_jax.load, evaluate_run):
        with pytest.raises(InputError, match=f"{file}.*{message}"):
            use(run)


@pytest.mark.parametrize(
    "flag",
    [
        "evaluation.num_bins=1000000000",
        "num_epochs=1000000000000",
        "num_epochs=2000000000",
        "data.image_size=100000",
        "data.min_image_size=100000",
        "inference.samples=1000000000",
        "method.weight=" + "[" * 5000,
    ],
    ids=lambda flag: flag[:30],
)
def test_an_absurd_value_is_refused_by_name(flag, tmp_path, capsys):
    command = ["train", "--config=quickstart/deterministic:mmce", f"--output_dir={tmp_path}/run"]
    assert main([*command, f"--config.{flag}"]) == 2
    assert flag.partition("=")[0] in capsys.readouterr().err and not (tmp_path / "run").exists()
