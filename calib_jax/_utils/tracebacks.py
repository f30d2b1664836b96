"""Decides how much of an error to show: one line, or the traceback through a user's code."""

import sys
import sysconfig
import traceback
from pathlib import Path

from calib_jax.errors import InputError

_LIBRARY_FOLDERS = [
    Path(__file__).resolve().parents[1],
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")),
]


def is_library(file: Path) -> bool:
    """Whether a resolved path belongs to calib_jax, to Python or to an installed package."""
    # An environment may see others' packages too, as with --system-site-packages or pip --user.
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return is_installed or any(map(file.is_relative_to, _LIBRARY_FOLDERS))


def print_if_from_user_code(error: BaseException) -> None:
    if is_from_user_code(error):
        traceback.print_exception(error, file=sys.stderr)


def is_from_user_code(error: BaseException) -> bool:
    """Whether its traceback passes through any file but ours and the installed libraries'."""
    for frame in traceback.extract_tb(error.__traceback__):
        file = Path(frame.filename).resolve()
        # A config file only passes on our complaint about the words that it was given.
        if isinstance(error, InputError) and frame.name in ("get_config", "get_study"):
            return False
        if file.is_file() and not is_library(file):
            return True
    return False


def is_out_of_device_memory(error: BaseException) -> bool:
    """JAX raises several types for it, which all carry XLA's status."""
    return isinstance(error, RuntimeError | ValueError) and "RESOURCE_EXHAUSTED" in str(error)


def summary(error: BaseException) -> str:
    """The first line of an error's message, and its notes."""
    return " ".join([str(error).strip().partition("\n")[0], *getattr(error, "__notes__", ())])
