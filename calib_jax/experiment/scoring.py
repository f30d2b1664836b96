"""Predicts a run's held-out splits, and turns the predictions into its results and report."""

from collections.abc import Iterable, Mapping
from typing import Any

import flax.linen as nn
import numpy as np
from jax.sharding import Mesh

from calib_jax.data.sources import DeviceEvaluationSource
from calib_jax.errors import InputError
from calib_jax.evaluation import scores
from calib_jax.evaluation.passes import Pass
from calib_jax.experiment.building import Splits
from calib_jax.experiment.schema import Config
from calib_jax.models.calling import Variables
from calib_jax.reports import text
from calib_jax.runs import files
from calib_jax.runs.directory import HELD_OUT_SPLITS, Record, RunDirectory
from calib_jax.runs.predictions import Predictions


class HeldOut:
    """The splits that are never trained on, on the devices."""

    def __init__(self, config: Config, model: nn.Module, splits: Splits, mesh: Mesh):
        self._splits, self._data = splits, config["dataset"]
        self._batch_size = config["evaluation"]["batch_size"]
        self._logits = Pass(model, mesh)
        self.sources = {
            name: DeviceEvaluationSource(splits[name], len(self._data["class_names"]), mesh)
            for name in HELD_OUT_SPLITS
            if name in splits
        }

    def predict(self, variables: Variables, names: Iterable[str]) -> dict[str, Predictions]:
        """Predictions for those of the named splits that the run has."""
        return {
            name: Predictions(
                logits=self._logits(variables, self.sources[name].batches(self._batch_size)),
                labels=self._splits[name].labels,
                ids=self._splits[name].ids,
                class_names=tuple(self._data["class_names"]),
                fingerprint=self._data["fingerprints"][name],
            )
            for name in names
            if name in self.sources
        }


def score_run(run: RunDirectory, config: Config, final: Mapping[str, Predictions]) -> Record:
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


def publish(run: RunDirectory, results: Record) -> dict[str, Any]:
    """Writes the report, then results.json, which marks the run as finished."""
    from calib_jax.reports.run_page import write_report

    write_report(run, results)
    run.write_results(results)
    print(f"\n{text.results_table(results)}\nReport: {run.report}", flush=True)
    return {"format_version": files.FORMAT_VERSION, **results}
