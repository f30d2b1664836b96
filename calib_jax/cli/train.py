"""Train a classifier from a config, or score a finished run."""

import argparse
import itertools
import os
import re
import sys
import time
from pathlib import Path

from calib_jax.cli import foreign_flags
from calib_jax.errors import InputError


def configure(parser: argparse.ArgumentParser, default_config: str | None = None) -> None:
    parser.add_argument(
        "--config",
        help="a config file, or a name such as quickstart/autolabel; words after a colon choose a "
        "variant and a recipe" + (f" (default: {default_config})" if default_config else ""),
    )
    parser.add_argument("--output_dir", help="the run directory (default: a new one under runs/)")
    parser.add_argument("--data_dir", help="the folder that holds the data set's files")
    parser.add_argument(
        "--eval_only",
        nargs="?",
        const=True,
        type=_boolean,
        metavar="BOOL",
        help="score the finished run in --output_dir instead of training",
    )
    parser.epilog = "--config.KEY=VALUE sets any key, as in --config.optimizer.learning_rate=0.05"
    parser.set_defaults(run=run, default_config=default_config)


def run(flags: argparse.Namespace, others: list[str]) -> None:
    overrides = _config_overrides(others)
    name = flags.config or (None if flags.eval_only else flags.default_config)
    if flags.eval_only and not flags.output_dir:
        raise InputError("--eval_only needs the --output_dir of a finished run.")
    if not flags.eval_only and not name:
        raise InputError("--config is missing. Try --config=quickstart/autolabel.")
    _set_up_process()

    from calib_jax import experiment
    from calib_jax.experiment.loading import read_config
    from calib_jax.experiment.lookup import override
    from calib_jax.runs.directory import RunDirectory

    base = experiment.get_config(name) if name else read_config(RunDirectory(flags.output_dir))[0]
    config = override(base, overrides)
    if flags.eval_only:
        experiment.evaluate_run(flags.output_dir, config, data_dir=flags.data_dir)
    else:
        experiment.train(
            config, flags.output_dir or _new_folder(str(name)), data_dir=flags.data_dir
        )


def _config_overrides(words: list[str]) -> dict[str, str]:
    """The text of each `--config.KEY=VALUE` or `--config.KEY VALUE`, by key."""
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


def _set_up_process() -> None:
    """Settings for the whole process, which importing the library must leave alone."""
    import jax

    sys.path.append(str(Path.cwd()))  # for a config's module:factory
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "calib_jax"
        jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _new_folder(config_name: str) -> Path:
    location, _, words = config_name.partition(":")
    parts = [Path(location).parent.name, Path(location).stem, words, time.strftime("%Y%m%d-%H%M%S")]
    stem = re.sub(r"\W+", "-", "-".join(parts)).strip("-")
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false, got {text!r}")
    return text.lower() in ("true", "1")
