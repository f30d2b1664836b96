"""Runs a function in a new process, which passes on signals and stops with its parent."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from calib_jax._utils import tracebacks
from calib_jax.errors import DivergenceError, InputError, Stopped


def call_in_subprocess(*steps: Callable[[], None]) -> str | None:
    """Calls each step in turn. Returns the cause if one fails."""
    context = multiprocessing.get_context("spawn")
    outcomes, sender = context.Pipe(duplex=False)
    child = context.Process(target=_attempt, args=(steps, sender))
    child.start()
    sender.close()
    received = []

    def pass_on(number: int, frame: Any) -> None:
        received.append(number)
        child.terminate()

    before = {x: signal.signal(x, pass_on) for x in (signal.SIGINT, signal.SIGTERM)}
    try:
        child.join()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise Stopped(received[0])
    if child.exitcode == 0:
        return None
    with contextlib.suppress(EOFError):
        if outcomes.poll():
            return outcomes.recv()
    return f"Its process ended with status {child.exitcode}. With -9, memory may have run out."


def _attempt(steps: tuple[Callable[[], None], ...], outcomes: Connection) -> None:
    def stop_with_the_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_the_parent, daemon=True).start()
    try:
        for step in steps:
            step()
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
        outcomes.send(cause[:2000])  # short enough never to wait for the reader
    sys.exit(1)
