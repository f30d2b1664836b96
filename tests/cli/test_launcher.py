"""The launchers are absl programs, and `calib-jax train` takes the same flags."""

import json
import logging
import subprocess
import sys

import pytest
from helpers import ROOT, TINY, as_flags, examples

from calib_jax import experiment
from calib_jax.cli import launch, main
from calib_jax.cli.console import Console

LAUNCHER = ROOT / "baselines/cifar/mit.py"
# Runs a launcher with training replaced, and prints what training would have been given.
WITHOUT_TRAINING = """
import json, logging, runpy, sys
import jax
from calib_jax import experiment

def train(config, output_dir, **data):
    logging.getLogger("calib_jax").info("Progress.")
    logging.getLogger("other").info("Another library.")
    seen = {"method": dict(config["method"]), "seed": config["seed"], **data}
    print(json.dumps(seen | {"debug_nans": jax.config.jax_debug_nans}))

experiment.train, sys.argv = train, sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def launched(script, *flags):
    command = [sys.executable, "-c", WITHOUT_TRAINING, script, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]), done


@pytest.fixture
def trained(monkeypatch):
    """What each call of `train` was given."""
    calls = []

    def train(config, output_dir, **data):
        logging.getLogger("calib_jax").info("Progress.")
        calls.append({"config": config, "output_dir": output_dir, **data})

    monkeypatch.setattr(experiment, "train", train)
    return calls


def test_a_launcher_takes_absls_and_jaxs_flags(tmp_path):
    flagfile = tmp_path / "flags.txt"
    flagfile.write_text("# A comment\n--download_data\n--config.seed=7\n--jax_debug_nans\n")
    seen, done = launched(
        LAUNCHER,
        *(f"--flagfile={flagfile}", "--nodownload_data", "--undefok=xm_id", "--xm_id=3"),
        *("--verbosity=0", "--alsologtostderr", f"--log_dir={tmp_path}/logs"),
    )
    assert (seen["seed"], seen["download_data"], seen["debug_nans"]) == (7, False, True)
    log = next(tmp_path.glob("logs/*.log.*")).read_text()
    for text in (log, done.stderr):
        assert "] Progress." in text and "] Another library." in text


def test_the_manuals_launcher_has_a_flag_of_its_own(tmp_path):
    (tmp_path / "mine.py").write_text(next(x for x in examples("docs/configs.md") if "absl" in x))
    seen, done = launched(tmp_path / "mine.py", "--alpha=0.4")
    assert (seen["method"]["concentration"], seen["debug_nans"]) == (0.4, False)
    assert done.stdout.startswith("Progress.\n") and done.stderr == ""
    shown = subprocess.check_output([sys.executable, tmp_path / "mine.py", "--help"], text=True)
    assert "--alpha" in shown and "--output_dir" in shown


def test_helpfull_lists_every_modules_flags():
    shown = subprocess.check_output([sys.executable, LAUNCHER, "--helpfull"], text=True)
    for flag in ("--output_dir", "--[no]jax_debug_nans", "--verbosity", "--flagfile"):
        assert flag in shown


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--outptu_dir=x", "Did you mean 'output_dir'"),
        ("--num_processes=two", "--num_processes=two"),
        ("--nodownload_data=1", "does not take an argument"),
        ("--flagfile=nowhere.txt", "nowhere.txt"),
    ],
)
def test_a_launchers_typo_gets_one_message_and_status_2(flag, message):
    done = subprocess.run([sys.executable, LAUNCHER, flag], capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and message in line


def test_the_command_takes_the_same_flags_and_forgets_them(trained, tmp_path, capsys):
    (tmp_path / "flags.txt").write_text("--config=quickstart/mit\n--download_data\n")
    lists = ["--config.schedule.decay_fractions=0.5,0.75", "--config.keep_best=None"]
    flags = [f"--flagfile={tmp_path}/flags.txt", "--output_dir=first", "--verbosity=-1", *lists]
    assert main(["train", *flags]) == 0 and capsys.readouterr().out == ""
    assert launch("quickstart/mixup", "Mixup.", as_flags(TINY)) == 0
    assert capsys.readouterr().out == "Progress.\n"
    first, second = trained
    assert first["download_data"] and not second["download_data"]
    assert list(first["config"]["schedule"]["decay_fractions"]) == [0.5, 0.75]
    assert second["config"]["method"]["name"] == "mixup" and second["output_dir"] != "first"


def test_a_terminal_shows_flags_for_keywords():
    text = "Give `kind='logits'`, `split`, `per_class=True` or `config.seed=N`, not `pip install`."
    assert Console(["kind", "split", "per_class"]).with_flags(f"{text} `other`") == (
        "Give --kind=logits, --split, --per_class or --config.seed=N, not `pip install`. `other`"
    )
