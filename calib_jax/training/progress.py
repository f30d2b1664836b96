"""Shows how far a run has come: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from typing import Self

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, num_steps: int):
        self._num_steps, self._step = num_steps, 0
        self._started = self._last_line = time.monotonic()
        # The mean rate since the start, so that the work between epochs counts in the time left.
        self._bar = tqdm(total=num_steps, unit="step", smoothing=0, leave=False, disable=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()

    def advance(self) -> None:
        self._step += 1
        if self._step == 1:  # leave compilation out of the estimate
            self._started = time.monotonic()
            self._bar.reset()
        self._bar.update()
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self.write(f"  step {self._step}/{self._num_steps}")

    def write(self, line: str) -> None:
        self._last_line = time.monotonic()
        if self._bar.disable and 1 < self._step < self._num_steps:
            pace = (self._last_line - self._started) / (self._step - 1)
            line += f"  ({tqdm.format_interval(pace * (self._num_steps - self._step))} left)"
        tqdm.write(line, file=sys.stdout)
        sys.stdout.flush()
