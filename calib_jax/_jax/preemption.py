"""Turns SIGTERM or Ctrl-C on any host into a stop at one point on all of them."""

import contextlib
import itertools
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self

import jax
from jax.experimental import multihost_utils

from calib_jax.errors import Stopped

# JAX's agreement needs consecutive numbers for as long as the process lives.
_POLLS = itertools.count()
_SIGNALS = [signal.SIGINT, signal.SIGTERM]


class StopRequest:
    """Listens inside its `with` block. Every host must poll at the same points of the program."""

    def __init__(self) -> None:
        self.agreed = False
        self._signal: int | None = None
        self._held = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # Among hosts, JAX's own handler takes SIGTERM and tells the others.
            ours = [signal.SIGINT] if jax.distributed.is_initialized() else _SIGNALS
            self._handlers = {number: signal.signal(number, self._receive) for number in ours}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def poll(self) -> bool:
        if jax.distributed.is_initialized():
            self.agreed |= multihost_utils.reached_preemption_sync_point(next(_POLLS))
        else:
            self.agreed = self._signal is not None
        return self.agreed

    def raise_if_agreed(self) -> None:
        if self.agreed and not self._held:
            raise Stopped(self._signal or signal.SIGTERM)

    def check(self) -> None:
        self.poll()
        self.raise_if_agreed()

    @contextlib.contextmanager
    def held(self, hold: bool) -> Iterator[None]:
        """Puts off any stop until after the block."""
        self._held = hold
        try:
            yield
        finally:
            self._held = False

    def _receive(self, number: int, frame: object) -> None:
        if self._signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self._signal = number
        if jax.distributed.is_initialized():
            os.kill(os.getpid(), signal.SIGTERM)
        if number == signal.SIGINT:
            # Not print, which may be what this handler interrupted.
            os.write(2, b"\nSaving. Press Ctrl-C again to stop at once.\n")
