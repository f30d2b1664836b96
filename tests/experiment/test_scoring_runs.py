"""`score` with runs as its sources: as they are, with a post-hoc method, and as ensembles."""

import shutil
import sys

import numpy as np
import pytest
import scored_code
from helpers import FIXTURES, flat, run_data, small_config, snapshot
from scipy import special

import calib_jax
from calib_jax.cli import main
from calib_jax.data.history import History
from calib_jax.errors import InputError, Stopped
from calib_jax.export import export_run
from calib_jax.runs.stored_run import StoredRun

IMAGES = np.random.RandomState(0).randint(256, size=(4, 28, 28, 1)).astype(np.uint8)


def saved_logits(run, split="test"):
    return StoredRun.open(run).read_predictions(split).logits


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two seeds of a small network that was trained with flips."""
    folder = tmp_path_factory.mktemp("sources")
    for seed in (0, 1):
        calib_jax.train(small_config(seed=seed, **{"data.flip": True}), folder / str(seed))
    return folder / "0", folder / "1"


@pytest.fixture
def calls():
    scored_code.CALLS.clear()
    return scored_code.CALLS


@pytest.mark.slow
def test_a_run_scored_as_it_is_has_its_results_and_outlives_it(runs, tmp_path):
    source = shutil.copytree(runs[0], tmp_path / "source")
    results = calib_jax.score(source, tmp_path / "scored")
    np.testing.assert_equal(flat(results), flat(StoredRun.open(source).results.to_json()))
    shutil.rmtree(source / "predictions")  # which it takes over if it can
    np.testing.assert_equal(calib_jax.score(source, tmp_path / "computed"), results)
    expected = calib_jax.load(source).probabilities(IMAGES)
    shutil.rmtree(source)
    np.testing.assert_array_equal(
        calib_jax.load(tmp_path / "scored").probabilities(IMAGES), expected
    )


def test_a_predictor_gets_its_own_temperature_and_validation_results(finished_run, tmp_path):
    source, plain = finished_run
    results = calib_jax.score(source, tmp_path, {"posthoc": {"name": "scored_code:sharpened"}})
    assert results["temperature"] == pytest.approx(3 * plain["temperature"], rel=1e-3)
    assert results["test/calibrated_ece"] == pytest.approx(plain["test/calibrated_ece"], abs=1e-3)
    assert abs(results["validation/ece"] - plain["validation/ece"]) > 0.01
    assert calib_jax.load(tmp_path).temperature == results["temperature"]


@pytest.mark.slow
def test_tta_uses_the_runs_own_views_and_a_rule_fits_only_one_of_them(runs, tmp_path, capsys):
    scored = tmp_path / "tta"
    words = [str(runs[0]), f"--output_dir={scored}", "--config.posthoc.name", "tta"]
    assert main(["score", *words]) == 0
    plain, predictor = calib_jax.load(runs[0]), calib_jax.load(scored)
    views = [special.softmax(plain.logits(x), axis=1) for x in (IMAGES, IMAGES[:, :, ::-1])]
    np.testing.assert_allclose(np.exp(predictor.logits(IMAGES)), np.mean(views, axis=0), atol=1e-5)
    through_the_module = predictor.model.apply(predictor.variables, IMAGES / 255, train=False)
    np.testing.assert_allclose(through_the_module, predictor.logits(IMAGES), atol=1e-5)

    for fitted_for, other in ((runs[0], scored), (scored, runs[0])):
        rule = tmp_path / f"{fitted_for.name}.json"
        assert main(["evaluate", str(fitted_for), f"--save_calibrator={rule}"]) == 0
        calib_jax.load(fitted_for, load_calibrator=rule)
        with pytest.raises(InputError, match="model"):
            calib_jax.load(other, load_calibrator=rule)
    assert "Scored from" in (scored / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "posthoc", [{"name": "laplace"}, {"name": "tta", "shift": 1}, {"name": "scored_code:clipped"}]
)
def test_a_post_hoc_run_loads_exports_and_is_evaluated_again(runs, tmp_path, posthoc):
    import onnxruntime

    results = calib_jax.score(runs[0], run := tmp_path / "run", {"posthoc": posthoc})
    logits = calib_jax.load(run).logits(IMAGES)
    assert "unfamiliar" in calib_jax.load(run).classify(IMAGES)
    assert abs(logits - calib_jax.load(runs[0]).logits(IMAGES)).max() > 1e-5
    export_run(run, tmp_path / "export")
    session = onnxruntime.InferenceSession(tmp_path / "export/model.onnx")
    np.testing.assert_allclose(session.run(["logits"], {"images": IMAGES})[0], logits, atol=1e-4)
    np.testing.assert_equal(flat(calib_jax.experiment.evaluate_run(run)), flat(results))


@pytest.mark.slow
def test_laplace_on_a_run_equals_a_calculation_from_its_features(runs, tmp_path):
    config = {"posthoc": {"name": "laplace", "prior_precision": 0.5}}
    assert calib_jax.score(runs[0], tmp_path, config)["posthoc/prior_precision"] == 0.5
    keys = {"train_size": 256, "validation_size": 50, "test_size": 101}
    train = run_data(None, "quickstart/deterministic", **keys).splits["train"].inputs
    plain = calib_jax.load(runs[0])
    seen, new = (
        np.pad(plain.features(x), [(0, 0), (0, 1)], constant_values=1) for x in (train, IMAGES)
    )
    probs = special.softmax(plain.logits(train).astype(float), axis=1)
    of_classes = np.mean([np.diag(p) - np.outer(p, p) for p in probs], axis=0)
    covariance = np.linalg.inv(np.kron(of_classes, seen.T @ seen) + 0.5 * np.eye(90))
    variances = np.array([np.diag((j := np.kron(np.eye(10), h)) @ covariance @ j.T) for h in new])
    expected = plain.logits(IMAGES) / np.sqrt(1 + np.pi * variances / 8)
    np.testing.assert_allclose(calib_jax.load(tmp_path).logits(IMAGES), expected, atol=1e-4)


@pytest.mark.slow
def test_an_ensemble_has_results_under_shift_and_can_be_a_source(runs, tmp_path):
    np.savez(tmp_path / "noise.npz", images=IMAGES.repeat(5, axis=0), labels=np.arange(20) % 2)
    evaluation = {
        "corruptions": "generated",
        "corruption_types": ["contrast"],
        "ood": [str(tmp_path / "noise.npz")],
        "attack_eps": [0.03],
        "attack_steps": 2,
        "attack_restarts": 1,
        "cost": True,
        "save_logits": True,
    }
    results = calib_jax.score(runs, tmp_path / "both", {"evaluation": evaluation})
    each = [calib_jax.score(x, tmp_path / x.name, {"evaluation": evaluation}) for x in runs]
    for name in ("test", "generated/contrast_3", "ood/noise"):
        both, *members = (
            np.load(tmp_path / x / f"predictions/{name}.npz")["logits"] for x in ("both", "0", "1")
        )
        np.testing.assert_allclose(
            np.exp(both), special.softmax(members, axis=2).mean(0), atol=1e-5
        )
    assert results["test/mutual_information"] > 0
    assert "ood/noise/auroc_mutual_information" in results
    assert "ood/noise/auroc_energy" in each[0]
    assert not [key for key in results if "energy" in key]
    assert results["test_pgd_0.03/accuracy"] < results["test/accuracy"]
    assert results["cost/million_parameters"] == 2 * each[0]["cost/million_parameters"]
    export_run(tmp_path / "both", tmp_path / "export")

    config = {"posthoc": {"name": "scored_code:sharpened"}, "evaluation": {"attack_eps": []}}
    calib_jax.score(tmp_path / "both", tmp_path / "sharper", config)
    expected = 3 * saved_logits(tmp_path / "both")
    np.testing.assert_allclose(saved_logits(tmp_path / "sharper"), expected, atol=1e-4)
    with pytest.raises(InputError, match="one plain network"):
        calib_jax.score(runs, tmp_path / "refused", {"posthoc": {"name": "laplace"}})
    assert not (tmp_path / "refused").exists()


@pytest.mark.slow
def test_an_ensemble_shares_held_out_data_and_remembers_all_that_it_trained_on(runs, tmp_path):
    calib_jax.train(small_config(**{"data.split_seed": 1}), tmp_path / "other")
    with pytest.raises(InputError, match="differ in their validation split"):
        calib_jax.score([runs[0], tmp_path / "other"], tmp_path / "both")
    calib_jax.train(small_config(**{"data.train_size": 320}), tmp_path / "larger")
    calib_jax.score([runs[0], tmp_path / "larger"], tmp_path / "both")
    both, larger = (
        History.from_json(StoredRun.open(tmp_path / x).read_history()["own"])
        for x in ("both", "larger")
    )
    np.testing.assert_array_equal(both.trained, larger.trained)


@pytest.mark.slow
def test_a_stopped_score_resumes_and_a_changed_source_is_noticed(runs, tmp_path, calls):
    source, folder = shutil.copytree(runs[0], tmp_path / "source"), tmp_path / "scored"
    custom = [{"name": "scored_code:first"}, {"name": "scored_code:second"}]
    config = {"evaluation": {"custom": custom}}
    calls.append("stop second")
    with pytest.raises(Stopped):
        calib_jax.score(source, folder, config)
    with pytest.raises(InputError, match="has changed since"):
        calib_jax.score(runs[1], folder, config)

    calls.clear()
    results = calib_jax.score(source, folder, config)
    assert calls == ["second"]
    assert (results["first/count"], results["second/count"]) == (2, 1)
    before = snapshot(folder)
    np.testing.assert_equal(calib_jax.score(runs[0], folder, config), results)  # the same weights
    shutil.rmtree(source)
    shutil.copytree(runs[1], source)
    with pytest.raises(InputError, match="has changed since"):
        calib_jax.score(source, folder, config)
    with pytest.raises(InputError, match=r"posthoc\.name"):
        calib_jax.score(runs[0], folder, {"posthoc": {"name": "tta"}})
    with pytest.raises(InputError, match="holds a scored run"):
        calib_jax.train(small_config(**{"data.flip": True}), folder)
    assert snapshot(folder) == before
    assert not (folder / "unfinished_results.json").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"data": {"test_size": 50}}, "may change only"),
        ({"posthoc": {"name": "ttaa"}}, "Did you mean 'tta'"),
        ({"posthoc": {"name": "tta", "views": 3}}, "posthoc.views"),
        ({"posthoc": {"flip": True}}, "without posthoc.name"),
        ({"posthoc": {"name": "laplace", "prior_precision": 0}}, "posthoc.prior_precision"),
        ({"posthoc": {"name": "scored_code:peeking"}}, "not 'test'"),
    ],
)
def test_a_bad_config_leaves_no_directory(finished_run, tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        calib_jax.score(finished_run[0], tmp_path / "scored", config)
    assert not (tmp_path / "scored").exists()


def test_bad_sources_are_refused(finished_run, tmp_path):
    run, _ = finished_run
    for sources, message in [
        ([], "Give a source"),
        ([run, run], "given twice"),
        ([run, "scored_code:linear"], "either runs or outside models"),
        ("weights.pt", "write a function"),
        ("scored_code:linear", "needs a `config`"),
    ]:
        with pytest.raises(InputError, match=message):
            calib_jax.score(sources, tmp_path)
    with pytest.raises(InputError, match="holds a trained run"):
        calib_jax.score(run, run)
    with pytest.raises(InputError, match="calib-jax score RUN"):
        calib_jax.train(small_config(**{"posthoc.name": "tta"}), tmp_path)


@pytest.mark.slow
def test_a_run_of_the_first_release_is_a_source(tmp_path):
    source = FIXTURES / "format_1/run"
    results = calib_jax.score(source, tmp_path)
    before = StoredRun.open(source).results.values
    assert results["test/ece"] == pytest.approx(before["test/ece"], abs=1e-4)
    assert calib_jax.load(tmp_path).logits(IMAGES).shape == (4, 10)


@pytest.mark.slow
def test_hooks_get_the_run_at_the_start_and_its_results_at_the_end(tmp_path, calls):
    keys = dict.fromkeys(["on_start", "on_epoch", "on_finish"], "scored_code:note")
    config = small_config(seed=3, run_name="erm/seed_3", **keys, **{"data.flip": True})
    results = calib_jax.train(config, tmp_path / "run")
    start, *epochs, end = calls
    assert (start["name"], start["seed"]) == ("erm/seed_3", 3)
    assert start["config"]["data"]["train_size"] == 256
    assert [x["epoch"] for x in epochs] == [1, 2]
    np.testing.assert_equal(end, results)
    (events,) = (tmp_path / "run/summaries").glob("*results")
    assert b"results/test/calibrated_ece" in events.read_bytes()
    assert np.float32(results["test/calibrated_ece"]).tobytes() in events.read_bytes()

    calls.clear()
    calib_jax.train(config, tmp_path / "run")
    heard = []
    calib_jax.score(
        tmp_path / "run", tmp_path / "again", on_start=heard.append, on_finish=heard.append
    )
    assert not calls
    assert (heard[0]["name"], heard[1]["test/ece"]) == ("again", results["test/ece"])


@pytest.mark.slow
def test_an_edited_method_is_noticed_when_its_run_is_loaded(runs, tmp_path, monkeypatch, capsys):
    code = (
        "import calib_jax\ndef make(): "
        "return calib_jax.Posthoc(logits=lambda state, source, x: 2 * source.logits(x))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def score_with(text):
        (tmp_path / "edited_method.py").write_text(text)
        sys.modules.pop("edited_method", None)
        calib_jax.score(runs[0], tmp_path / "run", {"posthoc": {"name": "edited_method:make"}})

    score_with(code)
    score_with(code + "unused = 1\n")
    assert "edited_method:make has changed" in capsys.readouterr().err
    with pytest.raises(InputError, match="has changed since"):
        score_with(code.replace("2 *", "3 *"))
    with pytest.raises(InputError, match="has changed since"):
        calib_jax.load(tmp_path / "run")
