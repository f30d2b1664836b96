"""Sweeps, their tables and their pages."""

import shlex
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from etils import epath
from helpers import SMALL, TINY, as_flags, snapshot
from scipy import special, stats
from study_helpers import (
    AWKWARD,
    edit,
    finished_study,
    results,
    rows,
    table,
    write_study,
)

import calib_jax
from calib_jax import metrics
from calib_jax.cli import main
from calib_jax.errors import InputError
from calib_jax.studies import plans, study_results


@pytest.fixture
def finished(tmp_path_factory):
    return finished_study(tmp_path_factory.getbasetemp())


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "runs")


def test_means_ranks_and_paired_intervals_match_scipy(finished, capsys):
    erm, scaled, smoothed = rows(capsys, finished)
    ours, theirs = (results(finished, name, "test/ece") for name in ("*0.1", "erm"))
    assert float(erm["ece"]) == pytest.approx(np.mean(theirs))
    assert float(erm["ece_std"]) == pytest.approx(np.std(theirs, ddof=1))
    interval = [float(smoothed[f"ece_gain_{end}"]) for end in ("low", "high")]
    assert interval == pytest.approx(list(stats.ttest_rel(ours, theirs).confidence_interval()))
    assert scaled["ece"] == erm["calibrated_ece"] and scaled["accuracy"] == erm["accuracy"]
    ranks = stats.rankdata([float(row["ece"]) for row in (erm, scaled, smoothed)], "min")
    assert [int(row["ece_rank"]) for row in (erm, scaled, smoothed)] == list(ranks)
    for name in ("ece", "calibrated_ece", "generated/ece_partial_mean_corrupted"):
        assert 0 < float(erm[f"{name}_noise_floor"]) < 0.25


def test_the_audits_metrics_are_columns_of_runs_and_of_added_rows(finished, capsys):
    names = ["aurc", "calibrated_smooth_ece", "classwise_ece", "roc_auc"]
    erm, scaled, _, ensemble, _ = rows(
        capsys, finished, f"--metrics={','.join(names)}", "--ensembles"
    )
    expected = []
    for run, temperature in zip(
        sorted(finished.glob("erm/*")), results(finished, "erm", "temperature"), strict=True
    ):
        with np.load(run / "predictions/test.npz") as saved:
            raw, calibrated = (
                (special.softmax(saved["logits"].astype(float) / x, 1), saved["labels"])
                for x in (1, temperature)
            )
        expected.append(
            [
                metrics.aurc(*raw),
                metrics.smooth_ece(*calibrated),
                metrics.classwise_ece(*raw),
                metrics.aurc(*calibrated),
            ]
        )
    found = [*(erm[name] for name in names[:3]), scaled["aurc"]]
    assert list(map(float, found)) == pytest.approx(np.mean(expected, axis=0), abs=1e-6)
    assert float(ensemble["aurc"]) > 0 and erm["roc_auc"] == ""  # it needs two classes


def test_selection_reads_validation_and_never_test(copy, capsys):
    for split, expected in (("test", "0.1"), ("validation", "0.6")):
        for path in copy.glob("*0.6/*/results.json"):
            edit(path, lambda x, split=split: x.update({f"{split}/negative_log_likelihood": 0.0}))
        assert rows(capsys, copy)[2]["method"].endswith(f"(smoothing {expected})")


def test_the_mean_of_the_last_epochs_is_a_runs_result(tmp_path, capsys):
    keys = {**SMALL, "evaluation.last_epochs": 2}
    study = {"variants": {"ERM": "quickstart/deterministic"}, "seeds": [0], "keys": keys}
    plan = plans.plan(write_study(tmp_path, study), {})
    found = calib_jax.train(plan.runs[0].config, tmp_path / "erm/seed_0")
    plan.save(tmp_path)
    (row,) = rows(capsys, tmp_path, "--metrics=ece,histogram_ece,optimal_ece")
    assert float(row["ece"]) == found["test_last_epochs/ece"] != found["test/ece"]
    expected = []
    for epoch in ("", "epoch_1"):
        test, held_out = (
            np.load(tmp_path / f"erm/seed_0/predictions/{epoch}/{x}.npz")
            for x in ("test", "validation")
        )
        fitted = calib_jax.calibrators.fit_histogram(held_out["logits"], held_out["labels"])
        expected.append(metrics.ece(fitted.apply(test["logits"]), test["labels"]))
    assert float(row["histogram_ece"]) == pytest.approx(np.mean(expected), abs=1e-6)
    assert float(row["optimal_ece"]) <= found["test_last_epochs/calibrated_ece"] + 1e-6


def test_runs_on_other_data_are_neither_pooled_nor_paired(copy, capsys):
    edit(copy / "erm/seed_1/config.json", lambda x: x["dataset"]["fingerprints"].update(test="?"))
    found = rows(capsys, copy)
    assert [row["num_runs"] for row in found if row["method"] == "ERM"] == ["1", "1"]
    assert found[2]["num_runs"] == "2" and found[2]["ece_gain_low"] == ""
    assert "other data, splits or scoring" in table(capsys, copy)


def test_a_run_that_met_other_corruptions_loses_only_those_cells(copy, capsys):
    def other_seed(results):
        results["scored_with"]["evaluations"]["generated"]["settings"]["corruptions_seed"] = 1

    edit(copy / "erm/seed_1/results.json", other_seed)
    erm = rows(capsys, copy)[0]
    assert erm["num_runs"] == "2" and erm["ece"] and not erm["generated/ece_partial_mean_corrupted"]
    assert "scored with other keys" in table(capsys, copy)


def test_a_seed_without_a_value_is_named(copy, capsys):
    edit(copy / "erm/seed_1/results.json", lambda x: x.update({"test/ece": None}))
    assert rows(capsys, copy)[0]["ece"] == ""
    assert "ERM has no ECE with seed 1" in table(capsys, copy)


def test_a_swept_baseline_needs_its_row_named(copy, capsys):
    edit(copy / "study.json", lambda x: x["study"]["variants"][AWKWARD].update(select=""))
    assert "ERM has no gain, because" in table(capsys, copy, f"--baseline={AWKWARD}")
    erm, _, _, smoothed = rows(capsys, copy, f"--baseline={AWKWARD} (smoothing 0.6)")
    assert float(erm["ece_gain"]) == pytest.approx(float(erm["ece"]) - float(smoothed["ece"]))


def test_only_shares_are_shown_in_percent(finished, capsys):
    shown = table(capsys, finished, "--metrics=generated/examples_per_corruption")
    assert " 101.000 ± " in shown


def test_values_and_folders_keep_their_meaning(tmp_path):
    variant = {
        "config": "quickstart/deterministic",
        "keys": {"method.mode": "none", "method.code": "007"},
        "sweep": {"method.shift": [-1, 1e-5, 1]},
    }
    runs = plans.plan(write_study(tmp_path, {"variants": {"A": variant}, "seeds": [0]}), {}).runs
    assert runs[0].config["method"] == {"name": "erm", "mode": "none", "code": "007", "shift": -1}
    assert [run.folder for run in runs] == [f"a_shift_{x}/seed_0" for x in ("minus_1", "1e_05", 1)]


def test_nothing_is_selected_until_every_value_has_run(copy, capsys):
    shutil.rmtree(next(copy.glob("*0.6/seed_0")))
    assert [row["num_missing"] for row in rows(capsys, copy)[2:]] == ["0", "1"]


def test_keys_are_merged_one_by_one(tmp_path):
    variant = {"config": "quickstart/mit", "keys": {"data": {"flip": True}, "method": {}}}
    file = write_study(
        tmp_path, {"variants": {"A": variant}, "keys": {"data": {"train_size": 999}}}
    )
    config = plans.plan(file, {"num_epochs": "3"}).runs[0].config
    assert (config["data"]["flip"], config["data"]["train_size"]) == (True, 999)
    assert (config["method"]["name"], config["num_epochs"]) == ("mit", 3)


def test_missing_unfinished_and_damaged_runs_show_as_such(copy, capsys):
    shutil.rmtree(copy / "erm/seed_0")
    (copy / "erm/seed_1/results.json").unlink()
    next(copy.glob("*0.6/seed_0/results.json")).write_text("{")
    next(copy.glob("*0.6/seed_1/predictions/test.npz")).write_text("")
    shown = table(capsys, copy)
    assert "0, 1 missing, 1 unfinished" in shown and "is damaged" in shown
    assert "(smoothing 0.6) with seed 1 failed" in shown and "test.npz" in shown
    assert main(["report", str(copy)]) == 0


def test_names_stay_text_in_every_format(finished, capsys):
    assert rows(capsys, finished)[2]["method"].startswith(f"'{AWKWARD}")
    assert r"=a\_b \& 5% \|\<i\>\$x\$" in table(capsys, finished, "--format=markdown")
    latex = table(capsys, finished, "--format=latex")
    assert r"=a\_b \& 5\% \textbar{}\ensuremath{<}i\ensuremath{>}\$x\$" in latex
    page = (finished / "report.html").read_text()
    assert "=a_b &amp; 5% |&lt;i&gt;$x$" in page and "<i>" not in page and "http" not in page
    for title in ("Accuracy against ECE", "Reliability", "severity", "against method.smoothing"):
        assert title in page


def test_latex_is_one_table_with_the_best_in_bold_and_each_interval(finished, capsys):
    frame = calib_jax.studies.table(finished, metrics=["ece"])
    latex = table(capsys, finished, "--format=latex", "--metrics=ece")
    body = latex[latex.index(r"\toprule") :]
    assert latex.count(r"\begin{tabular}") == body.count(r"\mathbf") == 1
    assert rf"\mathbf{{{100 * frame['ece'].min():.2f}}}" in body
    low, high = (100 * frame[f"ece_gain_{end}"].iloc[-1] for end in ("low", "high"))
    assert f"({low:+.2f}, {high:+.2f})" in body
    asked = table(capsys, finished, "--format=latex", "--bookkeeping")
    assert all(word in asked and word not in body for word in ("Runs & Time", "Noise floor &"))


@pytest.mark.slow
def test_each_plot_is_saved_as_a_pdf_of_a_columns_width(copy, tmp_path):
    for _ in range(2):  # its own files are replaced
        assert main(["report", str(copy), f"--save_plots={tmp_path}/plots"]) == 0
    saved = {path.stem: path.read_bytes() for path in (tmp_path / "plots").iterdir()}
    assert {"reliability_erm", "accuracy_against_ece_calibrated_ece"} < saved.keys()
    assert len(saved) == 2 + 2 + 1 + 3 + 4
    assert all(b"/MediaBox [ 0 0 234 " in x and b"/Type3" not in x for x in saved.values())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(finished, tmp_path, capsys):
    body = table(capsys, finished, "--format=latex")
    (tmp_path / "t.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_draws_every_figure_offline(finished, tmp_path):
    drawn = "[...document.images].map(x => x.naturalWidth > 0)"
    probe = f"<script>onload = () => document.title = {drawn}</script>"
    (tmp_path / "page.html").write_text((finished / "report.html").read_text() + probe)
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    words = [
        "chromium",
        "--headless",
        "--no-sandbox",
        *offline,
        f"--user-data-dir={tmp_path}/profile",
    ]
    shown = subprocess.run(
        [*words, "--dump-dom", tmp_path / "page.html"], capture_output=True, text=True
    )
    assert "<title>true,true,true,true,true</title>" in shown.stdout


def test_ensembles_and_another_frameworks_predictions(finished, tmp_path, capsys):
    saved = [np.load(path) for path in sorted(finished.glob("erm/*/predictions/test.npz"))]
    labels = saved[0]["labels"]
    probs = np.mean([special.softmax(x["logits"].astype(float), axis=1) for x in saved], axis=0)
    np.savez(tmp_path / "theirs.npz", probs=probs, labels=labels)
    theirs = "--predictions", "Theirs", tmp_path / "theirs.npz"
    added = rows(capsys, finished, "--metrics=ece,calibrated_ece", "--ensembles", *theirs)
    by_name = {row["method"]: row for row in added}
    for name in ("ERM, ensemble of 2", "Theirs"):
        assert float(by_name[name]["ece"]) == pytest.approx(metrics.ece(probs, labels))
        assert by_name[name]["ece_gain"] and not by_name[name]["ece_gain_low"]
    assert (
        by_name["ERM, ensemble of 2"]["calibrated_ece"] and not by_name["Theirs"]["calibrated_ece"]
    )
    np.savez(tmp_path / "other.npz", probs=probs, labels=np.roll(labels, 1))
    assert main(["table", str(finished), "--predictions", "X", str(tmp_path / "other.npz")]) == 2
    assert "labels differ" in capsys.readouterr().err


def test_added_predictions_are_calibrated_on_their_own_labels(finished, tmp_path, capsys):
    for split in ("test", "validation"):
        for name, values in np.load(finished / f"erm/seed_0/predictions/{split}.npz").items():
            np.save(tmp_path / f"{split}_{name}.npy", values)
    row = ["--predictions", "X", f"{tmp_path}/test_logits.npy", f"{tmp_path}/validation_logits.npy"]
    labels = [
        f"--labels={tmp_path}/test_labels.npy",
        f"--validation_labels={tmp_path}/validation_labels.npy",
    ]
    found = float(rows(capsys, finished, *row, *labels)[-1]["calibrated_ece"])
    assert found == pytest.approx(results(finished, "erm", "test/calibrated_ece")[0], abs=1e-5)
    assert main(["table", str(finished), *row, *row, *labels]) == 2
    assert "already has a row named 'X'" in capsys.readouterr().err


def test_saved_results_give_the_same_table(finished, tmp_path, capsys):
    shown = table(capsys, finished, f"--save_figures={tmp_path}/figures.json")
    assert table(capsys, tmp_path / "figures.json") == shown
    assert main(["table", str(finished), f"--save_figures={finished}/study.json"]) == 2
    assert main(["table", str(finished), "--metrics=acuracy"]) == 2
    assert "Did you mean 'accuracy'" in capsys.readouterr().err


def test_runs_from_several_machines_merge_into_one_table(finished, copy, tmp_path, capsys):
    saved, other = tmp_path / "figures.json", shutil.copytree(finished, tmp_path / "other")
    folders = [path.parent.relative_to(copy) for path in sorted(copy.rglob("results.json"))]
    for index, folder in enumerate(folders):
        shutil.rmtree((copy, other)[index % 2] / folder)
    expected = table(capsys, finished)
    assert table(capsys, other, f"--save_figures={saved}") != expected
    assert table(capsys, copy, f"--merge_figures={saved}", f"--save_figures={saved}") == expected
    for folder in folders[1::2]:
        shutil.rmtree(copy / folder)
    assert table(capsys, copy, f"--merge_figures={saved}") == expected
    edit(saved, lambda figures: figures["runs"][0].update(command="calib-jax train"))
    assert main(["table", str(copy), f"--merge_figures={saved}"]) == 2
    assert "can't be merged" in capsys.readouterr().err


def test_a_merged_table_has_a_column_that_only_the_saved_runs_have(copy, tmp_path, capsys):
    saved, erm_runs = tmp_path / "figures.json", sorted(copy.glob("erm/*/results.json"))
    for file in erm_runs:
        edit(file, lambda values: values.update({"test/disagreement": 0.25}))
    expected = rows(capsys, copy, "--metrics=ece,disagreement", f"--save_figures={saved}")
    shutil.rmtree(copy / "erm")
    assert rows(capsys, copy, f"--merge_figures={saved}") == expected
    assert float(expected[0]["disagreement"]) == 0.25


def test_saved_results_are_not_merged_after_their_config_file_has_changed(finished, copy, tmp_path):
    file, plan = tmp_path / "figures.json", plans.Plan.load(epath.Path(finished))
    study_results.save(study_results.read(finished), file, inputs=[])

    def with_keys(**keys):
        return plan._replace(runs=[run._replace(config=run.config | keys) for run in plan.runs])

    assert not study_results.still_to_run(with_keys(checkpoint_seconds=7), file)
    with pytest.raises(InputError, match="other training settings"):
        study_results.still_to_run(with_keys(num_epochs=99), file)
    with_keys(num_epochs=99).save(epath.Path(copy))
    with pytest.raises(InputError, match="other training settings"):
        study_results.merged(study_results.read(copy), file)


def test_a_run_whose_planned_config_is_invalid_fails_alone(copy):
    plan = plans.Plan.load(epath.Path(copy))
    first = plan.runs[0]._replace(config=plan.runs[0].config | {"num_epochs": -1})
    plan._replace(runs=[first, *plan.runs[1:]]).save(epath.Path(copy))
    failed = [run for run in study_results.read(copy).runs if not run.is_finished]
    assert {run.folder for run in failed} == {first.folder} and "num_epochs" in failed[0].cause


def test_finished_runs_are_left_alone_and_other_settings_refused(finished, capsys):
    words, before = (
        ["sweep", f"{finished.parent}/study.py", f"--output_dir={finished}"],
        snapshot(finished / "erm"),
    )
    assert main(words) == 0 and "6 of 6 runs have finished" in capsys.readouterr().out
    assert main([*words, "--config.num_epochs=3"]) == 2
    assert "num_epochs (2, not 3)" in capsys.readouterr().err
    assert snapshot(finished / "erm") == before


def test_a_dry_run_prints_commands_that_mean_the_same_runs(finished, capsys):
    assert (
        main(["sweep", f"{finished.parent}/study.py", f"--output_dir={finished}", "--dry_run"]) == 0
    )
    commands = capsys.readouterr().out.splitlines()
    assert len(commands) == 6
    for command in commands:
        assert main(shlex.split(command)[1:]) == 0
        assert capsys.readouterr().out.count("\n") == 1  # it has finished, with the same keys


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({"variants": {}}, "no variants"),
        ({"seed": [1]}, "Did you mean 'seeds'"),
        ({"seeds": [1, 1]}, "must differ"),
        ({"metrics": ["acuracy"]}, "Did you mean 'accuracy'"),
        ({"settings": {"S": {"data": "cifar10"}}}, "give both or neither"),
        ({"seeds": 3}, "needs a list"),
        ({"baseline": "erm"}, "Unknown baseline"),
        ({"keys": {"num_epoch": 3}}, "The variant 'A': Unknown config key"),
        ({"keys": {"method.gama": 3}}, "method.gama"),
        ({"keys": {"seed": 3}}, "from its `seeds`"),
        ({"settings": {"S": {"keys": {"seed": 3}}}}, "from its `seeds`"),
        ({"variants": {"": "quickstart/mit"}}, "needs a name"),
        ({"variants": {"a b": "quickstart/mit", "A-B": "quickstart/mit"}}, "share the folder"),
        ({"variants": {"A": {"scaled": "A"}}}, "Unknown variant to scale"),
        (
            {
                "variants": {
                    "A": {
                        "config": "quickstart/mit",
                        "sweep": {"num_epochs": [1]},
                        "select": "test/ece",
                    }
                }
            },
            "validation data only",
        ),
    ],
)
def test_a_mistake_in_a_study_is_named(study, cause, tmp_path, capsys):
    file = write_study(tmp_path, {"variants": {"A": "quickstart/deterministic:focal"}, **study})
    assert main(["sweep", file, f"--output_dir={tmp_path}/runs", "--dry_run"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_a_mistake_that_only_the_data_shows_comes_before_any_run(tmp_path, capsys):
    last = {"config": "quickstart/autolabel", "keys": {"data.validation_size": 0}}
    file = write_study(tmp_path, {"variants": {"A": "quickstart/mit", "B": last}})
    assert main(["sweep", file, f"--output_dir={tmp_path}/runs"]) == 2
    assert "The variant 'B': This method learns from" in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_a_killed_sweep_goes_on_and_a_failure_stops_no_other_run(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os, calib_jax\n"
        "def plain(): return calib_jax.Method()\n"
        "def crash(): return calib_jax.Method(adapt=lambda *arguments: os._exit(7))\n"
    )
    own = {
        name: {"config": "quickstart/deterministic", "keys": {"method.name": f"mine:{name}"}}
        for name in ("crash", "plain")
    }
    file = write_study(tmp_path, {"variants": own, "seeds": [0]})
    words = [sys.executable, "-m", "calib_jax", "sweep", file, "--output_dir=runs"]
    words += as_flags({**TINY, "num_epochs": 60})
    with subprocess.Popen(
        [*words, "--index=1"], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as sweep:
        next(line for line in sweep.stdout if line.startswith("epoch"))
        sweep.send_signal(signal.SIGKILL)
        started = time.monotonic()
        assert "Saved step" in sweep.stdout.read() and time.monotonic() - started < 30
    again = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (
        again.returncode == 1
        and "crash/seed_0 failed: Its process ended with status 7" in again.stderr
    )
    assert "Resuming from step" in again.stdout and "0, 1 failed" in again.stdout
    assert (tmp_path / "runs/plain/seed_0/results.json").exists()
    assert "1 failed" in (tmp_path / "runs/report.html").read_text()


@pytest.mark.slow
def test_runs_stand_when_their_data_moves_but_not_when_it_changes(tmp_path, capsys):
    images = np.random.default_rng(0).integers(256, size=(60, 8, 8, 1), dtype=np.uint8)
    for name, content in (("first", images), ("moved", images), ("other", ~images)):
        np.savez(tmp_path / f"{name}.npz", images=content, labels=np.arange(60) % 2)
    study = {"variants": {"A": "custom/deterministic"}, "seeds": [0], "keys": {"num_epochs": 1}}
    words = ["sweep", write_study(tmp_path, study), f"--output_dir={tmp_path}/runs"]
    assert main([*words, f"--data_dir={tmp_path}/first.npz"]) == 0
    before = snapshot(tmp_path / "runs/a")
    assert main([*words, f"--data_dir={tmp_path}/moved.npz"]) == 0
    assert main([*words, f"--data_dir={tmp_path}/other.npz"]) == 2
    assert "not what the run" in capsys.readouterr().err
    assert snapshot(tmp_path / "runs/a") == before
