"""Turns a run's predictions into its results and its report."""

from collections.abc import Mapping

import numpy as np

from calib_jax import _files
from calib_jax.errors import InputError
from calib_jax.evaluation import scores
from calib_jax.experiment import extras
from calib_jax.experiment.held_out import HeldOut
from calib_jax.experiment.schema import Config
from calib_jax.models.calling import Variables
from calib_jax.reports import text
from calib_jax.runs.directory import Record, RunDirectory
from calib_jax.runs.predictions import Predictions


def finish(
    run: RunDirectory,
    config: Config,
    held_out: HeldOut,
    variables: Variables,
    predictions: Mapping[str, Predictions],
    known: Record,
) -> Record:
    """Adds every evaluation that the config asks for to the `known` results, and publishes them."""
    results = known | _score_last_epochs(run, config, predictions)
    keys = config["evaluation"]
    if keys["attack_eps"] or keys["mixup_inference"] != "off":
        _publish(run, config, results)  # so that stopping a long attack leaves a finished run
        temperature = results.get("temperature")
        results |= extras.score_attacks(config, held_out, variables, predictions, temperature)
        results |= extras.score_mixup_inference(config, held_out, variables)
    _publish(run, config, results)
    print(f"\n{text.results_table(results)}\nReport: {run.report}", flush=True)
    return {"format_version": _files.FORMAT_VERSION, **results}


def _score_last_epochs(
    run: RunDirectory, config: Config, final: Mapping[str, Predictions]
) -> Record:
    """The final epoch's scores, and the means over the last epochs if the config asks for them."""
    keys = config["evaluation"]
    settings = {key: keys[key] for key in ("num_bins", "threshold", "temperature_objective")}
    results: Record = scores.score_splits(final, **settings)
    by_epoch = [results]
    for epoch in earlier_kept_epochs(config):
        predictions = run.read_predictions(epoch)
        if predictions.keys() != final.keys():
            raise InputError(
                f"evaluation.last_epochs is {keys['last_epochs']}, but the run kept no "
                f"predictions of epoch {epoch}. Lower it."
            )
        by_epoch.append(scores.score_splits(predictions, **settings))
    if keys["last_epochs"] > 1:
        for key in [key for key in results if key.startswith("test/")]:
            mean = float(np.mean([scored[key] for scored in by_epoch]))
            is_count = key.endswith("/num_examples")
            results[key.replace("test/", "test_last_epochs/")] = results[key] if is_count else mean
    return results


def earlier_kept_epochs(config: Config) -> range:
    """The epochs before the final one whose predictions are kept."""
    final = config["num_epochs"]
    return range(max(1, final + 1 - config["evaluation"]["last_epochs"]), final)


def _publish(run: RunDirectory, config: Config, results: Record) -> None:
    """results.json goes last, because it marks the run as finished."""
    from calib_jax.reports.run_page import write_report

    run.write_config(config)
    write_report(run, results)
    run.write_results(results)
