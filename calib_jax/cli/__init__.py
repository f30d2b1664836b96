"""The `calib-jax` command and the launchers. Nothing heavy is imported until a command runs."""

import argparse
import sys
from collections.abc import Sequence

from calib_jax.cli import compare, evaluate, train
from calib_jax.errors import DivergenceError, InputError

__all__ = ["launch", "main"]

_COMMANDS = {"train": train, "evaluate": evaluate, "compare": compare}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `calib-jax`, and returns its exit status."""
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
    """Runs `calib-jax train` as a launcher under baselines/, and returns its exit status."""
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
        flags.run(flags, others)
    except (InputError, DivergenceError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0
