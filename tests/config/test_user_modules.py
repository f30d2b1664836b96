"""Users' code, named in configs, and the mistakes in it that are refused."""

import sys

import pytest
import user_code
from helpers import SMALL, as_flags, small_config

import calib_jax
from calib_jax.cli import main
from calib_jax.config import user_modules
from calib_jax.errors import InputError


@pytest.mark.parametrize(
    ("code", "key", "error"),
    [
        ("import not_installed", "method.name", ModuleNotFoundError),
        ("def f():\n    return int('x')", "method.name", ValueError),
        ("def f(learning_rate):\n    return {}['x']", "schedule.name", KeyError),
        ("def f():\n    return open('nowhere')", "data.name", None),
    ],
)
def test_an_error_in_a_users_code_shows_its_traceback(
    code, key, error, tmp_path, monkeypatch, capsys
):
    (tmp_path / "broken.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "broken", raising=False)
    command = ["train", "--config=quickstart/mit", f"--output_dir={tmp_path}/run"]
    command += as_flags({**SMALL, key: "broken:f"})
    if error:
        with pytest.raises(error) as caught:
            main(command)
        assert caught.traceback[-1].path == tmp_path / "broken.py"
    else:
        assert main(command) == 1 and 'broken.py", line 2, in f' in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"evaluation.metrics": "top_2"}, "must name your code as module:function"),
        ({"evaluation.metrics": "calib_jax.metrics:ece"}, "test/ece, and that name is taken"),
        ({"evaluation.metrics": "user_code:dimming"}, r"must take \(probs, labels\)"),
        ({"evaluation.custom": "user_code:dimming"}, "must return an Evaluation"),
        ({"on_epoch": "user_code:nothing"}, "user_code has no 'nothing'"),
        ({"data.name": "user_code:dimming", "data.cout": 3}, "Unknown config key 'data.cout'"),
        ({"schedule.rate": 3}, "Unknown config key 'schedule.rate'"),
        ({"model.name": "user_code:Remembering"}, "'memory' collection"),
        (
            {
                "method.name": "user_code:scaled",
                "optimizer": {"name": "optax.contrib:schedule_free_adamw"},
            },
            "keeps its own copy of the weights",
        ),
    ],
)
def test_a_mistake_is_refused_before_training(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        calib_jax.train(small_config(**changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_running_mean_in_a_models_own_collection_still_trains(tmp_path, capsys):
    model = user_code.Remembering(10, writes_rows=False)
    calib_jax.train(
        small_config(num_epochs=1, on_epoch="user_code:print_epoch"), tmp_path, model=model
    )
    assert calib_jax.load(tmp_path, model=model).variables["memory"]["seen"].max() > 0
    assert "Epoch 1 was reported." in capsys.readouterr().out


def test_another_environments_packages_are_not_the_users_code(tmp_path, monkeypatch):
    (packages := tmp_path / "other/site-packages").mkdir(parents=True)
    (packages / "borrowed_library.py").write_text("value = 1")
    (tmp_path / "borrower.py").write_text("from borrowed_library import value")
    for folder in (packages, tmp_path):
        monkeypatch.syspath_prepend(folder)
    (files,) = user_modules.fingerprints(["borrower:value"]).values()
    assert list(files) == [str(tmp_path / "borrower.py")]
