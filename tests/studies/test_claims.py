"""A study's claims, from its file to `table --verdicts`."""

import shutil

import numpy as np
import pytest
from scipy import special
from study_helpers import AWKWARD, STUDY, edit, finished_study, results, rows, table, write_study

import calib_jax
from calib_jax import calibrators, metrics
from calib_jax.cli import main
from calib_jax.studies import plans, study_results, verdict_rule

CORRUPTED = "generated/ece_partial_mean_corrupted"
CLAIM = {"variant": AWKWARD, "baseline": "ERM", "metric": "ece", "expect": "lower", "margin": 0.01}
CLAIMS = {
    AWKWARD: CLAIM,
    "Scaled": CLAIM | {"variant": "ERM + TS", "metric": CORRUPTED},
    "Kept": CLAIM | {"variant": "ERM + TS", "metric": "accuracy", "expect": "same", "margin": 0.1},
    "Ranked": CLAIM | {"metric": "aurc"},
}


@pytest.fixture
def finished(tmp_path_factory):
    return finished_study(tmp_path_factory.getbasetemp())


@pytest.fixture
def claimed(finished, tmp_path):
    """The finished runs, as if the study had always had these claims."""
    root = shutil.copytree(finished, tmp_path / "runs")
    plans.plan(write_study(tmp_path, STUDY | {"claims": CLAIMS}), {}).save(root)
    return root


def saved(run, name):
    with np.load(run / f"predictions/{name}.npz") as arrays:
        return arrays["logits"].astype(float), arrays["labels"]


def ece_on_half(run, names, index, is_scaled=False):
    """From the public metrics and the saved logits alone."""

    def half(name):
        logits, labels = saved(run, name)
        mask = verdict_rule.halves(np.arange(len(labels)))[index]
        return logits[mask], labels[mask]

    temperature = calibrators.fit_temperature(*half("validation")).temperature if is_scaled else 1
    return np.mean(
        [metrics.ece(special.softmax(x / temperature, 1), y) for x, y in map(half, names)]
    )


def test_a_verdict_is_the_rule_applied_to_the_saved_predictions(claimed, capsys):
    smoothed, scaled, kept, ranked = rows(capsys, claimed, "--verdicts")
    whole = np.subtract(*(results(claimed, name, "test/ece") for name in ("*0.1", "erm")))
    ours, theirs = (
        [[ece_on_half(run, ["test"], x) for x in range(20)] for run in sorted(claimed.glob(name))]
        for name in ("*0.1/*", "erm/*")
    )
    expected = verdict_rule.Difference.of(whole, np.subtract(ours, theirs), num_units=101)
    found = [float(smoothed[name]) for name in ("difference", "low", "high")]
    assert found == pytest.approx([whole.mean(), *expected.interval()], abs=1e-4)
    assert (smoothed["claim"], smoothed["verdict"]) == (
        f"'{AWKWARD}",
        expected.verdict("lower", 0.01),
    )
    assert (kept["verdict"], float(kept["difference"])) == ("holds", 0)
    assert scaled["low"] and ranked["low"]


def test_each_half_has_a_temperature_of_its_own_and_the_same_images_of_every_corruption(claimed):
    run = study_results.read(claimed, for_verdicts=True).runs[0]
    found = run.half_samples[CORRUPTED.replace("/", "/calibrated_")]
    sets = [f"generated/contrast_{level}" for level in range(1, 6)]
    expected = ece_on_half(claimed / run.folder, sets, 7, is_scaled=True)
    assert found["values"][7] == pytest.approx(expected, abs=1e-5)
    assert (found["num_units"], run.half_samples[CORRUPTED]["num_units"]) == (50, 101)


def test_saved_results_give_the_verdicts_and_are_extended_without_their_runs(
    claimed, tmp_path, capsys
):
    expected, file = table(capsys, claimed, "--verdicts"), tmp_path / "saved.json"
    first = shutil.copytree(claimed, tmp_path / "first")
    for root, seed in ((first, 1), (claimed, 0)):
        for run in list(root.glob(f"*/seed_{seed}")):
            shutil.rmtree(run)
    table(capsys, first, f"--save_figures={file}")
    shutil.rmtree(first)
    assert "an interval needs a second seed" in table(capsys, file, "--verdicts")
    sweep = ["sweep", f"{tmp_path}/study.py", f"--output_dir={claimed}", f"--merge_figures={file}"]
    assert main([*sweep, "--dry_run", "--num_seeds=3"]) == 0
    seeds = [line.split("--config.seed=")[1][0] for line in capsys.readouterr().out.splitlines()]
    assert seeds == list("111222")
    table(capsys, claimed, f"--merge_figures={file}", f"--save_figures={file}")
    assert table(capsys, file, "--verdicts") == expected
    assert calib_jax.studies.verdicts(file)["num_seeds"].tolist() == [2] * 4


@pytest.mark.slow
def test_a_claim_that_follows_its_runs_is_marked_in_the_sweep_and_its_report(claimed, capsys):
    changed = STUDY | {"claims": CLAIMS | {"Ranked": CLAIMS["Ranked"] | {"expect": "higher"}}}
    for _ in range(2):
        assert main(["sweep", write_study(claimed.parent, changed), f"--output_dir={claimed}"]) == 0
        for text in (capsys.readouterr().out, (claimed / "report.html").read_text()):
            assert text.count("was stated or changed after some runs had finished") == 1


@pytest.mark.parametrize(
    ("damage", "obstacle"),
    [
        (lambda erm: shutil.rmtree(erm), "not run yet"),
        (lambda erm: (erm / "seed_0/predictions/test.npz").unlink(), "lacks its saved predictions"),
        (
            lambda erm: edit(erm / "seed_0/results.json", lambda x: x.update({"test/ece": 0.9})),
            "lacks its saved predictions",
        ),
        (lambda erm: shutil.rmtree(next(erm.parent.glob("*0.6/seed_0"))), "no swept value"),
    ],
)
def test_a_claim_without_its_evidence_is_undecided(damage, obstacle, claimed, capsys):
    damage(claimed / "erm")
    edit(claimed / "study.json", lambda x: x["study"].update(claims={"A": CLAIM}))
    (verdict,) = rows(capsys, claimed, "--verdicts")
    assert (verdict["verdict"], verdict["low"]) == ("undecided", "")
    assert obstacle in verdict["obstacle"]


@pytest.mark.parametrize(
    ("claim", "cause"),
    [
        ({"variant": "erm"}, "Unknown variant 'erm'"),
        ({"variant": "ERM"}, "with itself"),
        ({"expect": "better"}, "Choose from: lower, higher"),
        ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"metric": "optimal_ece"}, "its noise is unknown"),
        ({"metric": "validation/ece"}, "its noise is unknown"),
        ({"metric": "test_pgd_0.03/accuracy"}, "evaluation.attack_eps"),
        ({"metric": "ece_mean_corrupted"}, "evaluation.corruptions=published"),
        ({"margin": 0.5}, "such as 0.005"),
        ({"margin": 0}, "above 0"),
        ({"margin": "1%"}, "needs a number"),
    ],
)
def test_a_mistake_in_a_claim_is_named_before_any_run(claim, cause, tmp_path, capsys):
    file = write_study(tmp_path, STUDY | {"claims": {"A": CLAIM | claim}})
    assert main(["sweep", file, f"--output_dir={tmp_path}/runs", "--dry_run"]) == 2
    assert cause in capsys.readouterr().err


def test_a_study_without_claims_has_no_verdicts(finished, capsys):
    assert main(["table", str(finished), "--verdicts"]) == 2
    assert "states no claims" in capsys.readouterr().err
