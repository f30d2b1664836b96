"""Turns a run's predictions into its results and its report."""

from collections.abc import Mapping, Sequence

import numpy as np

from calib_jax import _files, _hosts
from calib_jax._files import Json
from calib_jax.errors import DivergenceError, InputError
from calib_jax.evaluation import corruption_scores, scores
from calib_jax.experiment.extras.trained import Extra, Trained
from calib_jax.experiment.held_out import HeldOut
from calib_jax.experiment.schema import Config
from calib_jax.models.calling import Variables
from calib_jax.reports import text
from calib_jax.runs.directory import RunDirectory
from calib_jax.runs.predictions import Predictions

_OF_THE_LAST_EPOCHS = ("test_last_epochs/", "temperature_last_epochs")


def finish(
    run: RunDirectory,
    config: Config,
    held_out: HeldOut,
    variables: Variables,
    predictions: Mapping[str, Predictions],
    extras: Sequence[Extra],
    known: Json,
) -> Json:
    """Adds the plain scores and the extras to the `known` results, and publishes them."""
    if not all(np.isfinite(p.logits.max(axis=1)).all() for p in predictions.values()):
        raise DivergenceError("The trained network's output isn't finite on held-out data.")
    known = {key: x for key, x in known.items() if not key.startswith(_OF_THE_LAST_EPOCHS)}
    results = known | _hosts.on_first(lambda: _score_last_epochs(run, config, predictions))
    trained = Trained(
        held_out=held_out,
        variables=variables,
        predictions=predictions,
        temperature=results.get("temperature"),
        saves_to=run if config["evaluation"]["save_logits"] else None,
    )
    for extra in extras:
        fresh = extra(trained)
        # Older corruption scores go, since a mean must stand beside the sets that made it.
        replaced = set(map(corruption_scores.family, fresh)) - {None}
        results = {k: x for k, x in results.items() if corruption_scores.family(k) not in replaced}
        results |= fresh
    _hosts.on_first(lambda: _publish(run, config, results))
    _hosts.say(f"\n{text.results_text(results)}\nReport: {run.report}")
    return {"format_version": _files.FORMAT_VERSION, **results}


def earlier_kept_epochs(config: Config) -> range:
    """The epochs before the final one whose predictions are kept."""
    final = config["num_epochs"]
    return range(max(1, final + 1 - config["evaluation"]["last_epochs"]), final)


def require_kept_epochs(run: RunDirectory, config: Config, epochs_done: int) -> None:
    for epoch in earlier_kept_epochs(config):
        if epoch <= epochs_done and not run.predictions_file("test", epoch).parent.exists():
            raise InputError(
                f"evaluation.last_epochs is {config['evaluation']['last_epochs']}, but the run "
                f"kept no predictions of epoch {epoch}. Lower it."
            )


def _score_last_epochs(run: RunDirectory, config: Config, final: Mapping[str, Predictions]) -> Json:
    """The final epoch's scores, and the means over the last epochs if the config asks for them."""
    keys = config["evaluation"]
    settings = {key: keys[key] for key in ("num_bins", "threshold", "temperature_objective")}
    results: Json = scores.score_splits(final, **settings)
    by_epoch = [results]
    for epoch in earlier_kept_epochs(config):
        kept = {split: Predictions.load(run.predictions_file(split, epoch)) for split in final}
        by_epoch.append(scores.score_splits(kept, **settings))
    if keys["last_epochs"] > 1:
        if "temperature" in results:
            results["temperature_last_epochs"] = [
                x["temperature"] for x in (*by_epoch[1:], results)
            ]
        for key in [key for key in results if key.startswith("test/")]:
            mean = float(np.mean([scored[key] for scored in by_epoch]))
            is_count = key.endswith("/num_examples")
            results[key.replace("test/", "test_last_epochs/")] = results[key] if is_count else mean
    return results


def _publish(run: RunDirectory, config: Config, results: Json) -> None:
    """results.json goes last, because it marks the run as finished."""
    from calib_jax.reports.run_page import write_report

    run.write_config(config)
    write_report(run, results)
    run.write_results(results)
