"""A run's config.json, which gains warnings and inputs for as long as the run trains."""

from collections.abc import Sequence

from calib_jax._jax import multihost
from calib_jax._utils.storage import Json
from calib_jax.config.sections import Config
from calib_jax.experiment.provenance import Provenance
from calib_jax.runs import environment
from calib_jax.runs.directory import RunDirectory


class RunRecord:
    """`stored` is the file of an earlier launch, or empty. `warnings` grows as they are given."""

    def __init__(
        self,
        run: RunDirectory,
        config: Config,
        dataset: Json,
        stored: Json,
        origins: Provenance,
        warnings: Sequence[str],
    ):
        self._run, self._origins, self._warnings = run, origins, warnings
        self.content = config.to_dict() | environment.describe() | origins.record(stored)
        self.content |= {"dataset": dataset, "warnings": stored.get("warnings", [])}

    def update(self) -> None:
        """Stores what has come up, so that it survives a kill. Only the first host does so."""
        if not multihost.is_first():
            return
        latest = with_warnings(self.content, self._warnings)
        if "user_inputs" in latest:  # what a run of an earlier release began with is unknown
            with multihost.together(False):
                latest["user_inputs"] = self._origins.inputs(latest["user_inputs"])
        if latest != self.content:
            self.content = latest
            self._run.rewrite_config(latest)


def with_warnings(record: Json, warnings: Sequence[str]) -> Json:
    """A run's config.json, with these warnings too. Those about its splits are under `dataset`."""
    known = record["dataset"].get("warnings", [])
    others = dict.fromkeys([*record.get("warnings", []), *warnings])
    return record | {"warnings": [warning for warning in others if warning not in known]}
