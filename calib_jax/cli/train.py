"""Train a classifier from a config, or score a finished run."""

import argparse
import itertools
import re
import time
from pathlib import Path
from typing import Any

from calib_jax.cli import foreign_flags, hosts, process
from calib_jax.errors import InputError


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false, got {text!r}")
    return text.lower() in ("true", "1")


_SWITCH: dict[str, Any] = {"nargs": "?", "const": True, "type": _boolean, "metavar": "BOOL"}


def configure(parser: argparse.ArgumentParser, default_config: str | None = None) -> None:
    default = f" (default: {default_config})" if default_config else ""
    parser.add_argument(
        "--config",
        help="Use this config: a file, or a name such as quickstart/autolabel. Words after a colon "
        f"choose a variant and a recipe{default}.",
    )
    parser.add_argument(
        "--output_dir", help="Store the run in this folder (default: a new one under runs/)."
    )
    configure_data(parser)
    parser.add_argument(
        "--eval_only",
        **_SWITCH,
        help="Evaluate the finished run in --output_dir instead of training.",
    )
    hosts.configure(parser)
    parser.set_defaults(run=run, default_config=default_config)


def configure_data(parser: argparse.ArgumentParser) -> None:
    """Adds the data flags that `train` and `sweep` have in common."""
    parser.add_argument(
        "--data_dir",
        help="Read the data from this folder, manifest or .npz (default: where TFDS keeps its "
        "data).",
    )
    parser.add_argument("--download_data", **_SWITCH, help="Download missing data into --data_dir.")
    parser.epilog = "--config.KEY=VALUE sets any key, as in --config.optimizer.learning_rate=0.05."
    parser.set_defaults(
        skip_flag="--config.data.skip_unreadable=True", pixels_flag="--config.data.max_image_pixels"
    )


def run(flags: argparse.Namespace, others: list[str]) -> None:
    overrides = config_overrides(others)
    name = flags.config or (None if flags.eval_only else flags.default_config)
    if flags.eval_only and not flags.output_dir:
        raise InputError("--eval_only needs the --output_dir of a finished run.")
    if not flags.eval_only and not name:
        raise InputError("--config is missing. Try --config=quickstart/autolabel.")
    process.set_up(several_hosts=hosts.are_requested(flags))
    hosts.join(flags)

    from calib_jax import _hosts, experiment
    from calib_jax.experiment.configuring import freeze_stored, override
    from calib_jax.runs.directory import RunDirectory

    if name:
        base = experiment.get_config(name)
    else:
        with _hosts.together():
            base = freeze_stored(RunDirectory(flags.output_dir).read_config())
    config = override(base, overrides)
    data = {"data_dir": flags.data_dir, "download_data": bool(flags.download_data)}
    if flags.eval_only:
        experiment.evaluate_run(flags.output_dir, config, **data)
    else:
        experiment.train(config, flags.output_dir or _new_folder(str(name)), **data)


def config_overrides(words: list[str]) -> dict[str, str]:
    """Returns the value of each `--config.KEY=VALUE` or `--config.KEY VALUE` as text, by key."""
    overrides = {}
    words = list(words)
    while words:
        word = words.pop(0)
        if not word.startswith("--"):
            advice = f"Did you mean --{word.lstrip('-')}?" if "=" in word else "See --help."
            raise InputError(f"Unexpected argument {word!r}: flags begin with --. {advice}")
        name, equals, value = word.removeprefix("--").partition("=")
        if not equals:
            value = words.pop(0) if words and not words[0].startswith("--") else "True"
        if name.startswith("config."):
            overrides[name.removeprefix("config.")] = value
        else:
            foreign_flags.ignore_or_refuse(name, value)
    return overrides


def _new_folder(config_name: str) -> Path:
    location, _, words = config_name.partition(":")
    parts = [Path(location).parent.name, Path(location).stem, words, time.strftime("%Y%m%d-%H%M%S")]
    stem = re.sub(r"\W+", "-", "-".join(parts)).strip("-")
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())
