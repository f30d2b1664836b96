"""The package as users install it, away from the checkout."""

import ast
import json
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, ROOT, TINY, as_flags, simulated

LIGHT_REQUIREMENTS = ROOT / "requirements/audit.txt"


def run(*command, status=0, **options):
    """Returns what the command printed: its output if it should succeed, and else its errors."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def copy_sources(copy):
    """Building writes beside the sources, so it gets a copy of them."""
    for name in ("calib_jax", "configs"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_trains_by_name(source, tmp_path):
    copy, site = copy_sources(tmp_path / "copy"), tmp_path / "site"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", cwd=copy)  # by way of the sdist
        (requirement,) = copy.glob("dist/*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
            run(*git, *arguments, cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, requirement)

    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    where = "import calib_jax.configs as c; print(c.__file__)"
    assert run(sys.executable, "-c", where, **away).startswith(str(site))
    flags = as_flags({**TINY, "num_epochs": 1})
    run(site / "bin/calib-jax", "train", "--config=quickstart/autolabel", *flags, **away)
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 1
    assert (site / "calib_jax/data/fashion_mnist/LICENSE").exists()


def test_the_light_install_has_the_bounds_of_the_full_one():
    (full,) = (
        ast.literal_eval(node.value)
        for node in ast.walk(ast.parse((ROOT / "setup.py").read_text()))
        if isinstance(node, ast.keyword) and node.arg == "install_requires"
    )
    light = {line for line in LIGHT_REQUIREMENTS.read_text().splitlines() if line[:1] != "#"}
    assert light and light < set(full)


@pytest.fixture(scope="module")
def light_install(tmp_path_factory):
    """A new environment, installed as the manual says, from the index that pip is set up for."""
    folder = tmp_path_factory.mktemp("light")
    run(sys.executable, "-m", "venv", folder / "venv")
    pip = [folder / "venv/bin/pip", "install", "--constraint", ROOT / "constraints.txt"]
    environment = {name: x for name, x in os.environ.items() if name != "PYTHONPATH"}
    run(*pip, "--requirement", LIGHT_REQUIREMENTS, env=environment)
    run(*pip, "--no-deps", ".", cwd=copy_sources(folder / "copy"), env=environment)
    shutil.rmtree(folder / "copy")
    return folder / "venv"


@pytest.fixture
def light(light_install, tmp_path, monkeypatch):
    """Runs a command of the light install, in a folder with predictions, a run and a launcher."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    shutil.copytree(FIXTURES / "format_1/run", "run")
    shutil.copy(ROOT / "baselines/cifar/mixup.py", "launcher.py")
    for name, seed, sharpen in [("test", 0, 2), ("other", 0, 1), ("validation", 1, 2)]:
        probs, labels = simulated(seed, 500, 3, sharpen)
        table = pd.DataFrame(probs).add_prefix("prob_").assign(label=labels)
        table.to_csv(f"{name}.csv", index=False)
    table.to_excel("table.xlsx", index=False)
    table.to_parquet("table.parquet")

    def run_command(command, status=0):
        program, *words = shlex.split(command)
        return run(light_install / "bin" / program, *words, status=status)

    return run_command


@pytest.mark.slow
def test_the_light_install_is_under_500_mb(light_install):
    files = [path for path in light_install.rglob("*") if not path.is_dir()]
    assert sum(path.lstat().st_size for path in files) < 500e6


@pytest.mark.slow
def test_the_light_install_evaluates_compares_and_applies(light, tmp_path):
    for source in ("test.csv", "table.xlsx"):
        assert json.loads(light(f"calib-jax evaluate {source} --json"))["num_examples"] == 500
    fit = "--validation validation.csv --calibrator auto --save_calibrator calibrator.json"
    light(f"calib-jax evaluate test.csv {fit} --report file.html --plot plot.png")
    light("calib-jax evaluate run --report run.html")
    light("calib-jax compare test.csv other.csv --report comparison.html")
    for page in ("file.html", "run.html", "comparison.html"):
        assert "data:image/svg+xml" in (tmp_path / page).read_text()
    light("calib-jax apply calibrator.json test.csv --output calibrated.csv")
    raw, calibrated = (pd.read_csv(name) for name in ("test.csv", "calibrated.csv"))
    assert np.all(calibrated["confidence"] < raw.filter(like="prob_").max(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "status", "remedy"),
    [
        ("calib-jax train --config=quickstart/autolabel", 2, "pip install ."),
        ("calib-jax train --config=quickstart/autolabel --jax_debug_nans", 2, "pip install ."),
        ("calib-jax predict run image.png", 2, "pip install ."),
        ("calib-jax export run --output_dir exported", 2, "pip install ."),
        ("calib-jax sweep quickstart --output_dir study", 2, "pip install ."),
        ("python launcher.py", 2, "pip install ."),
        ("python -c 'import calib_jax; calib_jax.train'", 1, "pip install ."),
        ("calib-jax evaluate table.parquet", 2, "pip install pyarrow"),
    ],
)
def test_the_light_install_says_what_else_to_install(light, command, status, remedy):
    errors = light(command, status).splitlines()
    assert f"Run `{remedy}`" in errors[-1]
    assert len(errors) == 1 or status == 1  # a command shows no traceback
