"""Shows how far a run has come: a bar on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from calib_jax._jax import multihost

_SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, num_steps: int, first_step: int):
        self._steps, self._taken = range(first_step, num_steps), 0
        self._started = self._last_line = time.monotonic()
        # The mean rate since the start, so that the work between epochs counts in the time left.
        self._bar = multihost.progress_bar(total=len(self._steps), unit="step", smoothing=0)

    def close(self) -> None:
        self._bar.close()

    def advance(self) -> None:
        self._taken += 1
        if self._taken == 1:  # leave compilation out of the estimate
            self._started = time.monotonic()
            self._bar.reset()
        self._bar.update()
        if self._bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self.write(f"  step {self._steps.start + self._taken}/{self._steps.stop}")

    def write(self, line: str) -> None:
        self._last_line, left = time.monotonic(), len(self._steps) - self._taken
        if self._bar.disable and self._taken > 1 and left:
            pace = (self._last_line - self._started) / (self._taken - 1)
            line += f"  ({tqdm.format_interval(pace * left)} left)"
        multihost.say(line)


def epoch_line(record: Mapping[str, Any], num_epochs: int) -> str:
    line = f"epoch {record['epoch']:>{len(str(num_epochs))}}/{num_epochs}"
    line += f"  loss {record['train/loss']:.4f}"
    if "validation/accuracy" in record:
        line += f"  validation accuracy {record['validation/accuracy']:6.2%}"
        line += f"  ECE {record['validation/ece']:6.2%}"
    return f"{line}  {record['seconds']:.1f} s"
