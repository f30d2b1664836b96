"""Every run of every paper's study, against the papers' own values."""

import functools

import pytest
from helpers import ROOT

from calib_jax._utils.nested import flatten
from calib_jax.config.validation import freeze
from calib_jax.experiment.preflight import checked_method
from calib_jax.models.from_config import build_model
from calib_jax.studies import plans

RUNS = {
    "autolabel_table_1": 9,
    "autolabel_table_2": 9,
    "autolabel_smoothing": 2 * (2 + 11 + 3),
    "autolabel_robustness": 2 * 3 * 5,
    "autolabel_step_size": 2 * 2 * (1 + 5),
    "autolabel_imagenet": 5,
    "mit_mixup_inference": 3 * (2 + 4),
    "mit_tables_a_to_d": 18 * 11,
    "mit_table_e": 3 * 11,
    "mit_table_f": 6 * 11,
    "mit_table_g": 3 * 15,
    "mit_table_h": 3 * 15,
    "mit_figure_b": 4 * 11,
    "mit_figure_c": 6 * 2 * 14,
}
# Epochs, batch, peak rate, decay epochs, factor, Nesterov, weight decay, padding, validation.
RECIPES = {
    ("autolabel", "cifar10"): (200, 512, 0.4, [60, 120, 160], 0.2, True, 4e-4, 2, 5000),
    ("autolabel", "cifar100"): (200, 512, 0.4, [60, 120, 160], 0.2, True, 4e-4, 2, 5000),
    ("autolabel", "imagenet"): (90, 4096, 1.6, [30, 60, 80], 0.1, True, 2e-4, 0, 0.02),
    ("mit", "cifar10"): (350, 128, 0.1, [150, 250], 0.1, False, 1e-4, 4, 5000),
    ("mit", "cifar100"): (350, 128, 0.1, [150, 250], 0.1, False, 1e-4, 4, 5000),
    ("mit", "svhn"): (350, 128, 0.1, [150, 250], 0.1, False, 1e-4, 0, 5000),
    ("mit", "tiny_imagenet"): (200, 64, 0.01, [100, 150], 0.1, False, 1e-4, 8, 0.1),
}


@functools.cache
def plan(name):
    return plans.plan(name, {})


def methods(name, setting):
    runs = [run for run in plan(name).runs if run.setting == setting and run.seed == 0]
    return {plans.title(x.variant, x.swept): dict(flatten(x.config["method"])) for x in runs}


def test_no_study_of_a_paper_is_left_out():
    files = {path.stem for path in (ROOT / "configs/studies").glob("*.py")}
    assert files == {
        *RUNS,
        "quickstart",
        "claims",
        "claims_mit",
        "claims_autolabel",
        "claims_autolabel_baselines",
        "claims_adversarial",
        "variants",
        "recommended",
        "uncertainty_baselines",
    }


@pytest.mark.parametrize("name", RUNS)
def test_every_run_builds_under_its_papers_recipe(name):
    paper, runs = name.partition("_")[0], plan(name).runs
    assert len(runs) == len({run.folder for run in runs}) == 3 * RUNS[name]
    # Planning has checked each config, and a seed changes nothing that is built from it.
    for config in {repr(run.config | {"seed": 0}): run.config for run in runs}.values():
        checked_method(frozen := freeze(config))
        build_model(frozen.model, num_classes=10)
    for run in runs:
        config, (data, network) = run.config, run.setting.split()
        optimizer, schedule, size = config["optimizer"], config["schedule"], config["batch_size"]
        assert RECIPES[paper, data] == (
            config["num_epochs"],
            size,
            optimizer["learning_rate"] * size / (schedule["reference_batch_size"] or size),
            [round(share * config["num_epochs"]) for share in schedule["decay_fractions"]],
            schedule["decay_factor"],
            optimizer["nesterov"],
            optimizer["weight_decay"],
            config["data"]["crop_padding"],
            config["data"]["validation_size"],
        )
        assert (config["data"]["name"], config["seed"], optimizer["momentum"]) == (
            data,
            run.seed,
            0.9,
        )
        assert (
            config["model"]["name"] + "_pretrained" * bool(config["model"].get("pretrained"))
            == network
        )
        protocol = (
            config["evaluation"]["last_epochs"],
            config["evaluation"]["temperature_objective"],
        )
        assert protocol == ((1 if run.source else 10, "ece") if paper == "mit" else (1, "nll"))


@pytest.mark.parametrize(
    ("name", "setting", "smoothing", "step_sizes"),
    [
        ("autolabel_table_1", "cifar100 wide_resnet", 0.02, [0.02, 0.008, 0.01]),
        ("autolabel_table_2", "cifar10 wide_resnet", 0.01, [0.01, 0.005, 0.5]),
        ("autolabel_imagenet", "imagenet resnet50", 0.01, [0.02, 0.008]),
    ],
)
def test_the_autolabel_rows(name, setting, smoothing, step_sizes):
    rows = methods(name, setting)
    assert [row["step_size"] for row in rows.values() if row["name"] == "autolabel"] == step_sizes
    assert rows["AugMix + LS"]["smoothing"] == smoothing
    assert rows["AugMix"]["augmentation.severity"] == (1 if "imagenet" in name else 3)
    attacks = [row for title, row in rows.items() if title.startswith("Adversarial")]
    found = [
        (x["augmentation.eps"], x["augmentation.uniform_eps"], x.get("smoothing")) for x in attacks
    ]
    expected = [(0.01, False, 0), (0.01, False, 0.1), (0.01, True, 0), (0.01, True, None)]
    assert found == ([] if "imagenet" in name else expected)


def test_the_autolabel_sweeps():
    for data, step_size in (("cifar10", 0.05), ("cifar100", 1)):
        rows = list(methods("autolabel_robustness", f"{data} wide_resnet").values())
        assert [x.get("eps", x.get("augmentation.eps")) for x in rows] == [
            0.01,
            0.02,
            0.03,
            0.05,
            0.1,
        ] * 3
        assert rows[-1]["step_size"] == step_size
    rows = methods("autolabel_smoothing", "cifar10 wide_resnet").values()
    expected = [0, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09, 0.1, 0.1, 0.2, 0.3]
    assert [row["smoothing"] for row in rows if "smoothing" in row] == expected


def test_the_mit_rows():
    rows = list(methods("mit_tables_a_to_d", "svhn resnet50").values())
    assert [row["concentration"] for row in rows[1:]] == [0.1, 0.5, *[1] * 8]
    assert [row["ablation"] for row in rows[4:8]] == ["dt", "to", "sc", "io"]
    assert [(x["every_stage"], x["margin"]) for x in rows[8:]] == [
        (True, 0),
        (False, 0.5),
        (True, 0.5),
    ]
    *losses, mit = methods("mit_table_h", "cifar10 resnet110").values()
    values = [value for row in losses for key, value in row.items() if key != "name"]
    assert values == [0.01, 0.05, 0.1, 1, 2, 3, 0.1, 0.5, 1, 0.1, 0.5, 1] and mit["margin"] == 0
    swept = [x for x in methods("mit_figure_c", "svhn resnet18").values() if x["name"] == "mit"]
    assert [(x["concentration"], x["margin"]) for x in swept] == [(i / 10, 0) for i in range(1, 15)]


def test_published_results_stand_only_beside_the_papers_setting():
    def published(name, **overrides):
        return [x.published for x in plans.plan(name, overrides).study.settings.values()]

    (figures,) = published("autolabel_table_1", checkpoint_seconds="9")
    assert list(figures["AugMix + AutoLabel"].values()) == [0.816, 0.018, 0.65, 0.043]
    assert "accuracy_mean_corrupted" not in figures["Adversarial + multiple eps"]  # a misprint
    assert published("mit_table_g:cifar100")[0]["MIT-A"]["calibrated_ece"] == 0.0144
    assert (
        published("autolabel_table_1", num_epochs="9")
        == published("autolabel_table_1:small")
        == [{}]
    )


def test_uncertainty_baselines_table_has_their_results_under_their_recipe_alone():
    settings = plan("uncertainty_baselines").study.settings
    mimo = settings["cifar100 wide_resnet"].published["MIMO"]
    assert (mimo["negative_log_likelihood"], mimo["accuracy"], mimo["ece"]) == (0.69, 0.82, 0.022)
    assert settings["cifar10 wide_resnet"].published["SNGP"]["nll_mean_corrupted"] == 0.74
    for words in ("cifar100,small", "quickstart"):
        small = plan(f"uncertainty_baselines:{words}")
        for run in small.runs:
            network = "compact" if run.variant == "Recommended" else "small"
            assert run.config["model"]["name"] == network
        assert [x.published for x in small.study.settings.values()] == [{}]


def test_a_recipe_shrinks_a_study():
    runs = plans.plan("mit_tables_a_to_d:cifar100,small", {}).runs
    assert len(runs) == 3 * 11 and {run.config["model"]["name"] for run in runs} == {"small"}


def test_the_gpus_claims_study_begins_with_each_method_and_its_baseline():
    runs = plan("claims:gpu").runs
    assert [run.variant for run in runs[:4]] == ["AugMix", "AugMix + AutoLabel", "ERM", "MIT-A"]
    assert {(run.config["model"]["name"], run.config["dtype"]) for run in runs} == {
        ("resnet18", "bfloat16")
    }
    data = {run.variant: run.config["data"]["name"] for run in runs}
    assert {"mixup (0.1)", "mixup-TO"} < data.keys()
    assert all((name == "cifar100") == row.startswith("AugMix") for row, name in data.items())
