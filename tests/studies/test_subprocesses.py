"""Functions in processes of their own, as a sweep's runs are."""

import os
import signal
import sys
import time
from functools import partial

import pytest

from calib_jax.errors import InputError, Stopped
from calib_jax.studies.subprocesses import Subprocesses

pytestmark = pytest.mark.slow


def meet(folder, mine, other):
    """Ends only if the other process is running too."""
    print(f"{mine} begins", flush=True)
    (folder / mine).touch()
    deadline = time.monotonic() + 60
    while not (folder / other).exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    print(f"{mine} ends", flush=True)
    print(f"{mine} warns", file=sys.stderr)
    return os.sched_getaffinity(0)


def refuse():
    raise InputError("No such data.")


def interrupt_and_save(folder, name):
    def save(number, frame):
        (folder / f"{name} saved").touch()
        raise Stopped(number)

    signal.signal(signal.SIGTERM, save)
    meet(folder, name, "b" if name == "a" else "a")
    if name == "a":
        os.kill(os.getppid(), signal.SIGINT)
    time.sleep(60)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux assigns cores.")
def test_processes_side_by_side_share_the_cores_and_keep_their_lines_apart(tmp_path, capsys):
    cores = os.sched_getaffinity(0)
    with Subprocesses(int, 2) as processes:
        processes.start("a", partial(meet, tmp_path, "a", "b"))
        processes.start("b", partial(meet, tmp_path, "b", "a"))
        assert not processes.has_room
        first, second = (processes.wait()[1].value for _ in range(2))
    assert len(first) == len(second) == max(1, len(cores) // 2)
    assert len(cores) == 1 or first.isdisjoint(second)
    assert os.sched_getaffinity(0) == cores
    shown = capsys.readouterr()
    for name in "ab":
        assert f"--- {name} ---\n{name} begins\n{name} ends\n" in shown.out
        assert f"--- {name} ---\n{name} warns\n" in shown.err


def test_each_failure_has_its_own_cause():
    with Subprocesses(int, 2) as processes:
        processes.start("refused", refuse)
        processes.start("killed", partial(signal.raise_signal, signal.SIGKILL))
        outcomes = dict(processes.wait() for _ in range(2))
    assert outcomes["refused"].cause == "No such data."
    assert "status -9" in outcomes["killed"].cause and "parallel=1" in outcomes["killed"].cause


@pytest.mark.skipif(sys.platform != "linux", reason="`meet` asks for its cores.")
def test_a_signal_lets_every_process_save_before_it_stops_the_caller(tmp_path):
    with Subprocesses(int, 2) as processes:
        for name in "ab":
            processes.start(name, partial(interrupt_and_save, tmp_path, name))
        with pytest.raises(Stopped):
            processes.wait()
        assert len(list(tmp_path.glob("* saved"))) == 2 and not processes.has_room
