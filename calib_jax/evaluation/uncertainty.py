"""The mean, over the test set, of each measure of uncertainty that the classifier gives."""

from calib_jax._utils.storage import Json
from calib_jax.data.run_data import RunData
from calib_jax.evaluation.contract import Evaluation, TrainedModel


def plan(data: RunData, *, has_members: bool) -> list[Evaluation]:
    """`has_members` is whether a prediction averages an ensemble or dropout samples."""
    if not has_members or "test" not in data.splits:
        return []
    return [Evaluation(name="uncertainty", run=_means, uses_calibration=False)]


def _means(trained: TrainedModel) -> Json:
    measures = trained.test_uncertainties
    return {f"test/{name}": values.mean(dtype=float) for name, values in measures.items()}
