"""Test whether two models differ, on the same examples."""

import argparse
from pathlib import Path

from calib_jax.cli import audit_flags
from calib_jax.cli.console import Console


def configure(parser: argparse.ArgumentParser) -> None:
    for name in ("a", "b"):
        parser.add_argument(
            name,
            type=Path,
            metavar=name.upper(),
            help=f"Read model {name.upper()}'s predictions from this file or run directory.",
        )
    audit_flags.configure(parser)


def run(flags: argparse.Namespace, others: list[str], console: Console) -> None:
    options, settings = audit_flags.parse(flags, others)

    from calib_jax.audit import commands

    commands.compare(flags, options, settings)
