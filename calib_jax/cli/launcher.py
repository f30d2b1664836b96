"""The absl flags and the steps of a training program: a launcher, or `calib-jax train`."""

import itertools
import logging
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags
from absl import logging as absl_logging
from absl.logging import converter

from calib_jax.cli import hosts, process, training_flags
from calib_jax.cli.console import Console
from calib_jax.errors import InputError, what_to_install

if TYPE_CHECKING:
    from ml_collections import ConfigDict

__all__ = ["define_flags", "parse_flags", "run"]

FLAGS = flags.FLAGS
_HELP_FLAGS = {"-h", "-?", "-help", "--help", "--helpshort"}


def define_flags(default_config: str | None = None) -> None:
    """Adds `--config`, `--output_dir` and the other training flags to absl's `FLAGS`.

    Args:
      default_config: the config to use if `--config` is not given, such as "cifar10/mixup".
    """
    if FLAGS.get_flags_for_module(__name__):  # a process may launch several runs
        FLAGS.set_default("config", default_config)
        return
    flags.DEFINE_string(
        "config",
        default_config,
        "Use this config: a file, or a name such as quickstart/autolabel. Words after a colon "
        f"choose a variant and a recipe. {training_flags.OVERRIDES_HELP}",
    )
    flags.DEFINE_string(
        "output_dir", None, "Store the run in this folder. The default is a new one under runs/."
    )
    flags.DEFINE_string("data_dir", None, training_flags.DATA_DIR_HELP)
    flags.DEFINE_bool("download_data", False, training_flags.DOWNLOAD_HELP)
    flags.DEFINE_bool(
        "eval_only", False, "Evaluate the finished run in --output_dir instead of training."
    )
    flags.DEFINE_bool(
        "distributed",
        False,
        "Detect the hosts of a TPU pod, SLURM job or Open MPI job (up to version 4). Run the same "
        "command on each.",
    )
    flags.DEFINE_string("coordinator_address", None, "Connect to process 0 at this HOST:PORT.")
    flags.DEFINE_integer("num_processes", None, "Set the total number of processes.")
    flags.DEFINE_integer("process_id", None, "Set this process's index, counted from 0.")
    flags.DEFINE_list("local_device_ids", None, "Use only these GPUs in this process, as in 0,1.")
    flags.DEFINE_integer(
        "coordinator_timeout", 300, "Wait this many seconds for all processes to connect."
    )


def parse_flags(argv: Sequence[str], description: str | None = None) -> list[str]:
    """Parses absl's, JAX's and the program's flags. Give it to `absl.app.run` as `flags_parser`.

    A mistake ends the program with one message and status 2.

    Args:
      argv: the program's name and its arguments.
      description: the text at the top of `--help`. The default is the main module's docstring.

    Returns:
      The program's name, and the arguments that are left for `run`, such as `--config.KEY=VALUE`.
    """
    try:
        words = FLAGS.read_flags_from_files(list(argv[1:]))
        if _HELP_FLAGS.intersection(words):
            description = description or sys.modules["__main__"].__doc__ or ""
            sections = [description.strip(), FLAGS.module_help(__name__), FLAGS.main_module_help()]
            footer = "\n--helpfull also lists absl's and JAX's flags."
            print(*filter(None, sections), footer, sep="\n")
            sys.exit(0)
        if any(re.match(r"--?((no)?jax|helpfull|helpxml)", word) for word in words):
            _define_jax_flags()
        remaining = FLAGS([argv[0], *words], known_only=True)
    except (flags.Error, ValueError) as error:
        Console(()).show(f"error: {error}", is_error=True)
        sys.exit(2)
    except ModuleNotFoundError as error:
        Console(()).show(f"error: {what_to_install(error)}", is_error=True)
        sys.exit(2)
    except SystemExit as stop:  # absl ends --helpfull with status 1
        raise SystemExit(0) from stop
    # absl would raise the default to INFO, at which Orbax logs every step of every save.
    FLAGS["verbosity"].using_default_value = False
    return remaining


def run(argv: Sequence[str], adjust: Callable[["ConfigDict"], None] | None = None) -> int:
    """Trains the config that the flags describe, or with `--eval_only` scores a finished run.

    Args:
      argv: what `parse_flags` returned, which `absl.app.run` passes to `main`.
      adjust: a function that changes the config in place, as from flags of your own. It is called
        after `--config.KEY=VALUE` has been applied.

    Returns:
      The exit status: 0 on success, 2 for invalid input, 1 for another failure, or 128 plus the
        signal's number after an interruption.
    """
    return exit_status(lambda: _train_or_evaluate(argv[1:], adjust))


def exit_status(command: Callable[[], None]) -> int:
    """Runs a command with the logging that absl's flags ask for."""
    console = Console([flag.name for flag in FLAGS.get_flags_for_module(__name__)])
    level = logging.INFO
    if FLAGS["verbosity"].present:
        level = converter.absl_to_standard(FLAGS.verbosity)
    if FLAGS.log_dir:
        Path(FLAGS.log_dir).mkdir(parents=True, exist_ok=True)
        absl_logging.get_absl_handler().use_absl_log_file()
    is_logged = bool(FLAGS.log_dir or FLAGS.logtostderr or FLAGS.alsologtostderr)
    with console.attached(level, propagate=is_logged):
        return console.exit_status(command)


def _train_or_evaluate(words: Sequence[str], adjust: Callable[["ConfigDict"], None] | None) -> None:
    overrides = training_flags.config_overrides(words, known_flags=list(FLAGS))
    # A finished run has a config of its own, so a launcher's default doesn't apply to it.
    name = None if FLAGS.eval_only and not FLAGS["config"].present else FLAGS.config
    if FLAGS.eval_only and not FLAGS.output_dir:
        raise InputError("--eval_only needs the --output_dir of a finished run.")
    if not (FLAGS.eval_only or name):
        raise InputError("--config is missing. Try --config=quickstart/autolabel.")
    start_jax()

    from ml_collections import ConfigDict

    from calib_jax import experiment
    from calib_jax.experiment.configuration import override, stored_config

    base = experiment.get_config(name) if name else stored_config(FLAGS.output_dir)
    config: Any = override(base, overrides)
    if adjust:
        adjust(config := ConfigDict(config, type_safe=False))
    data = {"data_dir": FLAGS.data_dir, "download_data": FLAGS.download_data}
    if FLAGS.eval_only:
        experiment.evaluate_run(FLAGS.output_dir, config, **data)
    else:
        experiment.train(config, FLAGS.output_dir or new_folder(str(name)), **data)


def start_jax() -> None:
    process.set_up(several_hosts=hosts.are_requested(FLAGS))
    _apply_jax_flags()
    hosts.join(FLAGS)


def _define_jax_flags() -> None:
    """Only on demand, so that `--help` and a typo don't wait for JAX to load."""
    process.tune_allocator()

    import jax

    if "jax_debug_nans" not in FLAGS:
        jax.config.config_with_absl()


def _apply_jax_flags() -> None:
    """They outrank what `process.set_up` chose."""
    import jax

    for name in jax.config.values:
        if name in FLAGS and FLAGS[name].present:
            jax.config.update(name, FLAGS[name].value)


def new_folder(config_name: str) -> Path:
    location, _, words = config_name.partition(":")
    parts = [Path(location).parent.name, Path(location).stem, words, time.strftime("%Y%m%d-%H%M%S")]
    stem = re.sub(r"\W+", "-", "-".join(parts)).strip("-")
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())
