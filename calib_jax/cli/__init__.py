"""The `calib-jax` command and the launchers. Nothing heavy is imported until a command runs."""

import argparse
import signal
import sys
import traceback
from collections.abc import Sequence

from calib_jax import _tracebacks
from calib_jax._text import printable
from calib_jax.cli import (
    apply,
    compare,
    evaluate,
    export,
    hosts,
    predict,
    report,
    sweep,
    table,
    train,
)
from calib_jax.errors import (
    DivergenceError,
    ImageTooLargeError,
    InputError,
    Stopped,
    UnreadableImageError,
)

__all__ = ["launch", "main"]

_COMMANDS = {
    "train": train,
    "predict": predict,
    "export": export,
    "evaluate": evaluate,
    "compare": compare,
    "apply": apply,
    "sweep": sweep,
    "table": table,
    "report": report,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the `calib-jax` command.

    Args:
      argv: the arguments after the program's name. The default is `sys.argv[1:]`.

    Returns:
      The exit status: 0 on success, 2 for invalid input, 3 if a result breaks a limit such as
        `--fail_above`, 1 for another failure, or 128 plus the signal's number after an
        interruption. `--help` and usage errors raise `SystemExit`.
    """
    parser = argparse.ArgumentParser(
        prog="calib-jax", description="Train image classifiers whose confidence can be trusted."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        module.configure(
            commands.add_parser(
                name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
            )
        )
    return _run(parser, argv)


def launch(default_config: str, description: str | None, argv: Sequence[str] | None = None) -> int:
    """Runs `calib-jax train` with a default config, as the launchers under baselines/ do.

    Args:
      default_config: the config to use if `--config` is not given, such as "cifar10/mixup".
      description: the text at the top of `--help`, usually the launcher's docstring.
      argv: the arguments after the program's name. The default is `sys.argv[1:]`.

    Returns:
      The exit status, as for `main`.
    """
    parser = argparse.ArgumentParser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    train.configure(parser, default_config)
    return _run(parser, argv)


def _run(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    flags, others = parser.parse_known_args(argv)
    try:
        return flags.run(flags, others) or 0
    except (InputError, DivergenceError, OSError) as error:
        _tracebacks.print_if_from_user_code(error)
        advice = ""
        if isinstance(error, ImageTooLargeError):
            advice = f" Raise the limit with {flags.pixels_flag}=N, or add {flags.skip_flag}."
        elif isinstance(error, UnreadableImageError):
            advice = f" Mend or remove it, or add {flags.skip_flag}."
        # The message may quote a file name or a class name that holds terminal escapes.
        lines = f"error: {error}{advice}".split("\n")
        print(*map(printable, lines), sep="\n", file=sys.stderr)
        status = 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as stop:
        print("Interrupted.", file=sys.stderr)
        status = 128 + (stop.signal_number if isinstance(stop, Stopped) else signal.SIGINT)
    except Exception as error:
        if _tracebacks.is_out_of_device_memory(error):
            message = _tracebacks.summary(error)
        elif hosts.have_joined():
            traceback.print_exc()
            message = (
                "This host has stopped. If a connection closed, look for the cause on another "
                "host. Run the same command again to resume."
            )
        else:
            raise
        print(f"error: {message}", file=sys.stderr)
        status = 1
    if hosts.have_joined():
        hosts.leave(status)
    return status
