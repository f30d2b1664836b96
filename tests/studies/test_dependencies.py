"""Variants that are scored from other variants' runs, or that learn from them."""

import json
import shlex
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import SMALL
from scipy import special
from sklearn.metrics import roc_auc_score
from study_helpers import edit, results, rows, table, write_study

from calib_jax import metrics
from calib_jax.cli import main
from calib_jax.studies import plans, study_results, subprocesses, sweeps

ERM = "quickstart/deterministic"
TEACHER = {"method.name": "reading_code:distilled", "method.teacher": "{run:ERM}"}
VARIANTS = {
    "Student": {"config": ERM, "keys": TEACHER},
    "Laplace": {
        "from": "ERM",
        "keys": {"posthoc.name": "laplace"},
        "sweep": {"posthoc.prior_precision": [1e-4, 1e4]},
        "select": "negative_log_likelihood",
    },
    "ERM": ERM,
    "ERM + TS": {"scaled": "ERM"},
}
STUDY = {"variants": VARIANTS, "baseline": "ERM", "seeds": [0, 1], "keys": SMALL}


def test_each_run_follows_those_of_its_own_seed_that_it_needs(tmp_path, capsys):
    file = write_study(tmp_path, STUDY)
    assert main(["sweep", file, "--output_dir=my runs", "--dry_run"]) == 0
    erm, student, laplace, _ = map(shlex.split, capsys.readouterr().out.splitlines()[4:])
    assert {"--output_dir=my runs/erm/seed_1", "--config.run_name=erm/seed_1"} < set(erm)
    assert "--config.method.teacher=my runs/erm/seed_1" in student
    assert laplace[:4] == [
        "calib-jax",
        "score",
        "my runs/erm/seed_1",
        "--config.posthoc.name=laplace",
    ]


def test_saved_results_do_not_stand_in_for_a_run_that_is_needed(tmp_path):
    (plan := plans.plan(write_study(tmp_path, STUDY), {})).save(tmp_path)
    read = study_results.read(tmp_path)
    runs = [x if x.folder == "student/seed_1" else x.replace(status="finished") for x in read.runs]
    study_results.save(read.replace(runs=runs), tmp_path / "saved.json", inputs=[])
    left = study_results.still_to_run(plan, tmp_path / "saved.json")
    assert [run.folder for run in left] == ["erm/seed_1", "student/seed_1"]


@pytest.mark.parametrize(
    ("variants", "cause"),
    [
        ({"A": {"from": "erm"}}, "Choose from: ERM, A"),
        ({"A": {"config": ERM, "keys": {"init_from": "{run:B}"}}}, "run for 'A' to use, 'B'"),
        ({"A": {"from": "B"}, "B": {"from": "A"}}, "can run first"),
        ({"A": {"from": "ERM", "config": ERM}}, "exactly one of these keys"),
        ({"A": {"from": "ERM", "keys": {"num_epochs": 3}}}, "can't set num_epochs"),
        ({"A": {"from": "ERM", "keys": {"posthoc.name": "laplas"}}}, "Did you mean 'laplace'"),
        ({"A": {"config": ERM, "keys": {"posthoc.name": "tta"}}}, "Give 'from'"),
    ],
)
def test_a_mistake_is_named_before_any_run(variants, cause, tmp_path, capsys):
    file = write_study(tmp_path, {"variants": {"ERM": ERM, **variants}})
    assert main(["sweep", file, f"--output_dir={tmp_path}/runs", "--dry_run"]) == 2
    assert cause in capsys.readouterr().err


class InThisProcess(subprocesses.Subprocesses):
    """Calls each function only when it is waited for, and the one that started last first."""

    def start(self, name, function):
        self._children[name] = SimpleNamespace(name=name, function=function)

    def wait(self):
        name, child = self._children.popitem()
        return name, subprocesses.Outcome(child.function())


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    root = tmp_path_factory.mktemp("dependencies")
    noise = np.random.default_rng(0).integers(256, size=(40, 28, 28, 1), dtype=np.uint8)
    np.savez(root / "noise.npz", images=noise)
    (root / "tracker.py").write_text(
        f"def start(run):\n    print(run['name'], file=open({str(root / 'names.txt')!r}, 'a'))\n"
    )
    keys = {
        "on_start": "tracker:start",
        "evaluation.ood": str(root / "noise.npz"),
        "evaluation.corruptions": "generated",
        "evaluation.corruption_types": "contrast",
        "evaluation.save_logits": True,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root)
        # A process for each run would compile everything again.
        patch.setattr(sweeps, "Subprocesses", InThisProcess)
        file = write_study(root, STUDY | {"keys": SMALL | keys})
        assert main(["sweep", file, f"--output_dir={root}/runs", "--parallel=8"]) == 0
        yield root / "runs"


@pytest.mark.slow
def test_scored_and_taught_rows_are_paired_with_their_source_wherever_the_study_is(
    swept, tmp_path, capsys
):
    moved = shutil.copytree(swept, tmp_path / "moved")
    student, laplace, *_ = rows(capsys, moved)
    assert (student["method"], student["num_runs"]) == ("Student", "2") and student["ece_gain_low"]
    by_value = {
        value: np.mean(results(swept, f"laplace*_{value}", "validation/negative_log_likelihood"))
        for value in (1e-4, 1e4)
    }
    assert len(set(by_value.values())) == 2 and not list(swept.glob("laplace*/*/metrics.jsonl"))
    assert laplace["method"] == f"Laplace (prior_precision {min(by_value, key=by_value.get)})"
    assert main(["sweep", f"{swept.parent}/study.py", f"--output_dir={moved}"]) == 0
    assert "8 of 8 runs have finished" in capsys.readouterr().out
    folders = [run["folder"] for run in json.loads((swept / "study.json").read_text())["runs"]]
    assert sorted((swept.parent / "names.txt").read_text().split()) == sorted(folders)


@pytest.mark.slow
def test_what_was_scored_from_a_replaced_source_is_refused(swept, tmp_path, capsys):
    copy = shutil.copytree(swept, tmp_path / "copy")
    edit(
        next(copy.glob("laplace*/seed_0/config.json")),
        lambda x: x["sources"][0].update(fingerprint="0"),
    )
    assert "trained again since it was scored" in table(capsys, copy)
    assert main(["sweep", f"{swept.parent}/study.py", f"--output_dir={copy}"]) == 2


@pytest.mark.slow
def test_ensembles_and_scaled_rows_have_their_own_results_under_shift(swept, capsys):
    def probs(seed, name, temperature=1):
        with np.load(swept / f"erm/seed_{seed}/predictions/{name}.npz") as saved:
            return special.softmax(saved["logits"].astype(float) / temperature, 1), saved["labels"]

    def mean_probs(name):
        return (probs(0, name)[0] + probs(1, name)[0]) / 2, probs(0, name)[1]

    def auroc(predict):
        own, other = (special.entr(predict(name)[0]).sum(1) for name in ("test", "ood/noise"))
        return roc_auc_score([0] * len(own) + [1] * len(other), np.append(own, other))

    columns = corrupted, detection = "generated/ece_contrast_3", "ood/noise/auroc_entropy"
    found = {
        x["method"]: x
        for x in rows(capsys, swept, "--ensembles", f"--metrics=nll,{','.join(columns)}")
    }
    ensemble = [float(found["ERM, ensemble of 2"][name]) for name in ("nll", *columns)]
    expected = [metrics.nll(*mean_probs("test")), metrics.ece(*mean_probs("generated/contrast_3"))]
    assert ensemble == pytest.approx([*expected, auroc(mean_probs)], abs=1e-3)
    temperatures = results(swept, "erm", "temperature")
    scaled = [auroc(lambda name, x=x: probs(x, name, temperatures[x])) for x in (0, 1)]
    assert float(found["ERM + TS"][detection]) == pytest.approx(np.mean(scaled))
    assert found["ERM + TS"][detection] != found["ERM"][detection] and found["ERM"][corrupted]
