"""What a run stores about its data."""

import dataclasses

from calib_jax._utils.records import Record
from calib_jax._utils.storage import Json


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataRecord(Record):
    """The `dataset` of config.json: enough to rebuild the model, and to draw the same splits.

    Attributes:
      preprocessing: the fields of a `Preprocessing`, or None if the inputs aren't images.
      mean, std: for each channel, what the network normalises by.
      moments_are_final: if False, a network that has its own `mean` and `std` keeps them.
      sizes, class_counts, num_groups: by split. A balanced benchmark has no `class_counts`.
      fingerprints: a digest of each split, which covers a sample of its files.
      full_fingerprints: digests that cover every file, or None if the run recorded none.
      keeps_copies_together: whether identical images were kept in one split.
      has_inherited_history: whether the splits avoid what earlier runs trained on.
      grouping: the `column` that groups were found in. If None, they are neither found nor merged.
      skipped: why each unreadable image was left out, by its name.
      passed_over: the number of files that aren't images, by kind.
    """

    name: str
    class_names: list[str]
    input_shape: list[int]
    input_dtype: str
    preprocessing: Json | None
    mean: list[float]
    std: list[float]
    moments_are_final: bool = False
    sizes: dict[str, int]
    class_counts: dict[str, list[int]] | None
    num_groups: dict[str, int]
    fingerprints: dict[str, str]
    full_fingerprints: dict[str, str] | None
    keeps_copies_together: bool
    has_inherited_history: bool
    grouping: Json | None
    notes: list[str]
    skipped: dict[str, str]
    passed_over: dict[str, int]
    warnings: list[str]
    data_dir: str | None
