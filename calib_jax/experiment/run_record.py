"""A run's config.json, which gains warnings and inputs for as long as the run trains."""

from collections.abc import Sequence

from calib_jax._jax import multihost
from calib_jax.config.sections import Config
from calib_jax.experiment import environment
from calib_jax.experiment.provenance import Provenance
from calib_jax.runs.data_record import DataRecord
from calib_jax.runs.stored_run import StoredRun
from calib_jax.training.run_writer import RunWriter


class RunRecord:
    """`stored` is the record of an earlier launch, if any. `warnings` grows as they are given.

    Attributes:
      run: the latest record.
    """

    def __init__(
        self,
        writer: RunWriter,
        config: Config,
        dataset: DataRecord,
        stored: StoredRun | None,
        origins: Provenance,
        warnings: Sequence[str],
    ):
        self._writer, self._origins, self._warnings = writer, origins, warnings
        launch = {"config": config.to_dict(), "dataset": dataset, **environment.describe()}
        if stored:
            self.run = stored.replace(user_code=origins.user_code(stored.user_code), **launch)
        else:
            self.run = StoredRun(
                path=writer.path,
                user_code=origins.user_code(),
                starting_weights=origins.starting_weights(),
                user_inputs=origins.inputs(),
                **launch,
            )

    def update(self) -> None:
        """Stores what has come up, so that it survives a kill. Only the first host does so."""
        if not multihost.is_first():
            return
        latest = self.run.with_warnings(self._warnings)
        if latest.tracks_inputs:
            with multihost.together(False):
                latest = latest.replace(user_inputs=self._origins.inputs(latest.user_inputs))
        if latest != self.run:
            self.run = latest
            self._writer.update(latest)
