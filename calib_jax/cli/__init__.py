"""The `calib-jax` command and the launchers. Nothing heavy is imported until a command runs."""

import argparse
import shlex
import sys
from collections.abc import Callable, Sequence

from calib_jax.cli import apply, compare, evaluate, export, monitor, predict, report, sweep, table
from calib_jax.cli.console import Console

__all__ = ["launch", "main"]

_TRAIN = "Train a classifier from a config, or score a finished run."
_SCORE = "Make a run from other runs, an ONNX file or a function, without training."
_COMMANDS = {
    "predict": predict,
    "export": export,
    "evaluate": evaluate,
    "compare": compare,
    "apply": apply,
    "monitor": monitor,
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
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["train"]:
        return launch(None, _TRAIN, words[1:])
    if words[:1] == ["score"]:
        from calib_jax.cli import score

        return _with_absl(score.run, None, score.__doc__, words[1:])
    parser = argparse.ArgumentParser(
        prog="calib-jax", description="Train image classifiers whose confidence can be trusted."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("train", help=_TRAIN)
    commands.add_parser("score", help=_SCORE)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.configure(command)
        command.set_defaults(run=module.run)
    flags, others = parser.parse_known_args(words)
    flags.command_line = shlex.join([parser.prog, *words])
    console = Console(vars(flags))
    with console.attached():
        return console.exit_status(lambda: flags.run(flags, others, console))


def launch(
    default_config: str | None, description: str | None, argv: Sequence[str] | None = None
) -> int:
    """Runs `calib-jax train` with a default config, and then puts absl's flags back as they were.

    Args:
      default_config: the config to use if `--config` is not given, such as "cifar10/mixup".
      description: the text at the top of `--help`.
      argv: the arguments after the program's name. The default is `sys.argv[1:]`.

    Returns:
      The exit status, as for `main`.
    """
    from calib_jax.cli import launcher

    return _with_absl(launcher.run, default_config, description, argv)


def _with_absl(
    run: Callable[[Sequence[str]], int],
    default_config: str | None,
    description: str | None,
    argv: Sequence[str] | None,
) -> int:
    from absl import app
    from absl.testing import flagsaver

    from calib_jax.cli import launcher

    launcher.define_flags(default_config)
    before, statuses = flagsaver.save_flag_values(), []
    try:
        app.run(
            lambda remaining: statuses.append(run(remaining)),
            [sys.argv[0], *(sys.argv[1:] if argv is None else argv)],
            flags_parser=lambda words: launcher.parse_flags(words, description),
        )
    except SystemExit:  # as `app.run` always ends
        if not statuses:
            raise
    finally:  # libraries that were imported meanwhile keep the flags that they defined
        flagsaver.restore_flag_values(flagsaver.save_flag_values() | before)
    return statuses[0]
