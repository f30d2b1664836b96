"""A run's results on its clean held-out splits: the temperature, metrics and uncertainties."""

from collections.abc import Mapping

import numpy as np

from calib_jax._jax import multihost
from calib_jax._utils.storage import Json
from calib_jax.data.dataset import SAMPLE_SIZE
from calib_jax.data.run_data import RunData
from calib_jax.errors import InputError
from calib_jax.evaluation.contract import Evaluation, TrainedModel
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.models.forward_pass import Variables
from calib_jax.predictions.record import Predictions
from calib_jax.runs.files import HELD_OUT_SPLITS, RunFiles
from calib_jax.runs.scoring import BIASES, Scorer, prefixed
from calib_jax.runs.stored_run import StoredRun

NAME = "splits"
# Fractions of the logits' spread. Accelerators multiply in less than float32 by default.
_TOLERANCE_IN_FULL_PRECISION, _TOLERANCE = 0.001, 0.1


@multihost.first_host_only
def score(
    scorer: Scorer, final: Mapping[str, Predictions], run: RunFiles, earlier_epochs: range | None
) -> Json:
    """The final epoch's results and, unless `earlier_epochs` is None, their means with those."""
    results: Json = scorer.score_splits(final)
    if earlier_epochs is None:
        return results
    by_epoch = [
        scorer.score_splits({split: run.load_predictions(split, epoch) for split in final})
        for epoch in earlier_epochs
    ] + [results]
    means: Json = {
        key.removeprefix("test/"): np.mean([scores[key] for scores in by_epoch], axis=0).tolist()
        for key in results
        if key.startswith("test/")
    }
    if means:
        means["num_examples"] = results["test/num_examples"]
    if "temperature" in results:
        results["temperature_last_epochs"] = [scores["temperature"] for scores in by_epoch]
    if BIASES in results:
        results[f"{BIASES}_last_epochs"] = [scores[BIASES] for scores in by_epoch]
    return results | prefixed("test_last_epochs", means)


def plan_uncertainty(data: RunData, *, has_members: bool) -> list[Evaluation]:
    """`has_members` is whether a prediction averages an ensemble or dropout samples."""
    if not has_members or "test" not in data.splits:
        return []

    def means(trained: TrainedModel) -> Json:
        measures = trained.test_uncertainties
        return {f"test/{name}": values.mean(dtype=float) for name, values in measures.items()}

    return [Evaluation(name="uncertainty", run=means, uses_calibration=False)]


def require_unchanged_files(held_out: HeldOut, variables: Variables, run: StoredRun) -> None:
    """A run with no full fingerprints is checked by whether its files still give its logits."""
    if run.dataset.full_fingerprints or not held_out.data.has_files:
        return
    platforms = {run.devices["platform"], held_out.data.mesh.devices.flat[0].platform}
    is_exact = platforms == {"cpu"} and run.config["dtype"] == "float32"
    tolerance = _TOLERANCE_IN_FULL_PRECISION if is_exact else _TOLERANCE
    large = [split for split in HELD_OUT_SPLITS if run.dataset.sizes.get(split, 0) > SAMPLE_SIZE]
    fresh = held_out.without_dropout().predict(variables, large)

    @multihost.first_host_only
    def compare(split: str) -> None:
        saved = run.load_predictions(split)
        if saved.full_fingerprint:  # scoring with other dropout samples has replaced them
            count = int(saved.full_fingerprint != fresh[split].full_fingerprint)
        else:
            change = abs(fresh[split].logits - saved.logits).max(axis=1)
            count = int(np.sum(change > tolerance * np.ptp(saved.logits, axis=1).mean() + 1e-3))
        if count:
            raise InputError(
                f"This data is not what the run in {run.path} was scored on: at least {count:,} of "
                f"its {split} images no longer give the logits that it saved. Give the `data_dir` "
                "that it used."
            )

    for split in large:
        compare(split)
