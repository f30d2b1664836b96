"""A run's data, ready for the devices. `preparation.prepare_data` makes it."""

import dataclasses

from etils import epath
from jax.sharding import Mesh

from calib_jax._jax import multihost
from calib_jax._utils.storage import Json
from calib_jax.config.sections import DataConfig
from calib_jax.data import sources
from calib_jax.data.dataset import Examples
from calib_jax.data.history import History
from calib_jax.data.order import TrainingOrder
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.data.run_splits import RunSplits
from calib_jax.data.stored import Files, StoredImages
from calib_jax.data.streamed_sources import Stream, StreamedTrainingSource
from calib_jax.errors import InputError
from calib_jax.predictions.tables import table_files
from calib_jax.runs.data_record import DataRecord

MAX_BYTES_ON_A_DEVICE = 2**31  # of one split
_IDENTITY = ("class_names", "input_shape", "sizes", "fingerprints", "full_fingerprints")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunData:
    """Everything that a config's `data` section decides.

    Attributes:
      splits: the non-empty splits by name, as the network takes them. Those that fit on the devices
        are decoded.
      drawn: the same splits, as they are in the data set.
      preprocessing: brings an image to the input shape. It is None if the inputs aren't images.
      description: what config.json keeps, which is enough to rebuild the model without the data.
      inherited: what the runs that this one learns from have seen.
      data_dir, download: where and how further data, such as corruptions, is found.
    """

    config: DataConfig
    mesh: Mesh
    class_names: tuple[str, ...]
    splits: dict[str, Examples]
    drawn: RunSplits
    preprocessing: Preprocessing | None
    description: DataRecord
    inherited: History | None
    data_dir: epath.PathLike | None
    download: bool
    stored: DataRecord | None

    @property
    def has_files(self) -> bool:
        """Whether the images came in files, and not in arrays."""
        return isinstance(self.drawn.examples["train"].inputs, StoredImages)

    def file_names(self, split: str) -> list[str]:
        """The path of each of a split's images, relative to the data. Arrays have no names."""
        images, root = self.drawn.examples[split].inputs, self.description.data_dir or ""
        if not (isinstance(images, StoredImages) and isinstance(images.store, Files)):
            return []
        root = root.rpartition("/")[0] if table_files.is_table(root) else root
        return [name.removeprefix(f"{root}/") for name in images.names()]

    def history(self) -> History:
        return History.of_splits(self.drawn.rows, self.drawn.source.identities)

    def splits_seen_by(self, history: History) -> list[str]:
        return self.drawn.source.exposure(history).seen_splits(self.drawn.rows)

    def history_record(self) -> Json:
        """What history.json holds."""
        inherited = self.inherited and self.inherited.to_json()
        return {"own": self.history().to_json(), "inherited": inherited}

    def require_unchanged(self, run_path: epath.PathLike) -> None:
        """Refuses data that differs between hosts, or from what an existing run was trained on."""
        identity = {key: getattr(self.description, key) for key in _IDENTITY}
        multihost.require_same_everywhere(identity, "data set")
        before = {key: getattr(self.stored, key, None) for key in _IDENTITY}  # None if unrecorded
        changed = [
            x.removeprefix("full_") for x in _IDENTITY if before[x] not in (None, identity[x])
        ]
        if changed:
            raise InputError(
                f"This data is not what the run in {run_path} was trained and scored on: its "
                f"{' and '.join(dict.fromkeys(changed))} differ. Give the `data_dir` that it used, "
                "or choose another `output_dir`."
            )

    def training_order(self, batch_size: int, seed: int, partners: bool = False) -> TrainingOrder:
        labels, balanced = self.splits["train"].labels, self.config.balance == "sampling"
        return TrainingOrder(
            labels, batch_size=batch_size, seed=seed, partners=partners, balanced=balanced
        )

    def training_source(self, order: TrainingOrder, num_steps: int) -> sources.TrainingSource:
        config, train = self.config, self.splits["train"]
        view = sources.TrainingView(config.crop_padding, config.flip)
        if config.min_crop_area == 1 and not is_streamed(train, config):
            return sources.DeviceTrainingSource(
                train, len(self.class_names), self.mesh, order, view
            )
        stream = dataclasses.replace(
            self._stream(train), min_crop_area=config.min_crop_area, seed=order.seed
        )
        return StreamedTrainingSource(stream, order, view, num_steps)

    def evaluation_source(self, examples: Examples) -> sources.EvaluationSource:
        if is_streamed(examples, self.config):
            return self._stream(examples)
        return sources.DeviceEvaluationSource(examples, len(self.class_names), self.mesh)

    def _stream(self, examples: Examples) -> Stream:
        return Stream(examples, len(self.class_names), self.mesh, self.config.num_workers)


def is_streamed(examples: Examples, config: DataConfig) -> bool:
    """Whether batches are read from the host, instead of from a copy on the devices."""
    return examples.nbytes > MAX_BYTES_ON_A_DEVICE if config.streaming is None else config.streaming
