"""The recipes against the papers, and finding and overriding configs."""

import numpy as np
import optax
import pytest
from helpers import ROOT

import calib_jax
from calib_jax._utils.nested import flatten
from calib_jax.config.method_factories import build_method
from calib_jax.config.validation import freeze
from calib_jax.errors import InputError
from calib_jax.experiment.assembly import build_schedule
from calib_jax.experiment.configuration import override
from calib_jax.training import optimizers

CONFIG_FILES = sorted(p for p in ROOT.glob("configs/*/*.py") if p.parent.name != "studies")


def rates(name, epochs, **changes):
    config = freeze(override(calib_jax.get_config(name), changes))
    schedule = build_schedule(config, steps_per_epoch=100)
    return [float(schedule(round(100 * epoch))) for epoch in epochs]


@pytest.mark.parametrize("path", CONFIG_FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_path_and_a_name_give_one_config_under_any_recipe(path):
    changes_the_network = path.stem in ("dropout", "batchensemble", "mimo", "sngp")
    others = () if changes_the_network else ("resnet", "imagenet", "finetune")
    for recipe in ("", "wrn", "small", *others):
        config = freeze(calib_jax.get_config(f"{path}:{recipe}"))
        assert config == freeze(calib_jax.get_config(f"{path.parent.name}/{path.stem}:{recipe}"))
        assert config.data.name == path.parent.name
        assert isinstance(build_method(config.method.to_dict()), calib_jax.Method)


@pytest.mark.parametrize(
    ("name", "batch", "peak", "drops"),
    [
        ("cifar10/dropout", 512, 0.2, [60, 120, 160, 200]),
        ("cifar10/batchensemble", 128, 0.1, [100, 200, 225, 250]),
        ("cifar100/mimo", 128, 0.1, [100, 200, 225, 250]),
        ("cifar10/sngp", 256, 0.16, [75, 150, 200, 250]),
        ("cifar100/sngp", 256, 0.08, [75, 150, 200, 250]),
    ],
)
def test_uncertainty_baselines_recipes(name, batch, peak, drops):
    config = calib_jax.get_config(name)
    assert (config.batch_size, config.num_epochs) == (batch, drops[-1])
    assert config.optimizer.weight_decay == 6e-4
    expected = [peak * 0.2**count for count in range(4)]
    assert rates(name, [1, *drops[:-1]]) == pytest.approx(expected)
    assert rates(name, [epoch - 0.01 for epoch in drops]) == pytest.approx(expected)


def test_the_wrn_recipe():
    config = calib_jax.get_config("cifar100/autolabel")
    assert (config.num_epochs, config.batch_size, config.model.name) == (200, 512, "wide_resnet")
    assert (config.optimizer.weight_decay, config.optimizer.nesterov) == (4e-4, True)
    assert (config.data.crop_padding, config.data.validation_size) == (2, 5000)
    expected = [0.2, 0.4, 0.4, 0.08, 0.016, 0.0032]
    assert rates("cifar100/autolabel", [0.49, 1, 59.99, 60, 120, 160]) == pytest.approx(expected)
    assert rates("cifar10/mit", [5.99, 6], num_epochs="20") == pytest.approx([0.4, 0.08])


def test_the_resnet_recipe():
    config = calib_jax.get_config("cifar10/mit:l,resnet")
    assert (config.num_epochs, config.batch_size, config.model.name) == (350, 128, "resnet18")
    assert (config.optimizer.weight_decay, config.optimizer.nesterov) == (1e-4, False)
    assert (config.evaluation.last_epochs, config.evaluation.temperature_objective) == (10, "ece")
    expected = [0.1, 0.1, 0.01, 0.001]
    assert rates("cifar10/mit:resnet", [0, 149.99, 150, 250]) == pytest.approx(expected)


def test_the_imagenet_recipe():
    config = calib_jax.get_config("imagenet/autolabel")
    assert (config.num_epochs, config.batch_size, config.model.name) == (90, 4096, "resnet50")
    assert (config.optimizer.weight_decay, config.optimizer.decay_norm_layers) == (2e-4, False)
    assert (config.data.image_size, config.data.min_crop_area) == ([224], 0.08)
    assert (config.data.validation_size, config.method.augmentation.severity) == (0.02, 1)
    expected = [0.8, 1.6, 0.16, 0.016, 0.0016]
    assert rates("imagenet/mixup", [2.49, 29.99, 30, 60, 80]) == pytest.approx(expected)


def test_the_resnet_recipe_on_svhn_and_tiny_imagenet():
    svhn, tiny = (calib_jax.get_config(f"{name}/mit") for name in ("svhn", "tiny_imagenet"))
    assert (svhn.data.crop_padding, svhn.data.flip, svhn.data.validation_size) == (0, False, 5000)
    assert (tiny.num_epochs, tiny.batch_size, tiny.data.crop_padding) == (200, 64, 8)
    assert rates("tiny_imagenet/mit", [99.99, 100, 150]) == pytest.approx([1e-2, 1e-3, 1e-4])


def test_decay_can_spare_the_norm_layers():
    params = {"conv": {"kernel": 1.0}, "norm": {"scale": 1.0, "bias": 1.0}, "dense": {"bias": 1.0}}
    optimizer = optimizers.sgd(lambda step: 1.0, weight_decay=0.5, decay_norm_layers=False)
    updates, _ = optimizer.update(optax.tree.zeros_like(params), optimizer.init(params), params)
    assert updates == {
        "conv": {"kernel": -0.5},
        "norm": {"scale": 0, "bias": 0},
        "dense": {"bias": -0.5},
    }


def test_the_cosine_runs_from_the_warm_up_to_zero():
    peak = calib_jax.get_config("quickstart/mit").optimizer.learning_rate
    values = rates("quickstart/mit", [1, 6, 11], num_epochs="11")
    assert values == pytest.approx([peak, peak / 2, 0], abs=1e-7)


@pytest.mark.parametrize(
    ("name", "step_size"),
    [
        ("cifar10/autolabel", 0.01),
        ("cifar100/autolabel", 0.02),
        ("cifar10/autolabel:mixup", 0.005),
        ("cifar100/autolabel: ResNet, mixup", 0.008),
    ],
)
def test_autolabel_takes_the_papers_step_sizes(name, step_size):
    assert calib_jax.get_config(name).method.step_size == step_size


def test_sgd_decay_goes_through_the_momentum():
    optimizer = optimizers.sgd(lambda step: 0.1, momentum=0.9, weight_decay=0.5)
    weight = np.float32(2)
    state = optimizer.init(weight)
    for _ in range(2):
        updates, state = optimizer.update(np.float32(1), state, weight)
        weight = optax.apply_updates(weight, updates)
    assert weight == pytest.approx(1.8 - 0.1 * (0.9 * 2 + 1 + 0.5 * 1.8))


def test_overrides_take_lists_none_and_fractions():
    texts = {
        "schedule.decay_fractions": "0.5,0.75",
        "schedule.warmup_epochs": ".5",
        "data.validation_size": "none",
        "data.flip": "TRUE",
        "model.width": "8",
    }
    config = freeze(override(calib_jax.get_config("quickstart/mit"), texts))
    values = dict(flatten(config.to_dict()))
    assert [values[key] for key in texts] == [[0.5, 0.75], 0.5, None, True, 8]


def test_a_new_name_drops_only_the_old_factorys_keys():
    texts = {"method.most": "0.3", "method.name": "user_code:annealed_smoothing"}
    config = override(calib_jax.get_config("quickstart/mit"), texts)
    assert config["method"] == {"name": "user_code:annealed_smoothing", "most": 0.3}


def test_a_new_name_inherits_no_key_that_means_something_else():
    def renamed(name, section, factory):
        return override(calib_jax.get_config(name), {f"{section}.name": factory})[section]

    assert renamed("quickstart/augmix:jsd", "method", "mmce") == {"name": "mmce"}
    assert renamed("quickstart/augmix:jsd", "method", "autolabel")["augmentation"]["width"] == 3
    assert renamed("quickstart/mit:l", "method", "mit")["every_stage"] is False
    adam = renamed("quickstart/mit", "optimizer", "optax:adamw")
    assert adam.pop("backbone_rate_factor") == 1
    assert adam == {"name": "optax:adamw", "learning_rate": 0.05, "weight_decay": 5e-4}


def test_a_users_config_file_needs_only_the_keys_it_changes(tmp_path):
    (tmp_path / "mine.py").write_text("def get_config():\n    return {'seed': 3}\n")
    config = freeze(calib_jax.get_config(tmp_path / "mine.py"))
    assert (config.seed, config.method.to_dict()) == (3, {"name": "erm"})
    with pytest.raises(InputError, match="takes no words"):
        calib_jax.get_config(f"{tmp_path}/mine.py:small")
