"""Launches real training processes, on loopback."""

import os
import socket
import subprocess
import sys
import time

from helpers import ROOT, TINY, as_flags

COMMAND = "import sys; from calib_jax.cli import main; sys.exit(main())"
# Otherwise gloo listens on the address of the machine's name.
GLOO_ON_LOOPBACK = """
import functools
from jaxlib import _jax
make = _jax.make_gloo_tcp_collectives
_jax.make_gloo_tcp_collectives = functools.partial(make, hostname="127.0.0.1")
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Launch:
    """`calib-jax train`, or another `command`, on simulated devices, with its output in a file."""

    def __init__(self, log, flags, *, devices=1, prelude="", environment=(), command="train"):
        self.log = log
        variables = {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": str(ROOT / "tests")}
        variables["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # compiling is most of the time
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [sys.executable, "-c", f"{prelude}\n{COMMAND}", command, *map(str, flags)],
                env={**os.environ, **variables, **dict(environment)},
                stdout=file,
                stderr=subprocess.STDOUT,
            )

    @property
    def output(self):
        return self.log.read_text()

    def wait_until(self, condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.002)

    def ends_with(self, status, seconds=240):
        try:
            assert self.process.wait(seconds) == status, self.output
        finally:
            self.process.kill()
        return self.output


def run_flags(family, folder, **changes):
    return [
        f"--config=quickstart/{family}",
        f"--output_dir={folder}",
        *as_flags({**TINY, **changes}),
    ]


def launch_hosts(tmp_path, flags, second_flags=(), devices=2, environment=(), command="train"):
    """Two processes of one run."""
    shared = [f"--coordinator_address=127.0.0.1:{free_port()}", "--num_processes=2", *flags]
    return [
        Launch(
            tmp_path / f"host{index}.log",
            [*shared, f"--process_id={index}", *own],
            devices=devices,
            prelude=GLOO_ON_LOOPBACK,
            environment=environment,
            command=command,
        )
        for index, own in enumerate([(), second_flags])
    ]
