"""Joins several processes into one run, as the flags ask, and ends such a process."""

import ipaddress
import os
import sys
import threading
from typing import TYPE_CHECKING, NoReturn

from calib_jax._utils import checks
from calib_jax.errors import InputError

if TYPE_CHECKING:
    from absl.flags import FlagValues

HEARTBEAT_SECONDS = 30  # a host that is silent for this long ends the others
_SHUTDOWN_SECONDS = 5
_MANUAL_FLAGS = ("coordinator_address", "num_processes", "process_id")


def are_requested(flags: "FlagValues") -> bool:
    return flags.distributed or any(getattr(flags, name) is not None for name in _MANUAL_FLAGS)


def join(flags: "FlagValues") -> None:
    """Starts `jax.distributed`, if a flag asks for it."""
    given = {name: getattr(flags, name) for name in _MANUAL_FLAGS}
    if not are_requested(flags):
        if flags.local_device_ids:
            raise InputError("--local_device_ids needs --distributed or --coordinator_address.")
        return
    _check(flags)
    device_ids = _device_ids(flags.local_device_ids)

    import jax

    # On a time-out JAX aborts with a stack trace, so our own timer fires first.
    seconds, where = flags.coordinator_timeout, flags.coordinator_address or "the detected address"
    watchdog = threading.Timer(seconds, _exit_on_timeout, [seconds, where])
    watchdog.daemon = True
    watchdog.start()
    try:
        jax.distributed.initialize(
            **given,
            local_device_ids=device_ids,
            cluster_detection_method=None if flags.distributed else "deactivate",
            initialization_timeout=seconds + 10,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
            coordinator_bind_address=where if _is_loopback(where) else None,
        )
    except (ValueError, RuntimeError) as error:
        if not flags.distributed:
            raise
        raise InputError(
            "--distributed could not join a TPU pod, a SLURM job or a job of Open MPI up to "
            f"version 4 ({error}). Give --coordinator_address, --num_processes and --process_id."
        ) from error
    finally:
        watchdog.cancel()


def have_joined() -> bool:
    return "jax" in sys.modules and bool(sys.modules["jax"].distributed.is_initialized())


def leave(status: int) -> NoReturn:
    """Ends this process now. An ordinary exit would wait minutes for hosts that are still busy."""
    import jax

    sys.stdout.flush()
    sys.stderr.flush()
    # Hosts that fail together leave together, so that each has printed its message.
    shutdown_thread = threading.Thread(target=jax.distributed.shutdown, daemon=True)
    shutdown_thread.start()
    shutdown_thread.join(_SHUTDOWN_SECONDS)
    os._exit(status)


def _check(flags: "FlagValues") -> None:
    if not flags.distributed and (
        missing := [x for x in _MANUAL_FLAGS if getattr(flags, x) is None]
    ):
        raise InputError(f"--{missing[0]} is missing. Give it, or add --distributed to detect it.")
    checks.integer("--coordinator_timeout", flags.coordinator_timeout, at_least=1)
    if flags.num_processes is not None:
        checks.integer("--num_processes", flags.num_processes, at_least=1)
        checks.integer("--process_id", flags.process_id or 0, at_least=0, below=flags.num_processes)
    host, _, port = (flags.coordinator_address or "host:1").rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(
            f"--coordinator_address must be HOST:PORT, got {flags.coordinator_address!r}."
        )


def _exit_on_timeout(seconds: int, where: str) -> None:
    print(
        f"error: The processes didn't all meet at the coordinator, {where}, within {seconds} s. "
        "Check that every one was started, and that each can reach process 0 there. "
        "--coordinator_timeout waits longer.",
        file=sys.stderr,
        flush=True,
    )
    os._exit(1)


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _device_ids(words: list[str] | None) -> list[int] | None:
    if not words:
        # JAX would pick the task's rank on its node, but a task with one GPU sees it as device 0.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        return [0] if visible and "," not in visible else None
    if not all(word.isdecimal() for word in words):
        raise InputError(
            f"--local_device_ids must be numbers such as 0,1, got {','.join(words)!r}."
        )
    return [int(word) for word in words]
