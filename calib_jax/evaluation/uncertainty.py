"""The mean, over the test set, of each measure of uncertainty that the classifier gives."""

import dataclasses

from calib_jax._utils.storage import Json
from calib_jax.config.sections import Config
from calib_jax.data.run_data import RunData
from calib_jax.evaluation.contract import Evaluation, EvaluationKeys, TrainedModel


@dataclasses.dataclass(frozen=True, kw_only=True)
class Keys(EvaluationKeys):
    def plan(self, config: Config, data: RunData) -> list[Evaluation]:
        is_plain = config.inference.samples == 1 and not config.uncertainty.name
        if is_plain or "test" not in data.splits:
            return []
        return [Evaluation(name="uncertainty", run=_means, uses_calibration=False)]


def _means(trained: TrainedModel) -> Json:
    measures = trained.test_uncertainties
    return {f"test/{name}": values.mean(dtype=float) for name, values in measures.items()}
