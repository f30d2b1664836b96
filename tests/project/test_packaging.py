"""The package as users install it, away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, TINY


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_trains_by_name(source, tmp_path):
    def run(*command, **options):
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    copy, site = tmp_path / "copy", tmp_path / "site"
    for name in ("calib_jax", "configs"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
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
    flags = [f"--config.{key}={value}" for key, value in {**TINY, "num_epochs": 1}.items()]
    run(site / "bin/calib-jax", "train", "--config=quickstart/autolabel", *flags, **away)
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 1
    assert (site / "calib_jax/data/fashion_mnist/LICENSE").exists()
