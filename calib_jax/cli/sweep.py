"""Run a study: its variants, in each setting, with each seed."""

import argparse
import functools
import sys

from absl.flags import BooleanParser

from calib_jax._utils import checks
from calib_jax._utils.text import printable
from calib_jax.cli import process, training_flags
from calib_jax.cli.console import Console


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", metavar="STUDY", help="Run this study: a file, or a name such as quickstart.")
    add(
        "--output_dir",
        required=True,
        help="Store the runs in this folder. Finished runs are kept, and the rest are resumed.",
    )
    add("--data_dir", help=training_flags.DATA_DIR_HELP)
    add(
        "--download_data",
        nargs="?",
        const=True,
        type=BooleanParser().parse,
        metavar="BOOL",
        help=training_flags.DOWNLOAD_HELP,
    )
    add("--dry_run", action="store_true", help="Print each run's command, and run nothing.")
    add("--index", type=int, metavar="N", help="Run only the Nth run, counted from 0.")
    add(
        "--parallel",
        type=int,
        metavar="N",
        help="Train N runs side by side. By default small networks on a CPU get a core each.",
    )
    add(
        "--num_seeds",
        type=int,
        metavar="N",
        help="Run N seeds: the study's own first, and then the numbers that follow them.",
    )
    add(
        "--merge_figures",
        metavar="FILE",
        help="Skip the runs whose results are in this file, which `table --save_figures` wrote.",
    )
    parser.epilog = training_flags.OVERRIDES_HELP


def run(flags: argparse.Namespace, others: list[str], console: Console) -> int:
    overrides = training_flags.config_overrides(others, known_flags=list(vars(flags)))
    if flags.parallel is not None:
        checks.integer("--parallel", flags.parallel, at_least=1)
    process.set_up()

    from calib_jax._utils import storage
    from calib_jax.studies import claims, formats, page, plans, study_results, summary, sweeps

    plan = plans.plan(flags.study, overrides, flags.num_seeds).with_the_runs_defaults(
        storage.absolute(flags.output_dir)
    )
    saved = flags.merge_figures
    runs = study_results.still_to_run(plan, saved) if saved else plan.runs
    if flags.index is not None:
        checks.integer("--index", flags.index, at_least=0, below=len(runs))
        runs = [runs[flags.index]]
    set_up = functools.partial(_set_up_subprocess, list(vars(flags)))
    sweep = sweeps.Sweep(plan, flags.output_dir, flags.data_dir, bool(flags.download_data), set_up)
    if flags.dry_run:
        for command in sweep.commands(runs):  # piped commands must stay exact, to be runnable
            print(printable(command) if sys.stdout.isatty() else command)
        return 0
    failed = sweep.run(runs, flags.parallel)
    if flags.index is None:
        own = study_results.read(flags.output_dir, for_verdicts=True, columns_from=saved)
        results = study_results.merged(own, saved) if saved else own
        console.show("\n" + formats.render(summary.summarize(results), "terminal"))
        if results.study.claims:
            console.show(formats.render_verdicts(claims.verdicts(results), "terminal"))
        console.show(f"Report: {page.write_report(flags.output_dir, own)}")
    for folder, cause in failed.items():
        console.show(f"error: {folder} failed: {cause}", is_error=True)
    return 1 if failed else 0


def _set_up_subprocess(flag_names: list[str]) -> None:
    Console(flag_names).attach()
    process.set_up()
