"""Draws a run's splits, apart from each other's copies and from what earlier runs have seen."""

import dataclasses
import functools

import numpy as np

from calib_jax.config.sections import DataConfig
from calib_jax.data import surveys, unused_images
from calib_jax.data.dataset import Dataset, Examples
from calib_jax.data.history import Exposure, History, Identities
from calib_jax.data.splits import Rows, split_rows, split_rows_from_test, with_train_size
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class SurveyedDataset:
    """A data set, with what one pass over its images has found.

    Attributes:
      surveys: for each part, a `surveys.SURVEY` of each example.
      is_decoded: whether the surveys describe the pixels, and not only the files' bytes.
      keeps_copies_together: whether identical images must go into the same split.
    """

    dataset: Dataset
    surveys: dict[str, np.ndarray]
    is_decoded: bool
    keeps_copies_together: bool

    @functools.cached_property
    def identities(self) -> dict[str, Identities]:
        identities = {}
        for name, part in self.dataset.parts.items():
            survey = self.surveys[name]
            if isinstance(part.inputs, np.ndarray) and not self.is_decoded:
                survey = surveys.survey_arrays(part.inputs, None)
            identities[name] = Identities.of(part, survey)
        return identities

    def exposure(self, history: History) -> Exposure:
        return Exposure(self.dataset, self.identities, history, self.keeps_copies_together)


@dataclasses.dataclass(frozen=True)
class RunSplits:
    """The non-empty splits by name: the `rows` of each in `source`, and its `examples`.

    Attributes:
      warnings: one for each split that is smaller than asked for, and why.
    """

    source: SurveyedDataset
    rows: Rows
    examples: dict[str, Examples]
    warnings: list[str]

    def survey(self, split: str) -> np.ndarray:
        part, rows = self.rows[split]
        return self.source.surveys[part][rows]


def survey_dataset(
    dataset: Dataset, config: DataConfig, keep_copies_together: bool | None
) -> SurveyedDataset:
    """If `keep_copies_together` is None, they are kept together in all but the benchmarks."""
    is_image = dataset.train.inputs.ndim == 4
    if config.intensity_range and not is_image:
        raise InputError("data.intensity_range applies only to images: [N, H, W, C].")
    if keep_copies_together is None:
        keep_copies_together = not dataset.is_benchmark
    decode = is_image and (keep_copies_together or not dataset.is_benchmark)
    scale = dataset.intensity_scale or (1 if config.intensity_range else None)

    def survey(inputs: np.ndarray | StoredImages) -> np.ndarray:
        if isinstance(inputs, StoredImages):
            return surveys.survey(inputs, decode=decode, max_pixels=config.max_image_pixels)
        if decode:
            return surveys.survey_arrays(inputs, None if inputs.dtype == np.uint8 else scale)
        return np.zeros(len(inputs), surveys.SURVEY)

    by_part = {name: survey(part.inputs) for name, part in dataset.parts.items()}
    return SurveyedDataset(dataset, by_part, decode, is_image and keep_copies_together)


def draw_splits(
    source: SurveyedDataset, config: DataConfig, inherited: History | None
) -> RunSplits:
    """Nothing that the `inherited` history has seen is held out."""
    dataset, seed = source.dataset, config.split_seed
    num_classes = len(dataset.class_names)
    pixels = {part: survey["pixels"] for part, survey in source.surveys.items()}
    is_from_test = config.held_out_from_test and dataset.test is not None
    rows = asked = (split_rows_from_test if is_from_test else split_rows)(
        dataset,
        pixels if source.keeps_copies_together else {},
        split_seed=seed,
        train_size=config.train_size,
        validation_size=config.validation_size,
        calibration_size=config.calibration_size,
        test_size=config.test_size,
    )
    if inherited and (exposure := source.exposure(inherited)).seen_splits(asked):
        rows = with_train_size(exposure.unseen_rows(asked, seed), config.train_size)
    if "train" not in rows:
        raise InputError("data.train_size is 0. Raise it, or set it to None for all the data.")
    warnings = _shortfalls(rows, asked)
    if config.held_out_from_test and not is_from_test:
        warnings.append(
            "The data has no test part, so the held-out splits are drawn from all of it. The "
            "results hold only if the model has seen none of these images. To score more of "
            "them, set `config.data.test_size=N`."
        )
    if config.test_on_unused:
        unused, left_out = _testable_unused_rows(source, rows, config, inherited)
        source, rows = _with_more_test_rows(source, rows, unused)
        dataset, warnings = source.dataset, warnings + left_out
    for name, (part, drawn) in rows.items():
        if config.imbalance_ratio > 1 and name != "test":
            labels = dataset.parts[part].labels[drawn]
            kept = long_tailed_rows(labels, num_classes, config.imbalance_ratio, seed)
            rows[name] = part, drawn[kept]
    examples = {name: dataset.parts[part].take(x) for name, (part, x) in rows.items()}
    if noise := config.label_noise:
        examples["train"] = _with_label_noise(examples["train"], num_classes, noise, seed)
    return RunSplits(source, rows, examples, warnings)


def _testable_unused_rows(
    source: SurveyedDataset, rows: Rows, config: DataConfig, inherited: History | None
) -> tuple[np.ndarray, list[str]]:
    """The training part's rows that can join the test split, and a warning if others can't."""
    train = source.dataset.train
    if not len(unused := unused_images.unused_rows(train, rows)):
        raise InputError(
            "data.test_on_unused has nothing to add, because the run uses every training example. "
            "Lower data.train_size, or set data.test_on_unused to False."
        )
    # A benchmark's splits are drawn without regard to copies, but none may be added here.
    has_copies = train.inputs.ndim == 4 and config.keep_copies_together is not False
    is_seen = unused_images.related_to_fitted(
        train, rows, source.identities if has_copies else None
    )
    if inherited:
        is_seen |= source.exposure(inherited).is_seen("test", "train")
    testable = unused[~is_seen[unused]]
    cause = "share a group or an image with what this run, or one that it learns from, is fitted on"
    if not len(testable):
        raise InputError(
            f"data.test_on_unused has nothing to add: all {len(unused):,} unused examples {cause}. "
            "Raise data.test_size instead."
        )
    warning = (
        f"{len(unused) - len(testable):,} of the {len(unused):,} unused examples are not tested "
        f"on, because they {cause}."
    )
    return testable, [warning] if len(testable) < len(unused) else []


def _with_more_test_rows(
    source: SurveyedDataset, rows: Rows, added: np.ndarray
) -> tuple[SurveyedDataset, Rows]:
    """A split lies within one part, so a data set's own test part is extended with these rows."""
    part, drawn = rows.get("test", ("train", added[:0]))
    if part == "train":
        return source, rows | {"test": (part, np.union1d(drawn, added))}
    dataset, own = source.dataset, source.dataset.parts[part]
    test = unused_images.appended(own, dataset.train.take(added))
    survey = np.concatenate([source.surveys[part], source.surveys["train"][added]])
    extended = dataclasses.replace(
        source, dataset=dataset.replace(test=test), surveys=source.surveys | {part: survey}
    )
    return extended, rows | {"test": (part, np.append(drawn, np.arange(len(own), len(test))))}


def _shortfalls(rows: Rows, asked: Rows) -> list[str]:
    warnings = []
    for name, (part, drawn) in rows.items():
        if name != "train" and len(drawn) < (wanted := len(asked[name][1])):
            cause = "too few others are left" if part == "train" else "those are left out"
            warnings.append(
                f"The {name} split has {len(drawn):,} examples instead of {wanted:,}. It can't "
                f"hold what an earlier run that this one learns from has used, and {cause}."
            )
    return warnings


def long_tailed_rows(labels: np.ndarray, num_classes: int, ratio: float, seed: int) -> np.ndarray:
    """Keeps `floor(n * ratio ** (-k / (K - 1)))` random rows of class k, and at least one.

    Here n is the size of the largest class. A class that is already smaller keeps all its rows.
    """
    shares = float(ratio) ** (-np.arange(num_classes) / (num_classes - 1))
    limits = np.maximum(np.floor(np.bincount(labels).max() * shares + 1e-9), 1).astype(int)
    shuffled = np.random.RandomState([seed, 1]).permutation(len(labels))
    kept = [shuffled[labels[shuffled] == label][:limit] for label, limit in enumerate(limits)]
    return np.sort(np.concatenate(kept))


def _with_label_noise(examples: Examples, num_classes: int, fraction: float, seed: int) -> Examples:
    """Gives this fraction of the examples another class, drawn uniformly."""
    rng, labels = np.random.RandomState([seed, 2]), examples.labels.copy()
    rows = rng.permutation(len(labels))[: round(fraction * len(labels))]
    labels[rows] = (labels[rows] + rng.randint(1, num_classes, len(rows))) % num_classes
    return examples.replace(labels=labels)
