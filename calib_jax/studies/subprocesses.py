"""Runs functions in processes of their own, one at a time or side by side."""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing import connection
from pathlib import Path
from typing import Any, NamedTuple, Self

from calib_jax._utils import tracebacks
from calib_jax._utils.text import notify, say
from calib_jax.errors import DivergenceError, InputError, Stopped


class Outcome(NamedTuple):
    """What a function returned, or the `cause` of its failure."""

    value: Any = None
    cause: str | None = None


class _Child(NamedTuple):
    name: str
    process: Any
    outcomes: connection.Connection
    logs: list[Path]  # of standard output and standard error, if they are held back


class Subprocesses:
    """Up to `count` processes, which each call `set_up` first. Use it in a `with` block.

    Several processes get equal shares of the cores. What each prints is held back until it ends, so
    that their lines don't mix. SIGINT and SIGTERM stop them all, and `wait` then raises `Stopped`.
    """

    def __init__(self, set_up: Callable[[], None], count: int = 1):
        self._set_up, self._count = set_up, count
        self._children: dict[int, _Child] = {}  # by the number of their share
        self._signals: list[int] = []

    def __enter__(self) -> Self:
        self._logs = tempfile.TemporaryDirectory()
        self._handlers = {x: signal.signal(x, self._stop) for x in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *error: object) -> None:
        for child in self._children.values():
            child.process.terminate()
        for child in self._children.values():
            child.process.join()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._logs.cleanup()

    @property
    def running(self) -> list[str]:
        return [child.name for child in self._children.values()]

    @property
    def has_room(self) -> bool:
        return len(self._children) < self._count and not self._signals

    def start(self, name: str, function: Callable[[], Any]) -> None:
        share = min(set(range(self._count)) - self._children.keys())
        logs = [Path(self._logs.name, f"{share}.{x}") for x in ("out", "err") if self._count > 1]
        for log in logs:
            log.write_bytes(b"")
        context = multiprocessing.get_context("spawn")
        outcomes, sender = context.Pipe(duplex=False)
        process = context.Process(target=_attempt, args=(self._set_up, function, sender, logs))
        with _on_a_share_of_the_cores(share, self._count):
            process.start()
        sender.close()
        self._children[share] = _Child(name, process, outcomes, logs)
        if self._signals:  # it came too early to reach this process
            process.terminate()

    def wait(self) -> tuple[str, Outcome]:
        """The name and the outcome of the next process to end."""
        if not self._children:
            raise Stopped(self._signals[0])
        shares = {child.process.sentinel: share for share, child in self._children.items()}
        child = self._children.pop(shares[connection.wait(shares)[0]])
        child.process.join()
        for log, show in zip(child.logs, (say, notify), strict=False):
            if lines := log.read_text(errors="backslashreplace").splitlines():
                for line in [f"--- {child.name} ---", *lines]:
                    show(line)
        if self._signals:
            return self.wait()
        with contextlib.suppress(EOFError):
            if child.outcomes.poll():
                return child.name, child.outcomes.recv()
        status = child.process.exitcode
        cause = f"Its process ended with status {status}. With -9, memory may have run out"
        remedy = ", so try `parallel=1`." if self._count > 1 else "."
        return child.name, Outcome(cause=cause + remedy)

    def _stop(self, number: int, frame: Any) -> None:
        self._signals.append(number)
        for child in self._children.values():
            child.process.terminate()


@contextlib.contextmanager
def _on_a_share_of_the_cores(share: int, count: int) -> Iterator[None]:
    """A process that starts within the block inherits the share, and sizes its threads by it."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = sorted(os.sched_getaffinity(0))
    size = max(1, len(cores) // count)
    os.sched_setaffinity(0, cores[share * size % len(cores) :][:size])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _attempt(
    set_up: Callable[[], None],
    function: Callable[[], Any],
    outcomes: connection.Connection,
    logs: list[Path],
) -> None:
    def stop_with_the_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_the_parent, daemon=True).start()
    for descriptor, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY), descriptor)
    try:
        set_up()
        outcomes.send(Outcome(function()))
        return
    except KeyboardInterrupt:
        cause = "A signal stopped it."
    except (InputError, DivergenceError, OSError) as error:
        tracebacks.print_if_from_user_code(error)
        cause = str(error)
    except Exception as error:
        traceback.print_exc()
        cause = f"{type(error).__name__}: {tracebacks.summary(error)}"
    with contextlib.suppress(BrokenPipeError):
        outcomes.send(Outcome(cause=cause[:2000]))  # short enough never to wait for the reader
    sys.exit(1)
