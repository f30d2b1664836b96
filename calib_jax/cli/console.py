"""Shows the library's messages and errors on a terminal, with flags in place of its keywords."""

import contextlib
import logging
import re
import shlex
import signal
import sys
import traceback
from collections.abc import Callable, Collection, Iterator

from calib_jax._utils import tracebacks
from calib_jax._utils.text import LOGGER, printable
from calib_jax.cli import hosts
from calib_jax.errors import (
    DivergenceError,
    ImageTooLargeError,
    InputError,
    Stopped,
    UnreadableImageError,
    what_to_install,
)

# The library writes a keyword as `name` or `name='value'`, and a config key as `config.KEY=VALUE`.
_KEYWORD = r"`(config\.[\w.]+|\w+)(?:=(?:'([^`]*)'|([^`]*)))?`"
# A user's text, as `repr` quotes it. It is matched too, so that no keyword is found inside it.
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""


class Console(logging.Handler):
    """Prints progress on standard output, and warnings on standard error."""

    def __init__(self, flag_names: Collection[str]):
        super().__init__()
        self._flag_names = flag_names

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            self.show(f"warning: {printable(message)}", is_error=True)
        else:
            self.show(message, is_error=getattr(record, "is_notice", False))

    def show(self, text: str, *, is_error: bool = False) -> None:
        """The text may quote a file name or a class name that holds terminal escapes."""
        file = sys.stderr if is_error else sys.stdout
        tqdm = sys.modules.get("tqdm")  # a line must not run into a progress bar
        lines = map(printable, self.with_flags(text).split("\n"))
        with tqdm.tqdm.external_write_mode(file) if tqdm else contextlib.nullcontext():
            print(*lines, sep="\n", file=file, flush=True)

    def with_flags(self, text: str) -> str:
        def as_flag(match: re.Match[str]) -> str:
            name, value = match[1] or "", shlex.quote(match[2]) if match[2] else match[3]
            if name.startswith("config."):
                return f"--{name}={value}" if value else f"--{name}"
            if name not in self._flag_names:
                return match[0]
            return f"--{name}" if value in (None, "True") else f"--{name}={value}"

        return re.sub(f"{_KEYWORD}|{_QUOTED}", as_flag, text)

    def attach(self, level: int = logging.INFO, *, propagate: bool = False) -> None:
        """With `propagate`, the root logger's handlers get the library's messages too."""
        LOGGER.setLevel(level)
        LOGGER.propagate, LOGGER.handlers = propagate, [self]

    @contextlib.contextmanager
    def attached(self, level: int = logging.INFO, *, propagate: bool = False) -> Iterator[None]:
        """As `attach`, until the block ends."""
        before = LOGGER.level, LOGGER.propagate, LOGGER.handlers
        self.attach(level, propagate=propagate)
        try:
            yield
        finally:
            LOGGER.setLevel(before[0])
            LOGGER.propagate, LOGGER.handlers = before[1:]

    def exit_status(self, command: Callable[[], int | None]) -> int:
        """Runs a command, and turns a failure that is no bug into one message and a status."""
        try:
            return command() or 0
        except KeyboardInterrupt as stop:
            self.show("Interrupted.", is_error=True)
            status = 128 + (stop.signal_number if isinstance(stop, Stopped) else signal.SIGINT)
        except Exception as error:
            message, status = self._explained(error)
            self.show(f"error: {message}", is_error=True)
        if hosts.have_joined():
            hosts.leave(status)
        return status

    def _explained(self, error: Exception) -> tuple[str, int]:
        if isinstance(error, InputError | DivergenceError | OSError):
            tracebacks.print_if_from_user_code(error)
            return f"{error}{self._remedy(error)}", 2 if isinstance(error, InputError) else 1
        if isinstance(error, ModuleNotFoundError) and not tracebacks.is_from_user_code(error):
            return what_to_install(error), 2
        if tracebacks.is_out_of_device_memory(error):
            return tracebacks.summary(error), 1
        if not hosts.have_joined():
            raise error
        traceback.print_exception(error)
        return (
            "This host has stopped. If a connection closed, look for the cause on another host. "
            "Run the same command again to resume.",
            1,
        )

    def _remedy(self, error: Exception) -> str:
        section = "" if "skip_unreadable" in self._flag_names else "config.data."
        skip = f"add `{section}skip_unreadable=True`"
        if isinstance(error, ImageTooLargeError):
            return f" Raise the limit with `{section}max_image_pixels=N`, or {skip}."
        return f" Fix or remove it, or {skip}." if isinstance(error, UnreadableImageError) else ""
