"""Runs of two real processes, and runs that are really killed."""

import json
import os
import random
import re
import signal
import time

import numpy as np
import pytest
from helpers import FIXTURES, assert_same_run, history
from processes import Launch, free_port, launch_hosts, run_flags

import calib_jax
from calib_jax.cli.hosts import HEARTBEAT_SECONDS

pytestmark = pytest.mark.slow

TWENTY_STEPS = {"data.train_size": 320, "data.flip": True, "data.crop_padding": 1}
LONG = {"num_epochs": 30, "checkpoint_seconds": None}
EXTRAS = {
    "evaluation.attack_eps": 0.01,
    "evaluation.attack_steps": 1,
    "evaluation.attack_restarts": 1,
    "evaluation.attack_objectives": "margin",
    "evaluation.ood": "quickstart",
    "evaluation.ood_size": 9,
    "evaluation.custom": "user_code:negated",
}


@pytest.mark.parametrize(("family", "streaming"), [("autolabel", True), ("mit", False)])
def test_two_hosts_match_one(family, streaming, tmp_path):
    Launch(
        tmp_path / "log", run_flags(family, tmp_path / "one", **TWENTY_STEPS), devices=4
    ).ends_with(0)
    flags = run_flags(family, tmp_path / "two", **TWENTY_STEPS, **{"data.streaming": streaming})
    first, second = (
        host.ends_with(0)
        for host in launch_hosts(tmp_path, flags, [f"--output_dir={tmp_path}/unused"])
    )
    assert_same_run(tmp_path / "two", tmp_path / "one", atol=1e-5)
    assert history(tmp_path / "two")[-1]["step"] == 20
    assert "of 2 hosts" in first and "epoch" not in second and not (tmp_path / "unused").exists()


def test_two_hosts_on_the_accelerators_path_resume_a_killed_run(tmp_path):
    changes = {**TWENTY_STEPS, "num_epochs": 6, "micro_batch_size": 4, "checkpoint_seconds": 0}
    changes["model.name"] = "user_code:Staged"

    def flags(name, *more):
        return [
            x for x in run_flags("autolabel:mixup", tmp_path / name, **changes) if "width" not in x
        ] + [*more]

    Launch(tmp_path / "log", flags("cpu"), devices=4).ends_with(0)
    forced = {"CALIB_JAX_CODE_PATH": "accelerator"}
    hosts = launch_hosts(
        tmp_path, flags("run", "--config.steps_per_dispatch=3"), environment=forced
    )
    hosts[0].wait_until(lambda: any((tmp_path / "run").glob("checkpoints/*[0-9]")))
    for host in hosts:
        host.process.kill()
        host.ends_with(-signal.SIGKILL)
    others = ["--config.steps_per_dispatch=4", "--config.slices_at_once=1"]
    first, _ = (
        x.ends_with(0) for x in launch_hosts(tmp_path, flags("run", *others), environment=forced)
    )
    assert 0 < int(re.search(r"Resuming from step (\d+)", first)[1]) < 60
    assert_same_run(tmp_path / "run", tmp_path / "cpu", atol=1e-4)


def test_by_default_two_hosts_both_compile_at_every_launch(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    logging = {
        "JAX_DEBUG_LOG_MODULES": "jax._src.compiler",
        "XDG_CACHE_HOME": str(tmp_path / "home"),
    }
    for name in ("first", "second"):
        flags = run_flags("deterministic", tmp_path / name, num_epochs=1)
        for host in launch_hosts(tmp_path, flags, environment=logging):
            output = host.ends_with(0)
            assert "CACHE MISS" in output and "cache hit" not in output.lower()
    assert not (tmp_path / "home/calib_jax/compiled").exists()


def test_a_signal_to_one_host_saves_and_ends_both(tmp_path):
    for host in launch_hosts(tmp_path, run_flags("mixup", tmp_path / "unbroken", **LONG)):
        host.ends_with(0)
    flags = run_flags("mixup", tmp_path / "run", **LONG)
    for number, receiver, statuses in (
        (signal.SIGTERM, 1, (143, 143)),
        (signal.SIGINT, 0, (130, 143)),
    ):
        hosts = launch_hosts(tmp_path, flags)
        hosts[0].wait_until(lambda first=hosts[0]: "\nepoch" in first.output)
        hosts[receiver].process.send_signal(number)
        first, _ = (
            host.ends_with(status, seconds=30) for host, status in zip(hosts, statuses, strict=True)
        )
        step = max(int(path.name) for path in (tmp_path / "run/checkpoints").iterdir())
        assert f"Saved step {step}." in first and step < 240
    first, _ = (host.ends_with(0) for host in launch_hosts(tmp_path, flags))
    assert f"Resuming from step {step}\n" in first
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")

    flags = run_flags("mixup", tmp_path / "run", **LONG, **EXTRAS)
    for host in launch_hosts(tmp_path, [*flags, "--eval_only"]):
        host.ends_with(0)
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert (results["test_pgd_0.01/num_examples"], results["ood/quickstart/num_examples"]) == (
        101,
        9,
    )


def test_a_host_that_dies_ends_the_other(tmp_path):
    first, second = launch_hosts(tmp_path, run_flags("mixup", tmp_path / "run", num_epochs=9999))
    first.wait_until(lambda: "\nepoch" in first.output)
    second.process.kill()
    # Which comes first, the closed connection or the missed heartbeat, depends on the moment.
    messages = {1: "another host", -signal.SIGABRT: "another task died"}
    assert messages[first.process.wait(HEARTBEAT_SECONDS + 15)] in first.output


def test_an_error_on_one_host_ends_the_other(tmp_path):
    flags = run_flags("mixup", tmp_path / "run", **{"evaluation.ood": "cifar10"})
    first, second = launch_hosts(
        tmp_path, [*flags, f"--data_dir={FIXTURES}/tfds"], [f"--data_dir={tmp_path}"]
    )
    assert "cifar10 is not in" in second.ends_with(2)
    assert first.process.wait(HEARTBEAT_SECONDS + 15) != 0


def test_hosts_with_different_configs_are_told_the_keys(tmp_path):
    for host in launch_hosts(tmp_path, run_flags("mixup", tmp_path / "run"), ["--config.seed=1"]):
        assert "another config than host 1: seed (0, not 1)" in host.ends_with(2, seconds=60)
    assert not (tmp_path / "run").exists()


def test_two_hosts_score_a_run_as_one_does(finished_run, tmp_path):
    flags = [finished_run[0], f"--output_dir={tmp_path / 'two'}", "--config.posthoc.name=laplace"]
    for host in launch_hosts(tmp_path, flags, command="score"):
        host.ends_with(0)
    calib_jax.score(finished_run[0], tmp_path / "one", {"posthoc": {"name": "laplace"}})
    two, one = (np.load(tmp_path / x / "predictions/test.npz")["logits"] for x in ("two", "one"))
    np.testing.assert_allclose(two, one, atol=1e-4)


def test_a_coordinator_that_never_answers(tmp_path):
    flags = [
        f"--coordinator_address=127.0.0.1:{free_port()}",
        "--num_processes=2",
        "--process_id=1",
    ]
    launch = Launch(
        tmp_path / "log", [*run_flags("mixup", tmp_path), *flags, "--coordinator_timeout=1"]
    )
    assert "didn't all meet at the coordinator" in launch.ends_with(1, seconds=30)


def test_sigkill_at_random_moments_changes_nothing(tmp_path):
    """NUM_KILLS=10 runs the long form."""
    num_kills, rng = int(os.environ.get("NUM_KILLS", 2)), random.Random(0)
    changes = {**TWENTY_STEPS, "num_epochs": 4 * num_kills, "evaluation.last_epochs": 3}
    Launch(tmp_path / "log", run_flags("autolabel", tmp_path / "unbroken", **changes)).ends_with(0)
    run, inside_a_save = tmp_path / "run", 0
    flags = run_flags("autolabel", run, **changes, checkpoint_seconds=0.3)

    def is_saving():
        return any(run.glob("checkpoints/*.orbax-checkpoint-tmp"))

    for kill in range(num_kills):
        launch = Launch(tmp_path / "log", flags)
        launch.wait_until(lambda launch=launch: "\nepoch" in launch.output)
        time.sleep(rng.uniform(0, 0.4))
        if kill % 2 == 0:
            launch.wait_until(is_saving)
        launch.process.kill()
        launch.ends_with(-signal.SIGKILL)
        inside_a_save += is_saving()
    assert "Resuming from step" in Launch(tmp_path / "log", flags).ends_with(0)
    print(f"{inside_a_save} of {num_kills} kills were inside a save")
    assert inside_a_save
    assert_same_run(run, tmp_path / "unbroken")
    assert len(list((run / "summaries").glob("*tfevents*"))) == len(history(run)) + 1  # results
